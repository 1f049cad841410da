"""What the features share whose API may come, go, break or be forbidden."""

from tests.sim.features.feature import Feature


class OptionalApiFeature(Feature):
    def __init__(self, sim, rng, api_version, kinds):
        super().__init__(sim, rng)
        self.storage, self._server = sim.cluster.storage, sim.cluster.server
        self._api_version, self._kinds = api_version, kinds
        self.faults = {self.forbid_api: 1, self.break_api: 1, self.reinstall_api: 1}
        self.set_installed(True)

    @property
    def is_installed(self):
        return self._kinds.keys() <= self._server.kinds.get(self._api_version, {}).keys()

    def forbid_api(self, _group):
        self._for_a_while(self.storage.forbidden)

    def break_api(self, _group):
        self._for_a_while(self._server.broken)

    def reinstall_api(self, _group):
        self.sim.during(self.set_installed, False, True)

    def set_installed(self, is_installed):
        """Deleting a CRD deletes its objects first."""
        served, version = self._server.kinds, self._api_version
        others = {p: kind for p, kind in served.pop(version, {}).items() if p not in self._kinds}
        if kinds := others | (self._kinds if is_installed else {}):
            served[version] = kinds
        (self._server.retired.discard if kinds else self._server.retired.add)(version)
        for plural in () if is_installed else self._kinds:
            for key in list(self.storage[plural]):
                self.storage.delete(plural, key)

    def _for_a_while(self, plurals):
        plural = self.rng.choice(list(self._kinds))
        self.sim.during(
            lambda is_bad: (plurals.add if is_bad else plurals.discard)(plural), True, False
        )

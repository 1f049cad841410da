from tests.sim.features.feature import Feature


class Provisioning(Feature):
    pass

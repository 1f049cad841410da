"""An instance refresh. It leaves the count alone, and knows nothing of pods."""

from dataclasses import dataclass

from services.sandbox.aws.model import Cause, Instance
from tests.fakes.rollers.base import Roller

CHECK_S = 10
WARMUP_S = 60
PROTECTION_LIMIT_S = 3600


@dataclass
class InstanceRefresh(Roller):
    name = "instance refresh"

    launch_first: bool = False
    """As with a minimum healthy percentage of 100."""
    version: int | None = None
    """A desired configuration: until the refresh succeeds, the new instances look outdated."""
    bake_s: float = 0

    async def run(self) -> bool:
        """Whether it succeeded."""
        group, name = self.group, f"{self.cloud.rng.getrandbits(64):016x}"
        self._report(name, "InProgress")
        group.launch_version = self.version
        for instance in list(group.instances.values()):
            if not await self._unprotected(instance):
                group.launch_version = None
                self._report(name, "Failed")
                return False
            await self._replace(instance)
        self._report(name, "Baking")
        await self.rest(self.bake_s)
        group.version, group.launch_version = str(self.version or group.version), None
        self._report(name, "Successful")
        return True

    async def _unprotected(self, instance: Instance) -> bool:
        for _ in range(PROTECTION_LIMIT_S // CHECK_S):
            if not (instance.protected and instance.counted):
                return True
            await self.rest(CHECK_S)
        return False

    async def _replace(self, instance: Instance) -> None:
        scaling = self.cloud.scaling
        if not instance.counted:
            return
        ahead = scaling.launch(self.group, surplus=True) if self.launch_first else None
        if ahead:
            await self._settle()
            ahead.surplus = False
        scaling.terminate(instance, Cause.REFRESH, self.name)
        scaling.changed(self.group)
        if not ahead:
            await self._settle()

    async def _settle(self) -> None:
        group = self.group
        while sum(each.state == "InService" for each in group.counted) < group.desired:
            await self.rest(CHECK_S)
        await self.rest(WARMUP_S)

    def _report(self, name: str, status: str) -> None:
        refreshes, scaling = self.group.refreshes, self.cloud.scaling
        earlier = [each for each in refreshes.now if each["InstanceRefreshId"] != name]
        refreshes.set(scaling.clock(), [{"InstanceRefreshId": name, "Status": status}, *earlier])
        scaling.changed(self.group)

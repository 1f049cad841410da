"""An EKS managed node group, and its update: surge, drain and terminate, then step back down."""

from contextlib import suppress
from dataclasses import dataclass

from services.common.errors import Unavailable
from services.sandbox.aws.cloud import Cloud
from services.sandbox.aws.model import Group, Instance
from services.sandbox.wire import Json
from tests.fakes.rollers.base import Roller

CLUSTER = "sandbox"
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"
CHECK_S = 10
LIMIT_S = 900


def manage_by_eks(cloud: Cloud, group: Group, **described: object) -> None:
    nodegroup = {"clusterName": CLUSTER, "nodegroupName": group.name, "status": "ACTIVE"}
    group.nodegroup.set(float("-inf"), nodegroup | described)
    group.labels = group.labels | {"eks.amazonaws.com/nodegroup": group.name}
    tags = {"eks:cluster-name": CLUSTER, "eks:nodegroup-name": group.name}
    cloud.change(group, tags=group.tags | tags, version=str(group.current_version))


@dataclass
class NodegroupUpdate(Roller):
    name = "EKS"

    async def run(self) -> bool:
        """Whether it succeeded."""
        self._report("UPDATING")
        try:
            return await self._update()
        finally:
            self._report("ACTIVE")

    async def _update(self) -> bool:
        group, surge = self.group, 2 * len(self.group.zones)
        self.cloud.change(group, version=str(self.cloud.release(group)))
        self.cloud.change(group, max_size=group.max_size + surge)
        self.set_count(group.desired + surge, honor_cooldown=False)
        if not await self._new_nodes(len(group.zones)):
            return False
        cordon: Json = {"spec": {"unschedulable": True}, "metadata": {"labels": {EXCLUDED: "true"}}}
        for instance in self._old():
            await self.patch(instance, cordon)
        while old := self._old():
            if not await self._replace(self.cloud.rng.choice(old)):
                return False
        await self._step_down(surge)
        return True

    async def _replace(self, instance: Instance) -> bool:
        if not await self.drain(instance, LIMIT_S):
            return False
        await self.rest(60)
        with suppress(Unavailable):
            self.terminate(instance, decrement=False)
        return True

    async def _step_down(self, surge: int) -> None:
        """By count, which is the worse of what it might do. An autoscaler's growth ends it."""
        group = self.group
        for _ in range(surge):
            count = group.desired
            await self.rest(30)
            if group.desired > count or group.desired <= group.min_size:
                return
            self.set_count(group.desired - 1, honor_cooldown=False)
            self.cloud.change(group, max_size=group.max_size - 1)

    async def _new_nodes(self, count: int) -> bool:
        for _ in range(LIMIT_S // CHECK_S):
            if sum(i.joined and not self.group.outdates(i) for i in self.group.counted) >= count:
                return True
            await self.rest(CHECK_S)
        return False

    def _old(self) -> list[Instance]:
        return [each for each in self.outdated() if each.counted]

    def _report(self, status: str) -> None:
        nodegroup = self.group.nodegroup
        nodegroup.set(self.cloud.scaling.clock(), {**(nodegroup.now or {}), "status": status})
        self.cloud.scaling.changed(self.group)

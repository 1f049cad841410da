"""The control: an autoscaler that sets counts, and has no record of whose machines are whose."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from services.common.errors import Unavailable
from services.kube.objects import PODS
from services.sandbox.wire import Pod
from tests.fakes.rollers.base import Roller

SCAN_S = 10
UNNEEDED_SCANS = 12


@dataclass
class PlainAutoscaler(Roller):
    """For pods that each need a node of their own."""

    name = "plain autoscaler"

    async def run(self):
        idle = {}
        while True:
            await asyncio.sleep(SCAN_S)
            pods = await self.kube.list(PODS.path(), Pod)
            homes = [pod.spec.node_name for pod in pods]
            empty = [each for each in self.group.counted if each.joined and each.node not in homes]
            idle = {each: idle.get(each, 0) + 1 for each in empty}
            coming = self.group.desired - sum(each.joined for each in self.group.counted)
            with suppress(Unavailable):
                if (lacking := homes.count("") - coming) > 0:
                    self.set_count(self.group.desired + lacking, honor_cooldown=False)
                for instance in [each for each, scans in idle.items() if scans > UNNEEDED_SCANS]:
                    self.terminate(instance, decrement=True)

"""Headroom and schedules. At the end a group has its spare room, and no empty node beyond it."""

from msgspec.structs import replace

from tests.sim.checks.violation import Rule
from tests.sim.demand import DAEMON_MILLICORES
from tests.sim.features.feature import Feature
from tests.sim.kube.pods import cpu_of, workloads_on

POD_MILLICORES = 700
ALWAYS = "from * * * * * for 5m"


class Spare(Feature):
    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self._group = rng.choice(sim.world.groups()).name
        self._pods = self._size = 0
        self._written = {}
        self.amend_policies(self._policies)
        self.faults = {self.edit_spare: 2}
        self.edit_spare(None)

    def edit_spare(self, _group):
        rng = self.rng
        self._written = {
            "headroom": rng.choice(["", "30%", "2 x cpu=1", "3 like default/app=app0"]),
            "schedules": rng.choice(["", "3 from */10 * * * * for 3m Asia/Tokyo", f"2 {ALWAYS}"]),
        }

    def heal(self):
        self.keep(pods=self.rng.choice([0, 2, 5]), size=self.rng.choice([0, 0, 2]))

    def keep(self, pods, size):
        self._pods, self._size = pods, size
        self._written = {
            "headroom": f"{pods} x cpu={POD_MILLICORES}m",
            "schedules": f"{size} {ALWAYS}" if size else "",
        }

    def keeps_empty(self, group, node):
        if group.name != self._group:
            return False
        room = sum(self._room(group, each) for each in group.nodes if each != node)
        return room < self._pods or group.count <= self._size

    def unmet(self):
        groups, most = self.sim.world.groups(), self.sim.fleet.settings.max_nodes_total
        group = next(each for each in groups if each.name == self._group)
        if group.count >= group.max_size or 0 < most <= sum(each.count for each in groups):
            return
        if group.count < self._size:
            yield Rule.CONVERGES, f"{group.name} is below its schedule's {self._size}"
        if (room := sum(self._room(group, node) for node in group.nodes)) < self._pods:
            yield Rule.CONVERGES, f"{group.name} has room for {room} pods, not {self._pods}"

    def _room(self, group, node):
        storage = self.sim.cluster.storage
        used = sum(map(cpu_of, workloads_on(storage, node)))
        used += DAEMON_MILLICORES * len(storage["daemonsets"])
        return max(0, group.millicores - used) // POD_MILLICORES

    def _policies(self, policies):
        own = policies.groups.get(self._group, {}) | self._written
        return replace(policies, groups=policies.groups | {self._group: own})

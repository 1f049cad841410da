"""Whether a node is starting, usable, broken or interrupted, and which taints are temporary."""

from datetime import datetime, timedelta

from events.apis import ApiStatus
from events.cluster import DELETION_CANDIDATE, TO_BE_DELETED, Node
from events.devices import DeviceSet
from events.groups import Machine
from events.settings import Settings
from events.shapes import Taint
from events.state import State
from services.cluster.device_pools import (
    awaited_drivers,
    device_api_status,
    knows_devices,
    next_devices,
)
from services.cluster.ownership import nodes_of
from services.common.caching import cached_property
from services.common.clock import Clock
from services.scheduling.node_info import GPUS, gpu_of, is_gpu_driver, is_up, means_unready

_GPU_VENDORS = tuple(name.partition("/")[0] + "/" for name in GPUS)
GPU_LABELS = (
    "cluster-api/accelerator",
    "k8s.amazonaws.com/accelerator",
    "cloud.google.com/gke-accelerator",
)

_TEMPORARY_PREFIXES = (
    "tidemark.dev/",
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/outdated-revision",
    "status-taint.cluster-autoscaler.kubernetes.io/",
    "cloud.google.com/impending-node-termination",
    "aws-node-termination-handler/",
    "karpenter.sh/disrupted",
    "remediator.kubernetes.azure.com/",
    "remediator.aks.microsoft.com/",
    TO_BE_DELETED,
    DELETION_CANDIDATE,
    "NodeWithImpairedVolumes",
)


class Usability:
    """Whether one group's nodes are usable: up, and with the devices that they should have."""

    def __init__(self, state: State, group: str) -> None:
        self._state, self._group = state, state.groups.get(group)

    def is_usable(self, machine: Machine, node: Node) -> bool:
        return is_up(node, self._state.settings) and not self.has_device_fault(machine, node)

    def has_device_fault(self, machine: Machine, node: Node) -> bool:
        """Lacking devices is no fault if no node of the group has them: nothing publishes them.

        Nor is it a fault of an outdated node, which may be from before the group had them. Only
        declared devices count, since a new driver reaches a group's nodes one by one.
        """
        if machine.outdated:
            return False
        declared = self._group.template.devices if self._group else ()
        if declared and device_api_status(self._state) is ApiStatus.SERVED:
            missing = {pool.driver for pool in declared} - self._drivers_on(node)
            if missing and not missing.isdisjoint(self._working_drivers):
                return True
        return self._lacks_gpus(node) and self._has_device_plugin

    def lacks_devices(self, node: Node) -> bool:
        """Whether the node has yet to show its GPUs, or to complete its ResourceSlices."""
        return self._lacks_gpus(node) or bool(self.awaited_drivers(node))

    def awaited_drivers(self, node: Node) -> list[str]:
        state = self._state
        if (self._expected or state.resource_slices) and knows_devices(state):
            return awaited_drivers(state, node.name, self._expected)
        return []

    def trails_its_group(self, node: Node) -> bool:
        """Whether it awaits a driver that is declared, or that any node of the group still has."""
        if not (awaited := self.awaited_drivers(node)):
            return False
        declared = self._group.template.devices if self._group else ()
        return not (self._working_drivers | {each.driver for each in declared}).isdisjoint(awaited)

    def _lacks_gpus(self, node: Node) -> bool:
        is_declared = self._group is not None and gpu_of(self._group.template.allocatable)
        is_expected = is_declared or not node.labels.keys().isdisjoint(GPU_LABELS)
        return bool(is_expected) and not self._has_gpus(node)

    def _has_gpus(self, node: Node) -> bool:
        """By vendor, since partitioned or shared GPUs have names such as nvidia.com/mig-1g.5gb."""
        amounts = node.allocatable.items()
        if any(count and name.startswith(_GPU_VENDORS) for name, count in amounts):
            return True
        return bool(self._state.resource_slices) and any(map(is_gpu_driver, self._drivers_on(node)))

    def _drivers_on(self, node: Node) -> set[str]:
        sets, slices = self._state.device_sets, self._state.slices_on[node.name].values()
        return {sets[each.device_set].content.driver for each in slices}

    @cached_property
    def _expected(self) -> tuple[DeviceSet, ...]:
        group = self._group
        return next_devices(group, self._state.verdicts.of(group.name).learned) if group else ()

    @cached_property
    def _nodes(self) -> list[Node]:
        machines = self._state.machines_in[self._group.name].values() if self._group else ()
        return list(nodes_of(self._state, machines))

    @cached_property
    def _has_device_plugin(self) -> bool:
        return any(map(self._has_gpus, self._nodes))

    @cached_property
    def _working_drivers(self) -> set[str]:
        return set().union(*map(self._drivers_on, self._nodes))


def is_starting(state: State, node: Node, allowed: timedelta, clock: Clock) -> bool:
    """Whether a node that is not usable may still count as starting."""
    has_broken_down = state.node_lives[node.name].has_broken_down(node)
    return not has_broken_down and clock.within(allowed, state.born_at(node))


def unregistered_since(state: State, machine: Machine) -> datetime:
    return state.node_lost_at.get(machine.name, state.machine_seen_at[machine.name])


def is_tolerable(unready: int, nodes: int, settings: Settings) -> bool:
    return (
        unready <= settings.ok_total_unready_count
        or unready * 100 <= nodes * settings.max_total_unready_percentage
    )


def is_lasting(taint: Taint, settings: Settings) -> bool:
    """Whether a node that registers with this taint keeps it."""
    is_temporary = taint.key.startswith(_TEMPORARY_PREFIXES) or taint.key in settings.status_taint
    return not (is_temporary or means_unready(taint, settings))


_HANDLER = "aws-node-termination-handler/"

WARNINGS = (f"{_HANDLER}rebalance-recommendation", f"{_HANDLER}scheduled-maintenance")
"""These taints come with time to spare, and the machine may even stay."""
NOTICES = (
    f"{_HANDLER}spot-itn",
    f"{_HANDLER}asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
    "remediator.kubernetes.azure.com/unschedulable",
    "remediator.aks.microsoft.com/unschedulable",
    "karpenter.sh/disrupted",
    "tidemark.dev/interrupted",
)
_PLANNED_ENDS = (f"{_HANDLER}asg-lifecycle-termination", "karpenter.sh/disrupted")


def notice_of(machine: Machine, node: Node) -> str:
    """The most urgent sign that the cloud will take the machine away, or "" if there is none."""
    keys = [taint.key for taint in node.taints]
    tainted = (key for key in (*NOTICES, *WARNINGS) if key in keys) if keys else iter(())
    return machine.notice or node.notice or next(tainted, "")


def is_reclaimed(machine: Machine, node: Node | None) -> bool:
    """Whether the cloud is taking the machine back. Mere warnings and planned ends do not count."""
    notice = notice_of(machine, node) if node else machine.notice
    return bool(notice) and notice not in (*WARNINGS, *_PLANNED_ENDS)

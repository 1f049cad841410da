"""Whether a node is starting, usable, broken or interrupted, and which taints are temporary."""

from datetime import datetime, timedelta

from events.cluster import DELETION_CANDIDATE, TO_BE_DELETED, Node
from events.groups import Machine
from events.settings import Settings
from events.shapes import Taint
from events.state import State
from services.cluster.ownership import nodes_of
from services.common.caching import cached_property
from services.common.clock import Clock
from services.scheduling.node_info import GPUS, gpu_of, is_up, means_unready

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
    """Whether one group's nodes are usable: up, and with the GPUs that they should have."""

    def __init__(self, state: State, group: str) -> None:
        self._state, self._group = state, state.groups.get(group)

    def is_usable(self, machine: Machine, node: Node) -> bool:
        return is_up(node, self._state.settings) and not self.has_gpu_fault(machine, node)

    def has_gpu_fault(self, machine: Machine, node: Node) -> bool:
        """Lacking GPUs is no fault if no node of the group has any: there is no device plugin.

        Nor is it a fault of an outdated node, which may be from before the group had GPUs.
        """
        return self.lacks_gpus(node) and not machine.outdated and self._has_device_plugin

    def lacks_gpus(self, node: Node) -> bool:
        is_declared = self._group is not None and gpu_of(self._group.template.allocatable)
        is_expected = is_declared or not node.labels.keys().isdisjoint(GPU_LABELS)
        return bool(is_expected) and not _has_gpus(node)

    @cached_property
    def _has_device_plugin(self) -> bool:
        machines = self._state.machines_in[self._group.name].values() if self._group else ()
        return any(map(_has_gpus, nodes_of(self._state, machines)))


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


def _has_gpus(node: Node) -> bool:
    """By vendor, since partitioned or shared GPUs have names such as nvidia.com/mig-1g.5gb."""
    return any(count and name.startswith(_GPU_VENDORS) for name, count in node.allocatable.items())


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

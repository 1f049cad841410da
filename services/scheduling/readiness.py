"""Whether a node can take pods yet, and which of its taints are only passing."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from events.cluster import Node
from events.groups import Group, Machine
from events.settings import Settings
from events.shapes import Taint
from events.state import State
from events.well_known import DELETION_CANDIDATE, TO_BE_DELETED
from services.scheduling.clock import Clock

GPUS = (
    "nvidia.com/gpu",
    "amd.com/gpu",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "microsoft.com/directx",
)
_GPU_VENDORS = tuple(name.partition("/")[0] + "/" for name in GPUS)
GPU_LABELS = (
    "cluster-api/accelerator",
    "k8s.amazonaws.com/accelerator",
    "cloud.google.com/gke-accelerator",
)

_UNREADY = {
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
}
_STARTUP_PREFIXES = (
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_PASSING_PREFIXES = (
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


def is_usable(state: State, node: Node) -> bool:
    """Ready, with its start-up taints gone and its GPUs registered."""
    return is_up(node, state.settings) and not any(
        lacks_gpus(node, group)
        and any(state.node_of(each) == node for each in state.machines_in[group.name].values())
        for group in state.groups.values()
    )


def is_usable_in(group: Group | None, node: Node, settings: Settings) -> bool:
    """The same, and quicker, for a caller that knows the node's group."""
    return is_up(node, settings) and not (group and lacks_gpus(node, group))


def is_up(node: Node, settings: Settings) -> bool:
    """Usable, as far as the node alone can tell."""
    if not node.ready or any(_means_unready(taint, settings) for taint in node.taints):
        return False
    return node.labels.keys().isdisjoint(GPU_LABELS) or _offers_gpus(node)


def is_starting(state: State, node: Node, allowed: timedelta, clock: Clock) -> bool:
    """Of a node that is not usable: whether it may still count as on its way."""
    has_broken_down = state.node_lives[node.name].has_broken_down(node)
    return not has_broken_down and clock.within(allowed, state.born_at(node))


def unregistered_since(state: State, machine: Machine) -> datetime:
    return state.node_lost_at.get(machine.name, state.machine_seen_at[machine.name])


def is_tolerable(unready: int, nodes: int, settings: Settings) -> bool:
    return (
        unready <= settings.ok_total_unready_count
        or unready * 100 <= nodes * settings.max_total_unready_percentage
    )


def lacks_gpus(node: Node, group: Group) -> bool:
    return gpu_of(group.template.allocatable) is not None and not _offers_gpus(node)


def _offers_gpus(node: Node) -> bool:
    """Under any name: partitioned or shared ones have their own, such as nvidia.com/mig-1g.5gb."""
    return any(count and name.startswith(_GPU_VENDORS) for name, count in node.allocatable.items())


def gpu_of(resources: Mapping[str, int]) -> str | None:
    for name in GPUS:
        if resources.get(name):
            return name
    return None


def is_lasting(taint: Taint, settings: Settings) -> bool:
    """Whether a node that has this taint at birth keeps it."""
    passing = taint.key.startswith(_PASSING_PREFIXES) or taint.key in settings.status_taint
    return not (passing or _means_unready(taint, settings))


def _means_unready(taint: Taint, settings: Settings) -> bool:
    return (
        taint.key in _UNREADY
        or taint.key.endswith("/agent-not-ready")  # Cilium's, and those of AWS's storage drivers.
        or taint.key in settings.startup_taint
        or taint.key.startswith(_STARTUP_PREFIXES + settings.startup_taint_prefix)
    )

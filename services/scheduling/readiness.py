"""Whether a node can take pods at all, and which GPUs it has for them."""

from collections.abc import Mapping

from events.cluster import Node
from events.settings import Settings
from events.shapes import Taint

GPUS = (
    "nvidia.com/gpu",
    "amd.com/gpu",
    "gpu.intel.com/xe",
    "habana.ai/gaudi",
    "microsoft.com/directx",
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


def is_up(node: Node, settings: Settings) -> bool:
    """Ready, with its start-up taints gone."""
    return node.ready and not any(means_unready(taint, settings) for taint in node.taints)


def gpu_of(resources: Mapping[str, int]) -> str | None:
    for name in GPUS:
        if resources.get(name):
            return name
    return None


def means_unready(taint: Taint, settings: Settings) -> bool:
    return (
        taint.key in _UNREADY
        or taint.key.endswith("/agent-not-ready")  # Cilium's, and those of AWS's storage drivers.
        or taint.key in settings.startup_taint
        or taint.key.startswith(_STARTUP_PREFIXES + settings.startup_taint_prefix)
    )

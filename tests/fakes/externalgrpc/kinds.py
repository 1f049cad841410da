"""The ways in which servers differ. Each kind follows one of Cluster Autoscaler's providers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServerKind:
    gpu_label: str
    prefix: str
    """Of its instances' ids."""
    is_like_aws: bool = False
    """It tells no states, lists placeholders, and adds a delta to the size in its cache."""
    makes_machines_itself: bool = False
    """An increase ends in an error if a machine could not be made, and keeps those that were."""
    deletes_by_name: bool = True
    has_prices: bool = False


CACHING = ServerKind("k8s.amazonaws.com/accelerator", "aws:///", is_like_aws=True)
"""As its AWS provider."""
FRESH = ServerKind("cloud.google.com/gke-accelerator", "gce://project/", has_prices=True)
"""As its Google Cloud provider."""
BLOCKING = ServerKind("hcloud/gpu-node", "hcloud://", makes_machines_itself=True)
"""As its Hetzner provider."""
BY_COUNT = ServerKind("", "metal://", deletes_by_name=False)
"""As its CoreWeave provider, which answers a deletion by lowering the count."""

"""The settings that decisions depend on. They enter through the log, so that replay sees them.

Each field is also a flag of `tidemark run`. Those that mean what Cluster Autoscaler's mean have
its names and defaults.
"""

import re
from datetime import timedelta
from typing import Annotated

import msgspec
from msgspec import Meta

from events.base import Fact, Value

EXPANDERS = (
    "cheapest-mix",
    "least-waste",
    "price",
    "priority",
    "most-pods",
    "least-nodes",
    "random",
)

_EXPANDER = f"({'|'.join(EXPANDERS)})"
_RANGE = "(?P<least>[0-9]{1,9}):(?P<most>[0-9]{1,9})"
_TIER = "-?[0-9]{1,10}:[0-9]{1,9}"
_FORMS = {
    "expander": (f"{_EXPANDER}(,{_EXPANDER})*", f"one or more of {', '.join(EXPANDERS)}"),
    "group_price": (r".+=[0-9]{1,6}(\.[0-9]+)?", "GROUP=PRICE, such as workers=0.19"),
    "cores_total": (_RANGE, "MIN:MAX, such as 0:1000"),
    "memory_total": (_RANGE, "MIN:MAX in GiB, such as 0:4000"),
    "drain_priority_config": (f"({_TIER}(,{_TIER})*)?", "PRIORITY:SECONDS, such as 1000:120,0:60"),
    "gpu_total": (f"[^:]+:{_RANGE}", "TYPE:MIN:MAX, such as nvidia.com/gpu:0:16"),
}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """The flags of `tidemark run` that decisions depend on."""

    max_node_provision_time: Annotated[
        timedelta, Meta(description="How long a machine may take to join before it is given up.")
    ] = timedelta(minutes=15)
    scale_down_unneeded_time: Annotated[
        timedelta, Meta(description="How long a node must be unneeded before it is removed.")
    ] = timedelta(minutes=10)
    scale_down_delay_after_add: Annotated[
        timedelta, Meta(description="How long scale-down waits after a scale-up.")
    ] = timedelta(minutes=10)
    node_delete_delay_after_taint: Annotated[
        timedelta, Meta(description="How long bindings in flight get to land on a tainted node.")
    ] = timedelta(seconds=5)
    cordon_node_before_terminating: Annotated[
        bool, Meta(description="Cordon a node as well as tainting it.")
    ] = True
    max_graceful_termination_sec: Annotated[
        int, Meta(ge=0, description="The longest grace that an evicted pod gets, or 0 for its own.")
    ] = 600
    max_pod_eviction_time: Annotated[
        timedelta, Meta(description="How long a refused eviction is tried again; 0 is for ever.")
    ] = timedelta(minutes=2)
    daemonset_eviction_for_empty_nodes: Annotated[
        bool, Meta(description="Evict DaemonSet pods from a node that has no others.")
    ] = False
    daemonset_eviction_for_occupied_nodes: Annotated[
        bool, Meta(description="Evict DaemonSet pods from a node that had others.")
    ] = True
    foreign_claim_grace: Annotated[
        timedelta,
        Meta(description="How long machines that someone else added are safe from scale-down."),
    ] = timedelta(minutes=10)
    max_node_startup_time: Annotated[
        timedelta, Meta(description="How long a node may take to become ready once it has joined.")
    ] = timedelta(minutes=15)
    initial_node_group_backoff_duration: Annotated[
        timedelta, Meta(description="How long a group takes no demand after a first failure.")
    ] = timedelta(minutes=5)
    max_node_group_backoff_duration: Annotated[
        timedelta, Meta(description="The longest that a failing group takes no demand.")
    ] = timedelta(minutes=30)
    node_group_backoff_reset_timeout: Annotated[
        timedelta, Meta(description="How long after its last failure a group starts afresh.")
    ] = timedelta(hours=3)
    ok_total_unready_count: Annotated[
        int, Meta(ge=0, description="How many nodes may be unready, whatever their share.")
    ] = 3
    max_total_unready_percentage: Annotated[
        float,
        Meta(ge=0, le=1e6, description="The share of unready nodes above which scaling halts."),
    ] = 45.0
    startup_taint: Annotated[
        tuple[str, ...], Meta(description="The key of a taint that a node has while it starts.")
    ] = ()
    startup_taint_prefix: Annotated[
        tuple[str, ...], Meta(description="How the keys of such taints begin.")
    ] = ()
    status_taint: Annotated[
        tuple[str, ...],
        Meta(description="The key of a passing taint that new nodes will not have."),
    ] = ()
    expander: Annotated[
        str, Meta(description=f"How groups are chosen, by commas: {', '.join(EXPANDERS)}.")
    ] = "cheapest-mix"
    balance_similar_node_groups: Annotated[
        bool, Meta(description="Share new nodes among groups that differ only in zone.")
    ] = False
    balancing_label: Annotated[
        tuple[str, ...], Meta(description="Groups are similar if they agree on these labels alone.")
    ] = ()
    balancing_ignore_label: Annotated[
        tuple[str, ...], Meta(description="A label in which similar groups may differ.")
    ] = ()
    group_price: Annotated[
        tuple[str, ...], Meta(description="GROUP=PRICE: what one of its machines costs an hour.")
    ] = ()
    price_per_core: Annotated[
        float, Meta(gt=0, le=1e6, description="An hour of one core, in a group with no price.")
    ] = 0.032
    price_per_gib: Annotated[
        float, Meta(ge=0, le=1e6, description="An hour of one GiB, in a group with no price.")
    ] = 0.004
    price_per_gpu: Annotated[
        float, Meta(ge=0, le=1e6, description="An hour of one GPU, in a group with no price.")
    ] = 0.7
    min_on_demand_percentage: Annotated[
        float, Meta(ge=0, le=100, description="The least share of cores that are not spot ones.")
    ] = 0.0
    max_nodes_total: Annotated[
        int, Meta(ge=0, description="The most nodes in the cluster, or 0 for no limit.")
    ] = 0
    cores_total: Annotated[str, Meta(description="MIN:MAX cores in the cluster.")] = "0:320000"
    memory_total: Annotated[str, Meta(description="MIN:MAX GiB of memory in the cluster.")] = (
        "0:6400000"
    )
    gpu_total: Annotated[
        tuple[str, ...], Meta(description="TYPE:MIN:MAX GPUs of a type in the cluster.")
    ] = ()
    new_pod_scale_up_delay: Annotated[
        timedelta, Meta(description="How old a pod must be to get a node.")
    ] = timedelta(0)
    scale_up_batch_time: Annotated[
        timedelta,
        Meta(description="How long a burst of pods may gather, where machine types can be chosen."),
    ] = timedelta(seconds=5)
    scheduler_hints: Annotated[
        bool, Meta(description="Nominate pending pods for the new nodes that they were planned on.")
    ] = True
    expendable_pods_priority_cutoff: Annotated[
        int, Meta(description="Pods of lower priority get no node and keep none.")
    ] = -10
    scale_down_enabled: Annotated[bool, Meta(description="Remove nodes that are not needed.")] = (
        True
    )
    scale_down_unready_enabled: Annotated[
        bool, Meta(description="Remove unready nodes that are not needed.")
    ] = True
    scale_down_unready_time: Annotated[
        timedelta,
        Meta(description="How long an unready node must be unneeded before it is removed."),
    ] = timedelta(minutes=20)
    scale_down_utilization_threshold: Annotated[
        float,
        Meta(ge=-1e6, le=1e6, description="The requested share at or below which a node may go."),
    ] = 0.5
    scale_down_gpu_utilization_threshold: Annotated[
        float,
        Meta(
            ge=-1e6,
            le=1e6,
            description="The requested share of its GPUs at or below which a GPU node may go.",
        ),
    ] = 0.5
    ignore_daemonsets_utilization: Annotated[
        bool, Meta(description="Leave DaemonSet pods out of a node's utilisation.")
    ] = False
    ignore_mirror_pods_utilization: Annotated[
        bool, Meta(description="Leave mirror pods out of a node's utilisation.")
    ] = False
    scale_down_delay_after_delete: Annotated[
        timedelta, Meta(description="How long scale-down waits after a deletion.")
    ] = timedelta(0)
    scale_down_delay_after_failure: Annotated[
        timedelta, Meta(description="The least that a node stays after its own removal failed.")
    ] = timedelta(minutes=3)
    scale_down_delay_type_local: Annotated[
        bool, Meta(description="Apply the scale-down delays to each group alone.")
    ] = False
    unremovable_node_recheck_timeout: Annotated[
        timedelta, Meta(description="How long a node stays after its removal was given up.")
    ] = timedelta(minutes=5)
    skip_nodes_with_system_pods: Annotated[
        bool, Meta(description="Keep nodes with kube-system pods that have no budget.")
    ] = True
    blocking_system_pod_distruption_timeout: Annotated[
        timedelta, Meta(description="The age at which a kube-system pod stops keeping its node.")
    ] = timedelta(hours=1)
    skip_nodes_with_local_storage: Annotated[
        bool, Meta(description="Keep nodes whose pods use hostPath or emptyDir on disk.")
    ] = True
    skip_nodes_with_custom_controller_pods: Annotated[
        bool, Meta(description="Keep nodes whose pods have a controller of unknown kind.")
    ] = True
    max_scale_down_parallelism: Annotated[
        int, Meta(ge=1, description="The most removals at once, up to their deletions.")
    ] = 10
    max_drain_parallelism: Annotated[
        int, Meta(ge=1, description="The most nodes of one workload that are drained at once.")
    ] = 1
    drain_parallelism_per_workload: Annotated[
        bool, Meta(description="If false, --max-drain-parallelism counts all drains together.")
    ] = True
    drain_priority_config: Annotated[
        str,
        Meta(description="PRIORITY:SECONDS, by commas: evict lower pods first, with that grace."),
    ] = ""
    node_deletion_delay_timeout: Annotated[
        timedelta, Meta(description="How long a delay-deletion annotation holds a drained node.")
    ] = timedelta(minutes=2)
    enforce_node_group_min_size: Annotated[
        bool, Meta(description="Grow a group that is below its minimum size.")
    ] = True
    scale_up_from_zero: Annotated[
        bool, Meta(description="Scale even while the cluster has no ready node.")
    ] = True
    max_free_difference_ratio: Annotated[
        float, Meta(ge=0, le=1e6, description="By how much similar groups' free room may differ.")
    ] = 0.05
    shadow: Annotated[
        bool, Meta(description="Decide and record beside another autoscaler, and write nothing.")
    ] = False
    max_nodes_per_scaleup: Annotated[
        int, Meta(ge=0, description="The most nodes that one decision buys, or 0 for no limit.")
    ] = 1000
    max_autoprovisioned_node_group_count: Annotated[
        int, Meta(ge=0, description="The most groups that Tidemark may have created.")
    ] = 15
    capacity_buffer_controller_enabled: Annotated[
        bool, Meta(description="Work out each CapacityBuffer's size, and write it to its status.")
    ] = False
    capacity_buffer_pod_injection_enabled: Annotated[
        bool, Meta(description="Keep room free for the CapacityBuffers that are ready.")
    ] = False
    capacity_quotas_enabled: Annotated[
        bool, Meta(description="Add no node that would exceed a CapacityQuota.")
    ] = False
    enable_provisioning_requests: Annotated[
        bool, Meta(description="Serve ProvisioningRequests, such as Kueue's.")
    ] = False
    provisioning_request_initial_backoff_time: Annotated[
        timedelta, Meta(description="How long a request that found no room waits for its next try.")
    ] = timedelta(minutes=1)
    provisioning_request_max_backoff_time: Annotated[
        timedelta, Meta(description="The longest wait between two tries of a request.")
    ] = timedelta(minutes=10)
    check_capacity_processor_instance: Annotated[
        str, Meta(description="Serve only the check-capacity requests that name this instance.")
    ] = ""
    metric_poll_interval: Annotated[
        timedelta, Meta(description="How often a sleeping workload's metrics are read.")
    ] = timedelta(seconds=2)
    metric_requests_per_second: Annotated[
        int, Meta(ge=1, description="The most metric requests; past it, the interval stretches.")
    ] = 200

    @property
    def reads_buffers(self) -> bool:
        return self.capacity_buffer_controller_enabled or self.capacity_buffer_pod_injection_enabled

    def __post_init__(self) -> None:
        for name, (pattern, form) in _FORMS.items():
            value = getattr(self, name)
            for text in (value,) if isinstance(value, str) else value:
                if not _has_form(text, pattern):
                    raise ValueError(f"--{name.replace('_', '-')}={text} should be {form}")


def _has_form(text: str, pattern: str) -> bool:
    if (match := re.fullmatch(pattern, text)) is None:
        return False
    bounds = match.groupdict()
    return not bounds or int(bounds["least"]) <= int(bounds["most"])


class SettingsChanged(Fact, frozen=True, tag="settings_changed"):
    """Tidemark's settings changed. These apply from here on, in a replay too."""

    settings: Settings


class Policies(Value, frozen=True):
    """The settings file. Its keys and values are those of a group's tags."""

    defaults: dict[str, str] = {}
    groups: dict[str, dict[str, str]] = {}
    """By pattern of group names. Later patterns win."""
    error: str = ""
    """What is wrong with the file as it now stands. The rest is from its last good version."""


class PoliciesChanged(Fact, frozen=True, tag="policies_changed"):
    """The settings file was read for the first time, or changed."""

    policies: Policies

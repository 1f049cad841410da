"""The permissions that Tidemark needs in the cluster that it scales."""

from collections.abc import Iterator

from events.state import State
from services.actuator.outage.memory_store import memory_key
from services.actuator.reports import AUTOSCALER_LEASE, AUTOSCALER_STATUS
from services.common.findings import Level
from services.common.roles import Role
from services.common.run_options import RunOptions
from services.kube.access import FOLLOW, Permission
from services.kube.client import Denied, Kube
from services.kube.priorities import PRIORITIES
from services.kube.workloads.hpas import HPAS, WireHpa, read_hpa
from services.policies.drains import drain_policy

LEASES = "leases.coordination.k8s.io"
_CLAIMS = "resourceclaims.resource.k8s.io resourceclaimtemplates.resource.k8s.io"


def cluster_needs(options: RunOptions) -> Iterator[Permission]:
    if options.needs_world:
        yield Permission("get", "namespaces", "kube-system")
    if Role.WATCHER in options.roles:
        yield from _to_watch(options)
    if Role.ACTUATOR in options.roles:
        yield Permission(
            FOLLOW, "namespaces", "kube-system", Level.WARNING, "to see a pause at once"
        )
    if options.acts:
        yield from _to_act(options)


def drain_needs(options: RunOptions, state: State) -> list[Permission]:
    """What the groups' settings for drains need."""
    policies = [drain_policy(state, group) for group in state.groups if options.acts]
    needs = []
    if any(policy.start_first for policy in policies):
        why = Level.ERROR, "to start a replacement first", "drains.startFirst"
        needs += [
            Permission("patch", "pods", "", *why),
            Permission("get", "deployments.apps", "", *why),
            Permission("get list", "replicasets.apps", "", *why),
        ]
    if any(policy.roll_drain_deadline for policy in policies):
        why = Level.ERROR, "to keep a roll's drain deadline", "drains.deletePods"
        needs.append(Permission("delete", "pods", "", *why))
    return needs


async def scale_to_zero_needs(options: RunOptions, kube: Kube) -> list[Permission]:
    """What scaling to zero needs, for the built-in kinds of workload whose HPA has opted in."""
    try:
        hpas = map(read_hpa, await kube.list(HPAS.path(), WireHpa))
    except Denied:
        return []  # `_to_watch` reports the missing permission.
    kinds = sorted(
        {each.target.kind for each in hpas if each.rules and each.target.group == "apps"}
    )
    verbs = f"get {FOLLOW} patch" if options.acts else f"get {FOLLOW}"
    wanted = [(verbs, f"{kind.lower()}s.apps") for kind in kinds]
    if kinds and options.acts:
        wanted.append(("patch", "horizontalpodautoscalers.autoscaling/status"))
    purpose = "to scale workloads to zero"
    return [Permission(*each, purpose=purpose, chart_value="workloads.enabled") for each in wanted]


def _to_watch(options: RunOptions) -> Iterator[Permission]:
    always = "pods nodes persistentvolumes daemonsets.apps poddisruptionbudgets.policy"
    yield from (Permission(FOLLOW, resource) for resource in always.split())
    for purpose, resources in {
        "once a volume is bound or a pod has a claim": "persistentvolumeclaims "
        "storageclasses.storage.k8s.io csinodes.storage.k8s.io",
        "to see where storage is full": "csidrivers.storage.k8s.io "
        "csistoragecapacities.storage.k8s.io",
        "once a pod claims a device": "deviceclasses.resource.k8s.io "
        f"resourceslices.resource.k8s.io {_CLAIMS}",
        "once a pod has such a controller": "replicasets.apps statefulsets.apps",
        "for costs by label, and once a pod's affinity selects namespaces": "namespaces",
        "to size DaemonSet pods": "limitranges runtimeclasses.node.k8s.io",
    }.items():
        yield from (
            Permission(FOLLOW, each, "", Level.WARNING, purpose) for each in resources.split()
        )
    if "priority" in options.settings.expander:
        yield Permission(FOLLOW, "configmaps", f"{options.namespace}/{PRIORITIES}")
    yield Permission(
        FOLLOW, "horizontalpodautoscalers.autoscaling", "", Level.NOTE, "to scale workloads to zero"
    )


def _to_act(options: RunOptions) -> Iterator[Permission]:
    here = f"{options.namespace}/"
    yield Permission("get list patch", "nodes")
    yield Permission("get list", "pods")
    yield Permission("list", "persistentvolumes")
    for resource in _CLAIMS.split():
        yield Permission("get", resource, "", Level.WARNING, "to move a pod that claims a device")
    yield Permission("create", "pods/eviction")
    yield Permission("create", "events", "", Level.WARNING, "to explain itself")
    if options.settings.scheduler_hints:
        hinting = (Level.WARNING, "to tell the scheduler which pods a new node is for")
        yield Permission("patch", "pods/status", "", *hinting, "rbac.admissionPolicies")
        yield Permission("watch", "pods", "", *hinting)
    if options.lease:
        yield Permission("create", LEASES, here)
        yield Permission("get patch", LEASES, options.lease)
    yielding = (Level.WARNING, "to see another autoscaler, wherever it is")
    yield Permission(FOLLOW, LEASES, "", *yielding)
    yield Permission(f"get {FOLLOW}", "configmaps", AUTOSCALER_STATUS, *yielding)
    seeing = (Level.WARNING, "to clear what Cluster Autoscaler left")
    yield Permission("get", LEASES, here + AUTOSCALER_LEASE, *seeing)
    yield Permission("get", "configmaps", here + AUTOSCALER_STATUS, *seeing)
    yield Permission("create", "configmaps", here, Level.WARNING, "for the status and the memory")
    if name := options.status_map:
        yield Permission("get patch", "configmaps", here + name, Level.WARNING, "for the status")
    memory = memory_key(options.namespace, options.lease)
    yield Permission("get patch", "configmaps", memory, Level.WARNING, "to grow while SQL is down")

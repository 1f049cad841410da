"""Why a pod gets no node, in words: the cause and, where there is one, the fix."""

from events.gangs import GangLack, GangShort
from events.reasons import IN_QUOTA, Closed, Closure, Filter, Mismatch, Outbid, Rejection
from events.shapes import MOST_EXPRESSIONS, MOST_POD_RULES, MOST_VALUES, Shape, Unmodelled
from events.verdicts import Unplaceable
from events.wording import listed
from services.explanations.advice import Action, Advice, Diagnosis, Fix
from services.explanations.devices import explain_devices, fix_for_devices
from services.explanations.limits import flag_of

_SIZE = f"{MOST_EXPRESSIONS} expressions and {MOST_VALUES:,} values in all"
_UNMODELLED: dict[str, tuple[str, str]] = {
    Unmodelled.DEVICE_CLAIM: (
        "a device claim from an API that is missing or forbidden",
        "Use Kubernetes 1.34 or later, and let Tidemark list and watch resource.k8s.io/v1.",
    ),
    Unmodelled.INLINE_DISK: (
        "a disk that is named in the pod itself",
        "Mount it through a PersistentVolumeClaim.",
    ),
    Unmodelled.REPLICA_SELECTOR: (
        "an affinity or spread rule that selects single replicas",
        "Select by a label that all replicas share.",
    ),
    Unmodelled.POD_GROUP: (
        "the topology constraint or the device claims of its PodGroup",
        "Raise the minimum size of the node group that it should run in.",
    ),
    Unmodelled.TOO_MANY_POD_RULES: (
        "more affinity and spread rules than the limits allow",
        f"Give it at most {MOST_POD_RULES} such rules, with {_SIZE}.",
    ),
    Unmodelled.TOO_BROAD_POD_RULES: (
        "several affinity or spread rules that each select very many different pods",
        "Give it fewer such rules, or narrow each with a label that few pods have.",
    ),
    Unmodelled.TOO_MANY_NODE_RULES: (
        "more node selectors and tolerations than the limits allow",
        f"Give it at most {_SIZE}. A toleration counts as an expression.",
    ),
}
_MISMATCHES = {
    Filter.SELECTOR: "the pod's selector or node affinity is not met (label {})",
    Filter.TAINT: "the pod does not tolerate the taint {}",
    Filter.VOLUME: "the pod's volume could be out of reach (label {})",
    Filter.RESOURCE: "a new node has too little {}",
    Filter.UNDECLARED: "no {} is declared for its nodes",
    Filter.NEIGHBOURS: "host ports, pod affinity or topology spread would keep the pod off",
    Filter.DEVICE: "a new node could not give the pod the devices that it claims",
}
_CLOSURES = {
    Closure.AT_MAXIMUM: "at its maximum size",
    Closure.BACKED_OFF: "backed off after failing to deliver a machine",
    Closure.STALLED: "makes no machines now ({})",
    Closure.CONTESTED: "another writer keeps undoing changes to its size ({})",
    Closure.UNHEALTHY: "too many of its nodes are unready",
    Closure.CLUSTER_UNHEALTHY: "too many of the cluster's nodes are unready",
    Closure.UNKNOWN_SIZE: "its CPU or memory is unknown; declare both in its capacity annotations "
    "or tags",
    Closure.CLUSTER_LIMIT: "the cluster's limit on {} is reached",
    Closure.OTHER_ZONES_FIRST: "its next machines would go to zones that the pod cannot use",
    Closure.EVACUATED: "closed to growth by order {}",
    Closure.REFUSED: "the last node that it gave such a pod did not take it, so it is backed off",
}
_ACTIONS: dict[str, Action] = {
    Filter.SELECTOR: Action.UNSELECT,
    Filter.TAINT: Action.TOLERATE,
    Filter.RESOURCE: Action.LOWER_REQUEST,
    Filter.UNDECLARED: Action.DECLARE,
    Closure.AT_MAXIMUM: Action.RAISE_MAXIMUM,
}
_FIXES: dict[str, str] = {
    Filter.VOLUME: "Add a group in the zone of the pod's volume.",
    Filter.NEIGHBOURS: "Loosen the pod's affinity or spread, or add a group in another zone.",
    Filter.DEVICE: "Correct the pod's claim, or declare such devices on a group that has them.",
    Closure.BACKED_OFF: "Find out at the provider why {group} fails. Tidemark will try it again.",
    Closure.STALLED: "Let {group} make machines again ({detail}).",
    Closure.CONTESTED: "Stop the other writer from setting the size of {group}.",
    Closure.UNHEALTHY: "Repair or delete the unready nodes of {group}.",
    Closure.CLUSTER_UNHEALTHY: "Find out why so many nodes are unready: `kubectl get nodes`.",
    Closure.UNKNOWN_SIZE: "Declare the CPU and memory of {group}.",
    Closure.OTHER_ZONES_FIRST: "Add a group that has only the zone which the pod needs.",
    Closure.EVACUATED: "Cancel order {detail}, as `tidemark orders` says, or add another group.",
    Closure.REFUSED: "Compare the labels and taints that {group} declares with its real nodes.",
}
_GANG_FIXES = {
    GangLack.ROOM: "Check --nodes and --node-group-auto-discovery, since no node group was found.",
    GangLack.PODS: "Check that the other pods exist, are not gated, and could get a node.",
    GangLack.POD_GROUP: "Create it, or correct its name in the pod.",
}


def fix_for(reason: Mismatch | Closed | Outbid, group: str) -> str:
    return str(_fix(reason, group))


def _fix(reason: Mismatch | Closed | Outbid, group: str) -> Fix:
    if isinstance(reason, Outbid):
        return ""
    if isinstance(reason, Mismatch) and reason.devices:
        return fix_for_devices(reason.devices, group)
    if isinstance(reason, Closed) and IN_QUOTA in reason.detail:
        return f"Raise the limit on {reason.detail}, or add a group that it does not select."
    code = reason.filter if isinstance(reason, Mismatch) else reason.why
    if code is Closure.CLUSTER_LIMIT:
        return Advice(Action.RAISE_LIMIT, reason.detail, flag_of(reason.detail))
    if action := _ACTIONS.get(code):
        return Advice(action, group, reason.detail)
    return _FIXES.get(code, "").format(group=group, detail=reason.detail)


def diagnose_refusal(reason: Mismatch | Closed | Outbid, group: str) -> Diagnosis:
    """All that the reason alone tells. `placement.py` adds what takes a look at the pod."""
    return Diagnosis(explain_refusal(reason), _fix(reason, group))


def explain_unplaceable(unplaceable: Unplaceable) -> str:
    if unplaceable.unmodelled:
        need, fix = _UNMODELLED[unplaceable.unmodelled]
        return (
            f"The pod needs {need}, which Tidemark cannot simulate, so it adds no node for the "
            f"pod and never evicts it. {fix}"
        )
    if misfit := unplaceable.devices:
        return f"No new node would help: {explain_devices(misfit)}. {fix_for_devices(misfit)}"
    if unplaceable.volume_claim:
        return (
            f"No new node would help: the volume claim {unplaceable.volume_claim} is missing, "
            "being deleted, in use by another pod, or waiting for a volume. Check it with kubectl."
        )
    if gang := unplaceable.gang:
        causes = " ".join(map(_rejection, unplaceable.rejections)) or _GANG_FIXES[gang.lacks]
        return f"{explain_gang(gang)} {causes}"
    if not unplaceable.rejections:
        return "No node group was found. Check --nodes and --node-group-auto-discovery."
    return (
        f"No group can add a node for the pod. {' '.join(map(_rejection, unplaceable.rejections))}"
    )


def diagnose_gate(pod: str, shape: Shape) -> Diagnosis:
    if gates := shape.gates:
        cause = f"it has the scheduling gate{'s' * (len(gates) > 1)} {listed(gates, len(gates))}"
        return Diagnosis(cause, Advice(Action.LIFT_GATE, pod, gates[0]))
    if shape.scheduler:
        cause = (
            f"its scheduler, {shape.scheduler}, has neither placed it nor marked it unschedulable"
        )
        return Diagnosis(cause, f"Check that {shape.scheduler} runs, or correct the schedulerName.")
    # A shape that 0.1.0 logged has neither its gates nor its scheduler.
    cause = "it has a scheduling gate, or waits for another scheduler"
    return Diagnosis(cause, "See its schedulingGates and schedulerName.")


def explain_gang(gang: GangShort) -> str:
    if gang.lacks is GangLack.POD_GROUP:
        return f"The pod is of the gang {gang.name}, whose PodGroup or Workload was not found."
    lack = (
        "would find no room, even with every group grown as far as it may"
        if gang.lacks is GangLack.ROOM
        else "would be missing"
    )
    return (
        f"The gang {gang.name} needs {gang.min_count} pods at once, and {gang.missing} {lack}. "
        "So no node is added for any of them."
    )


def explain_refusal(reason: Mismatch | Closed | Outbid) -> str:
    match reason:
        case Mismatch(devices=misfit) if misfit:
            return explain_devices(misfit)
        case Mismatch():
            return _MISMATCHES[reason.filter].format(reason.detail)
        case Closed():
            return _CLOSURES[reason.why].format(reason.detail or "unknown")
        case Outbid():
            return "another group was a better buy"


def _rejection(rejection: Rejection) -> str:
    return f"{listed(rejection.groups)}: {explain_refusal(rejection.reason)}."

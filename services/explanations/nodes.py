"""Why a node stays, in words. A cause is a clause to follow "because"."""

from typing import NamedTuple

from msgspec.structs import replace

from events import reasons
from events.base import Reason, kind_of
from events.cluster import DISCARD_LOCAL_DATA, DO_NOT_DISRUPT, SCALE_DOWN_DISABLED
from events.ledger import Stage
from events.reasons import Need, PodRule
from services.explanations.advice import SAFE_TO_EVICT, Action, Advice, Diagnosis, Fix
from services.explanations.limits import flag_of


class Explanation(NamedTuple):
    """A cause, and what an operator can do. Unlike in a `Diagnosis`, the fix is only words."""

    cause: str
    fix: str = ""
    """Empty if the cause passes by itself, or is as it should be."""


REMOVAL_STAGES = {
    Stage.REQUESTED: "The actuator has yet to begin",
    Stage.CONFIRMED: "It is about to be tainted",
    Stage.TAINTED: "It is tainted, and is drained once any short pods have ended",
    Stage.DRAINING: "It is being drained",
    Stage.DRAINED: "It is drained, and about to be deleted",
    Stage.DELETING: "The provider has been asked to delete it",
    Stage.DELETED: "The provider is deleting it",
}
CHECK_THE_CLUSTER = (
    "Check that --kubeconfig and --node-group-auto-discovery are for one cluster, and that its "
    "nodes have a providerID. If so, delete each such machine at the provider."
)

_ALLOW = Advice(Action.ALLOW_EVICTION)
_RULES: dict[PodRule, tuple[str, Fix]] = {
    PodRule.NOT_SAFE_TO_EVICT: (
        "is annotated as not safe to evict",
        Advice(Action.UNANNOTATE_POD, key=f"{SAFE_TO_EVICT}=false or {DO_NOT_DISRUPT}"),
    ),
    PodRule.AWAITS_COMPLETION: (
        "is annotated to be left until it completes",
        Advice(Action.UNANNOTATE_POD, key=f"{SAFE_TO_EVICT}=on-completion"),
    ),
    PodRule.NO_CONTROLLER: ("has no controller, so nothing would make it again", _ALLOW),
    PodRule.CUSTOM_CONTROLLER: ("has a controller of a kind that Tidemark does not know", _ALLOW),
    PodRule.SYSTEM_POD: (
        "is a recent kube-system pod with no PodDisruptionBudget",
        "Give it a budget, or wait for --blocking-system-pod-distruption-timeout to pass.",
    ),
    PodRule.LOCAL_STORAGE: ("keeps data on the node, in a hostPath or an emptyDir", _ALLOW),
    PodRule.UNMODELLED: (
        "has a need that Tidemark cannot simulate, so it is never evicted",
        "Move the pod yourself, or wait for it to end.",
    ),
    PodRule.TWO_BUDGETS: (
        "is under more than one PodDisruptionBudget, and Kubernetes evicts no such pod",
        Advice(Action.NARROW_BUDGETS),
    ),
    PodRule.GANG_MEMBER: (
        "is a member of a gang, whose other pods cannot work without it",
        "Wait for the gang to end.",
    ),
    PodRule.UNFINISHED_JOB: (
        "belongs to a Job, which an eviction would set back and could fail",
        _ALLOW,
    ),
    PodRule.ONLY_READY_POD: (
        "is the only ready pod of its workload, so its eviction would be a gap in service",
        "Add a replica, or set the group's `start-first`. "
        f"If the workload can bear the gap, annotate its pods {SAFE_TO_EVICT}=true.",
    ),
}
_NEEDS: dict[Need, tuple[str, Fix]] = {
    Need.BUSY: (
        "its pods request more of it than the scale-down threshold",
        "`tidemark why node` names the threshold, and says whether its pods would fit elsewhere.",
    ),
    Need.RECEIVES_PODS: ("pending pods, or those of nodes that are to go, need its room", ""),
    Need.GROUP_MINIMUM: ("its group is at its minimum size", Advice(Action.LOWER_MINIMUM)),
    Need.SCHEDULED: (
        "a schedule holds its group at this size, or is about to",
        "Wait for the schedule to end, or change the group's `schedules`.",
    ),
    Need.ORDERED: (
        "an operator asked for its group to be at least this large",
        Advice(Action.END_ORDER),
    ),
    Need.HEADROOM: (
        "{} keeps room free, and its going could leave too little",
        Advice(Action.LOWER_HEADROOM),
    ),
    Need.BUFFER: (
        "the CapacityBuffer {} keeps room free, and its going could leave too little",
        "To let it go, make that buffer smaller.",
    ),
    Need.CLUSTER_MINIMUM: (
        "the cluster is at its minimum of {}",
        Advice(Action.LOWER_LIMIT),
    ),
    Need.COMMITTED: (
        "its machine is already paid for, so it is never drained, and goes last once empty",
        "If the commitment has ended, lower the group's `committed`.",
    ),
    Need.ON_DEMAND_SHARE: (
        "without it, too few of the cluster's cores would be on-demand ones",
        "To let it go, lower --min-on-demand-percentage.",
    ),
    Need.CLAIMED: (
        "a claim holds it on top of what demand needs",
        "Wait for the claim to end; `tidemark status` shows when.",
    ),
    Need.BOOKED: (
        "its room is kept for the pods of ProvisioningRequest {}",
        "Wait for those pods, or delete the request; `tidemark why request` shows how it stands.",
    ),
    Need.HELD: (
        "its group is held ({}), and nothing is removed from a held group",
        "Wait for the hold to lift; `tidemark status` shows what placed it.",
    ),
    Need.ZONE_BALANCE: (
        "its group's zones would become uneven, and the provider would end machines to even them",
        "Free a node in a zone that has more, or use one group for each zone.",
    ),
    Need.ANNOTATED: (
        "it is annotated scale-down-disabled or do-not-disrupt",
        Advice(Action.UNANNOTATE_NODE, key=f"{SCALE_DOWN_DISABLED} or {DO_NOT_DISRUPT}"),
    ),
    Need.CORDONED: ("it is cordoned", "Uncordon it, if a move may take it."),
    Need.UNMATCHED: (
        "it has no known node, and a node that is busy or was just deleted may be its own",
        "Give it and each such node a providerID, or delete it at the provider.",
    ),
    Need.BACKED_OFF: ("a removal of it was given up a short while ago", ""),
    Need.RESTING: (
        "its group's last drains each left a pod without room, so that a machine was bought again",
        "Wait. If that recurs, lower --scale-down-utilization-threshold or turn off `consolidate`.",
    ),
    Need.STARTING: ("it is still starting", ""),
    Need.UNREADY: (
        "it is not ready, and --scale-down-unready-enabled is false",
        "Repair the node, delete its machine, or turn that flag on.",
    ),
    Need.MOVING: ("a move is about to drain it, once its pods have somewhere to go", ""),
    Need.INTERRUPTED: (
        "it has an interruption notice ({}), and is drained as soon as its pods can move",
        "If that lasts, `tidemark why node` names what keeps it.",
    ),
    Need.EVACUATING: (
        "order {} is emptying it or has closed its group",
        "`tidemark orders` shows what that order waits for, and how to cancel it.",
    ),
    Need.NO_REPLACEMENT: (
        "it is to be replaced, and {} cannot add a node now",
        "`tidemark why group` says what stops that. `tidemark remove` needs no new node there.",
    ),
    Need.IN_MAINTENANCE: (
        "its condition MaintenanceInProgress is true",
        "Clear that condition once the work is done.",
    ),
    Need.REPAIR_HALTED: (
        "repair has stopped: with so many nodes unready, the machines are probably not the cause",
        "Look for a common cause with `kubectl get nodes`; the limit is `repair-max-unready`.",
    ),
    Need.SCALE_DOWN_DISABLED: (
        "scale-down is turned off",
        Advice(Action.TURN_ON, key="--scale-down-enabled"),
    ),
    Need.CLUSTER_UNHEALTHY: (
        "so many of the cluster's nodes are unready that scaling has halted",
        "Find out why with `kubectl get nodes`; the limit is --max-total-unready-percentage.",
    ),
}


def explain_unremovable(reason: reasons.UnremovableReason, group: str = "GROUP") -> Explanation:
    cause, fix = diagnose_reason(reason, group)
    return Explanation(cause, str(fix))


def diagnose_reason(reason: reasons.UnremovableReason, group: str) -> Diagnosis:
    """All that the reason alone tells. `why/kept.py` adds what takes a look at the cluster."""
    match reason:
        case reasons.PodBlocks(pod=pod, rule=rule) if rule in _RULES:
            return Diagnosis(f"pod {pod} {_RULES[rule][0]}", about(pod, _RULES[rule][1]))
        case reasons.BudgetBlocks(pod=pod, budget=budget):
            return Diagnosis(
                f"the PodDisruptionBudget {budget} has no eviction to spare for pod {pod}",
                Advice(Action.LOOSEN_BUDGET, budget),
            )
        case reasons.NoRoom(pod=""):
            return Diagnosis("the pods that are to move onto it fit on no other node")
        case reasons.NoRoom(pod=pod):
            cause = f"pod {pod} fits on no other node that stays"
            return Diagnosis(cause, Advice(Action.MAKE_ROOM, pod))
        case reasons.LocalVolume(claim=claim, discard_malformed=is_malformed):
            malformed = (
                f", and the annotation {DISCARD_LOCAL_DATA} on it, its StorageClass or the node "
                "is not exactly true or false"
            )
            return Diagnosis(
                f"the PersistentVolumeClaim {claim} has a volume that no other node can reach"
                + (malformed if is_malformed else ""),
                Advice(Action.DISCARD_DATA, claim),
            )
        case reasons.Protected(detail=detail):
            return Diagnosis(
                f"an operator protects its machine at the provider ({detail.rstrip('.')})",
                Advice(Action.LIFT_PROTECTION, group),
            )
        case reasons.NodeNeverSeen(machine=machine):
            return Diagnosis(
                f"machine {machine} may be serving another cluster: its node was never seen here",
                CHECK_THE_CLUSTER,
            )
        case reasons.Needed(why=why, detail=detail) if why in _NEEDS:
            cause, fix = _NEEDS[why]
            if why is Need.CLUSTER_MINIMUM and isinstance(fix, Advice):
                fix = replace(fix, key=flag_of(detail))
            return Diagnosis(cause.format(detail), about(detail or group, fix))
    return Diagnosis(by_name(reason))


def about(subject: str, fix: Fix) -> Fix:
    """Fills in the subject of a fix that comes from a table."""
    return replace(fix, subject=subject) if isinstance(fix, Advice) else fix


def by_name(reason: Reason) -> str:
    """For a reason that has no words of its own."""
    return f"of the reason that `tidemark events` shows as {kind_of(reason)}"

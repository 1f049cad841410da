"""Why a removal was given up, in words. A cause is a clause to follow "because"."""

from events import outcomes, reasons
from events.outcomes import Denier, ReplacementFailure
from services.explanations.advice import Action, Advice, Fix
from services.explanations.nodes import about, by_name, diagnose_reason, explain_unremovable

_NOT_REPLACED = {
    ReplacementFailure.NO_SURGE: (
        "its Deployment's strategy allows no surge",
        "Give the Deployment a maxSurge, or restart it so that its ReplicaSet shows the strategy.",
    ),
    ReplacementFailure.PAUSED: ("its Deployment is paused", "Resume the Deployment."),
    ReplacementFailure.DENIED: (
        "the API server would not let Tidemark detach it from its ReplicaSet",
        "Set the chart's drains.startFirst=true, or turn off the group's `start-first`.",
    ),
    ReplacementFailure.NOT_CREATED: (
        "its ReplicaSet could not create a pod",
        "See the Deployment's condition ReplicaFailure. A ResourceQuota needs room for one more.",
    ),
    ReplacementFailure.NOT_READY: (
        "no replacement became ready in time, or its PodDisruptionBudget still allowed no eviction",
        "See the Deployment's Events for why its new pod did not start.",
    ),
}


_SEE_THE_MESSAGE = "`kubectl drain NODE --dry-run=server` shows the whole answer."


_EXEMPT = f"Exempt the pod from it, or move the pod yourself. {_SEE_THE_MESSAGE}"


_DENIERS: dict[Denier, tuple[str, Fix]] = {
    Denier.UNKNOWN: ("the API server", _SEE_THE_MESSAGE),
    Denier.RBAC: ("RBAC", "Let Tidemark's ServiceAccount create pods/eviction in that namespace."),
    Denier.POLICY: ("the ValidatingAdmissionPolicy {}", _EXEMPT),
    Denier.WEBHOOK: ("the admission webhook {}", _EXEMPT),
    Denier.FAILING_WEBHOOK: ("the failing admission webhook {}", "Mend or remove that webhook."),
    Denier.BUDGET: (
        "its PodDisruptionBudget",
        "Mend the budget's unready pods, add a replica, or loosen it.",
    ),
    Denier.TWO_BUDGETS: ("overlapping PodDisruptionBudgets", Advice(Action.NARROW_BUDGETS)),
    Denier.ENDING_NAMESPACE: (
        "the deletion of its namespace",
        "See what keeps the namespace with `kubectl describe namespace`.",
    ),
}


def explain_abort(reason: outcomes.AbortReason) -> str:
    match reason:
        case outcomes.Vetoed(veto=veto):
            return f"the provider objected ({veto.detail or veto.kind.replace('_', ' ')})"
        case outcomes.Held(hold=hold):
            return f"its group was put on hold ({hold})"
        case outcomes.PodArrived(pod=pod):
            return f"pod {pod} arrived on it"
        case outcomes.EvictionDenied(pod=pod, denial=denial):
            return f"the eviction of pod {pod} was denied by {explain_denial(denial)}"
        case outcomes.DrainTimedOut(pod=pod, denial=denial) if denial:
            return f"the eviction of pod {pod} kept being put off by {explain_denial(denial)}"
        case outcomes.DrainTimedOut(pod=pod):
            return f"pod {pod} could not be evicted in time"
        case outcomes.NotReplaced(pod=pod, why=why):
            return f"pod {pod} was to be replaced first, and {_NOT_REPLACED[why][0]}"
        case outcomes.Overtaken(detail=detail):
            return detail.rstrip(". ")
        case _ if isinstance(reason, reasons.Obstacle):
            return explain_unremovable(reason).cause
    return by_name(reason)


def explain_denial(denial: outcomes.Denial) -> str:
    """A phrase that can follow "by"."""
    is_named_budget = denial.by is Denier.BUDGET and denial.name
    denier = "the PodDisruptionBudget {}" if is_named_budget else _DENIERS[denial.by][0]
    return f"{denier.format(denial.name)} (HTTP {denial.status})"


def needs_attention(reason: outcomes.AbortReason) -> bool:
    """Whether the next removal of the node will probably fail in the same way."""
    lasting = outcomes.EvictionDenied | outcomes.DrainTimedOut | outcomes.NotReplaced
    return isinstance(reason, lasting)


def fix_for_abort(reason: outcomes.AbortReason, group: str = "GROUP") -> Fix:
    if isinstance(reason, outcomes.EvictionDenied | outcomes.DrainTimedOut) and reason.denial:
        if reason.denial.by is Denier.BUDGET and reason.denial.name:
            return Advice(Action.LOOSEN_BUDGET, reason.denial.name)
        return about(reason.pod, _DENIERS[reason.denial.by][1])
    if isinstance(reason, reasons.Obstacle):
        return diagnose_reason(reason, group).fix
    return _NOT_REPLACED[reason.why][1] if isinstance(reason, outcomes.NotReplaced) else ""

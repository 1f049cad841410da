"""What holds up a drain that is under way, and what stopped the last one."""

from collections.abc import Iterable

from events.cluster import Pod
from events.groups import Machine
from events.ledger import Removal, Stage
from events.outcomes import Denier, RemovalAborted
from events.pod_roles import must_move
from events.reasons import BudgetBlocks, Need, Needed
from services.common.times import moment
from services.disruption.backoffs import backoff_after, last_abort
from services.explanations.aborts import explain_abort, fix_for_abort
from services.explanations.advice import Diagnosis
from services.explanations.nodes import diagnose_reason
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline
from services.history.why.records import Record

BACKED_OFF = Needed(Need.BACKED_OFF)


def say_blocking_budgets(
    inquiry: Inquiry, removal: Removal, pods: Iterable[Pod], answer: Answer
) -> None:
    """Names each PodDisruptionBudget that now refuses the eviction of one of these pods."""
    state, blocks = inquiry.state, dict[str, BudgetBlocks]()
    for pod in pods if removal.stage <= Stage.DRAINING else ():
        shape = state.shape_of(pod)
        for budget in inquiry.cluster.budgets.charged_for(pod, shape) if must_move(shape) else ():
            if budget.allowed < 1:
                blocks.setdefault(budget.name, BudgetBlocks(pod.name, budget.name))
    for reason in blocks.values():
        diagnosis = diagnose_reason(reason, removal.request.group)
        node = removal.request.node
        answer.say(f"The drain of {node} has to wait, because {diagnosis.cause}.", reason)
        answer.blame(diagnosis)


async def say_abort(inquiry: Inquiry, machine: Machine, answer: Answer) -> None:
    """For a machine that is backed off. While it stands, what stopped its removal is the cause."""
    known = last_abort(inquiry.state, machine)
    if known and (abort := await inquiry.records.last([RemovalAborted], known.removal)):
        retry_at = deadline(abort.at + backoff_after(inquiry.state, known), inquiry.now)
        diagnosis = diagnose_abort(abort)
        answer.say(f"That was at {moment(abort.at)}, because {diagnosis.cause}.", abort.event)
        answer.say(f"Tidemark looks at it again at {retry_at}.")
        if not still_stands(inquiry, machine, abort):
            answer.say("That no longer stands in the way.")
            diagnosis = Diagnosis("it is backed off after a removal that was given up")
        answer.blame(Diagnosis(diagnosis.cause, diagnosis.fix or "Wait."))


def still_stands(inquiry: Inquiry, machine: Machine, abort: Record) -> bool:
    """False once the pod that stopped the removal has left, or its budget allows an eviction."""
    state, reason = inquiry.state, abort.event.reason
    if not (name := getattr(reason, "pod", "")):
        return True
    pod = state.pods.get(name)
    if pod is None or inquiry.machine_of.get(pod.node) != machine:
        return False
    denial = getattr(reason, "denial", None)
    if isinstance(reason, BudgetBlocks) or (denial and denial.by is Denier.BUDGET):
        budgets = inquiry.cluster.budgets.charged_for(pod, state.shape_of(pod))
        return any(budget.allowed < 1 for budget in budgets)
    return True


async def last_failure(inquiry: Inquiry, machine: Machine) -> Record | None:
    """The abort of the machine's latest removal, unless that was only for a veto or a hold."""
    known = last_abort(inquiry.state, machine)
    if known is None or not known.failed:
        return None
    return await inquiry.records.last([RemovalAborted], known.removal)


def say_last_failure(abort: Record | None, answer: Answer, whose: str = "Its") -> None:
    if abort:
        cause = explain_abort(abort.event.reason)
        answer.say(
            f"{whose} last removal failed at {moment(abort.at)}, because {cause}.", abort.event
        )


def diagnose_abort(abort: Record) -> Diagnosis:
    event = abort.event
    return Diagnosis(explain_abort(event.reason), fix_for_abort(event.reason, event.group))

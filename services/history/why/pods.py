"""`why pod`: where it runs, or what became of it."""

from events.cluster import Pod, PodPhase
from events.intents import RemovalRequested
from events.observations import PodsChanged
from events.outcomes import DrainStarted
from events.wording import explain_removal
from services.common.names import is_called
from services.common.times import moment
from services.explanations.pods import diagnose_gate
from services.history.why.departures import say_roll_start
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.obstructions import say_obstructions
from services.history.why.origins import say_purchase_for
from services.history.why.pending import explain_pending
from services.history.why.phrases import author, how_to_see_before, span
from services.history.why.records import PodWait, Record, the_one
from services.kube.deployments import DETACHED_BY


async def why_pod(inquiry: Inquiry, name: str) -> Answer:
    state = inquiry.state
    if (whole := the_one(name, list(state.pods))) is None:
        return await _gone(inquiry, name)
    answer = inquiry.answer("pod", whole)
    await explain_pod(inquiry, state.pods[whole], answer)
    return answer


async def explain_pod(inquiry: Inquiry, pod: Pod, answer: Answer) -> None:
    state, whole = inquiry.state, pod.name
    answer.status = pod.phase.value
    match pod.phase:
        case PodPhase.UNSCHEDULABLE:
            await explain_pending(inquiry, pod, answer)
        case PodPhase.GATED:
            diagnosis = diagnose_gate(whole, state.shape_of(pod))
            answer.say(f"Pod {whole} gets no node, because {diagnosis.cause}.")
            answer.blame(diagnosis)
        case PodPhase.WAITING:
            answer.say(
                f"The scheduler has yet to look at pod {whole}. "
                "Tidemark adds a node only once the scheduler has failed to place such a pod."
            )
            answer.advise("If this lasts, check that the scheduler in its schedulerName runs.")
        case PodPhase.NOMINATED if not inquiry.cluster.snapshot.counts(pod):
            answer.say(f"Pod {whole} is nominated for node {pod.node}, which cannot take it.")
            await explain_pending(inquiry, pod, answer)
        case PodPhase.NOMINATED:
            answer.say(
                f"The scheduler is making room for pod {whole} on node {pod.node}, "
                "so it needs no new node."
            )
        case PodPhase.TERMINATING if DETACHED_BY in state.shape_of(pod).labels:
            answer.say(f"Pod {whole} is detached from its ReplicaSet, to be replaced first.")
            answer.advise(f"See `tidemark why node {pod.node}`.")
        case PodPhase.TERMINATING:
            answer.say(f"Pod {whole} is shutting down{pod.node and f' on node {pod.node}'}.")
            await _say_eviction(inquiry, await _drain_of(inquiry, whole, pod), answer)
        case PodPhase.BOUND:
            answer.say(
                f"Pod {whole} has its node, {pod.node}, so it waits for nothing from Tidemark."
            )
            await say_obstructions(inquiry, [pod], answer)
            await say_purchase_for(inquiry, pod, answer)


async def _gone(inquiry: Inquiry, name: str) -> Answer:
    def named(pods: tuple[str, ...]) -> str | None:
        return next((pod for pod in pods if is_called(pod, name)), None)

    end = await inquiry.records.last([PodsChanged], name, lambda e: named(e.gone), observed=True)
    whole = named(end.event.gone) if end else None
    drain = await _drain_of(inquiry, whole or name, None)
    wait = await inquiry.records.wait(whole or name)
    whole = whole or (named(drain.event.pods) if drain else wait.pod if wait else None)
    if whole is None:
        raise inquiry.unknown("pod", name, inquiry.state.pods)
    answer = inquiry.answer("pod", whole)
    answer.status = "gone"
    if end:
        answer.say(f"Pod {whole} finished or was deleted at {moment(end.at)}.")
        answer.advise(how_to_see_before(end))
    elif inquiry.state.position:
        answer.say(f"Pod {whole} is gone, and its observations are no longer kept.")
    else:
        answer.status = "unknown"
    if wait:
        _say_wait(inquiry, wait, answer)
    await _say_eviction(inquiry, drain, answer)
    return answer


def _say_wait(inquiry: Inquiry, wait: PodWait, answer: Answer) -> None:
    if wait.ended_at is None or wait.ended_at > inquiry.now:
        answer.say(f"It had been pending since {moment(wait.started_at)}.")
        return
    end = f"got node {wait.node}" if wait.node else "went without a node"
    length = span(wait.ended_at - wait.started_at)
    answer.say(f"It was pending for {length} from {moment(wait.started_at)}, and then {end}.")


async def _drain_of(inquiry: Inquiry, name: str, pod: Pod | None) -> Record | None:
    drain = await inquiry.records.last(
        [DrainStarted], name, lambda event: any(is_called(each, name) for each in event.pods)
    )
    # A StatefulSet reuses its pods' names, so an earlier drain was of another pod.
    return None if drain and pod and drain.at < pod.created else drain


async def _say_eviction(inquiry: Inquiry, drain: Record | None, answer: Answer) -> None:
    if drain is None:
        answer.say("Tidemark did not evict it.")
    elif request := await inquiry.records.last(
        [RemovalRequested], drain.event.id, lambda event: event.id == drain.event.id
    ):
        answer.say(
            f"It was on node {request.event.node} when Tidemark began to drain that, at "
            f"{moment(drain.at)}. {author(request)} wanted the node gone, because "
            f"{explain_removal(request.event.reason)}.",
            request.event,
        )
        await say_roll_start(inquiry, request.event.reason, answer)
    else:
        answer.say(f"Tidemark began to drain its node at {moment(drain.at)}.", drain.event)

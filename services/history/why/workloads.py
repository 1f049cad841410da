"""`why workload`: how its pods stand and, if it may sleep, why it is asleep or awake."""

import sqlalchemy as sa

from events.state import State
from events.wording import counted
from events.workload_lives import WorkloadLife
from events.workloads import Readings, SleepRequested, WakeRequested, Workload, WorkloadPhase
from services.common.clock import Clock
from services.common.names import is_called
from services.common.times import moment
from services.decider.workloads.sleeping import idle_since, sleeps_at
from services.explanations.workloads import amount, explain_wake, scale_to_zero_status
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline, how_to_see_before, span
from services.history.why.records import the_one
from services.history.why.replicas import last_pods, pods_by_workload, say_pods
from store import tables
from store.history import sleeps
from store.history.costs.amounts import HOUR

OPT_IN = 'Annotate its HPA with tidemark.dev/scale-to-zero: "true" to let it sleep.'
_SCALABLE = ("Deployment/", "StatefulSet/")
_SHORT_KINDS = {"deploy": "deployment", "sts": "statefulset", "ds": "daemonset", "cj": "cronjob"}
_KINDS = (*_SHORT_KINDS.values(), "job")


async def why_workload(inquiry: Inquiry, name: str) -> Answer:
    state = inquiry.state
    pods = pods_by_workload(state)
    known = list(dict.fromkeys((*state.workloads, *pods)))
    whole = _named(state, name, known) or the_one(name, await _ever_asleep(inquiry))
    if whole is None:
        return await _without_pods(inquiry, name, known)
    answer = inquiry.answer("workload", whole)
    if workload := state.workloads.get(whole):
        _say_standing(inquiry, workload, answer)
        if pods.get(whole):
            await say_pods(inquiry, whole, pods[whole], answer)
            answer.status = workload.shown_phase
    elif whole in pods:
        answer.status = await say_pods(inquiry, whole, pods[whole], answer)
        if whole.startswith(_SCALABLE) and not (answer.cause or answer.next_step):
            answer.say("No HPA lets it sleep.")
    elif state.position:
        answer.status = "not_followed"
        answer.say(f"No HPA lets {whole} sleep at this moment.")
        answer.advise(OPT_IN)
    else:
        answer.status = "unknown"
    await _say_last_sleep(inquiry, whole, answer)
    return answer


async def _without_pods(inquiry: Inquiry, name: str, known: list[str]) -> Answer:
    """Tidemark follows a workload through its pods, so this one is known only if it had some."""
    *before, _ = name.split("/")
    is_kind = len(before) == 1 and not {*_kinds_meant_by(before[0])}.isdisjoint(_KINDS)
    last = await last_pods(inquiry, name, "" if is_kind or not before else before[-1])
    if last is None or (whole := _named(inquiry.state, name, list(last[1]))) is None:
        error = inquiry.unknown("workload", name, known)
        raise type(error)(
            f"{error} If it exists, Tidemark has seen no pod of it: `kubectl describe` shows "
            "whether it has 0 replicas, is suspended, or has its pods refused."
        )
    end, answer = last[0], inquiry.answer("workload", whole)
    how = "scaled to 0" if whole.startswith(_SCALABLE) else "finished, suspended"
    answer.status = "no_pods"
    answer.say(f"{whole} has no pod, so it needs no node. Its last one went at {moment(end.at)}.")
    answer.say(f"It has since been {how} or deleted, or its new pods are refused.")
    answer.advise(how_to_see_before(end))
    return answer


def _named(state: State, name: str, known: list[str]) -> str | None:
    """Finds a workload by its name, with any kind that kubectl takes, or else by its HPA's name."""
    if found := the_one(name, known):
        return found
    first, _, rest = name.lower().partition("/")
    kinds = _kinds_meant_by(first)
    of_kind = [each for each in known if each.partition("/")[0].lower() in kinds]
    found = the_one(rest, of_kind) if rest else None
    workloads = state.workloads.values()
    by_hpa = {f"{w.target.namespace}/{w.rules.hpa}": w.name for w in workloads if w.rules}
    hpas = [each for each in by_hpa if is_called(each, name)]
    return found or by_hpa.get(the_one(name, hpas) or "")


def _kinds_meant_by(word: str) -> tuple[str, str]:
    word = word.lower().removesuffix(".apps").removesuffix(".batch")
    return _SHORT_KINDS.get(word, word), word.removesuffix("s")


async def _ever_asleep(inquiry: Inquiry) -> list[str]:
    log, row = inquiry.records.log, tables.sleeps.c
    query = sa.select(row.workload).where(row.cluster == log.cluster, row.slept_at <= inquiry.now)
    return await log.database.read(lambda sql: list(sql.scalars(query.distinct())))


def _say_standing(inquiry: Inquiry, workload: Workload, answer: Answer) -> None:
    state, life = inquiry.state, inquiry.state.workload_lives.of[workload.name]
    standing = scale_to_zero_status(state, workload, Clock(inquiry.now))
    answer.status = workload.shown_phase
    answer.say(standing.situation, workload)
    answer.advise(standing.fix)
    _say_metrics(state, workload, answer)
    if isinstance(request := life.request, WakeRequested):
        size, cause = counted(request.replicas, "replica"), explain_wake(request.reasons)
        answer.say(f"It is to wake to {size}, because {cause}.", request)
        answer.advise("If this lasts, check that the actuator runs, and read its log.")
    elif isinstance(request, SleepRequested):
        answer.say("It is being put to sleep.", request)
    elif workload.phase is WorkloadPhase.AWAKE:
        _say_next_sleep(inquiry, workload, life, answer)
    elif workload.phase is WorkloadPhase.ASLEEP and not workload.is_paused:
        _say_next_wake(inquiry, workload, life, answer)


def _say_metrics(state: State, workload: Workload, answer: Answer) -> None:
    readings = state.readings.get(workload.name) or Readings(workload.name)
    is_polled = workload.phase in (WorkloadPhase.AWAKE, WorkloadPhase.ASLEEP)
    for metric in workload.rules.metrics if workload.rules and is_polled else ():
        if (value := readings.values.get(metric.label)) is not None:
            verdict = "active: above" if metric.is_active(value) else "idle: not above"
            threshold, logged = amount(metric.activation_milli), amount(value)
            answer.say(f"{metric.label} is {verdict} {threshold} (last logged as {logged}).")
    answer.facts.append(readings)


def _say_next_sleep(
    inquiry: Inquiry, workload: Workload, life: WorkloadLife, answer: Answer
) -> None:
    state, rules = inquiry.state, workload.rules
    if life.wake:
        answer.say(f"It was woken because {explain_wake(life.wake.reasons)}.", life.wake)
    if life.expects_pods:
        answer.say("Room is kept for those of its pods that have yet to appear.")
    if rules and (at := sleeps_at(state, workload, life)) and (since := idle_since(state, life)):
        answer.say(f"Idle since {moment(since)}, it may sleep from {deadline(at, inquiry.now)}.")
        if workload.replicas > rules.min_replicas and rules.window > rules.idle_time:
            answer.say("It may sleep sooner, once the HPA has scaled it down to its minimum.")
        if pause := state.orders.pause_on():
            answer.say(f"Nothing sleeps while the cluster is paused, by {pause.who}.", pause)
            answer.advise("Lift the pause, which `tidemark status` shows.")


def _say_next_wake(
    inquiry: Inquiry, workload: Workload, life: WorkloadLife, answer: Answer
) -> None:
    if inquiry.state.orders.is_hands_off():
        answer.say("Nothing wakes while the cluster is paused hands-off.")
        answer.advise("Lift the pause, which `tidemark status` shows.")
    elif life.lost_since and workload.rules and (patience := workload.rules.wake_after_loss):
        at = deadline(life.lost_since + patience, inquiry.now)
        answer.say(f"Blind since {moment(life.lost_since)}, Tidemark wakes it at {at}.")


async def _say_last_sleep(inquiry: Inquiry, name: str, answer: Answer) -> None:
    log, row, now = inquiry.records.log, tables.sleeps.c, inquiry.now
    where = row.cluster == log.cluster, row.workload == name, row.slept_at <= now
    for sleep in await log.database.read(lambda sql: sleeps.latest(sql, 1, *where)):
        ended = sleep.woke_at if sleep.woke_at and sleep.woke_at <= now else None
        length = (ended or now) - sleep.slept_at
        saved = f"an estimated {sleep.hourly_saving * (length / HOUR):.2f}"
        began = f"{moment(sleep.slept_at)}, for {span(length)}"
        if ended is None:
            answer.say(f"It has slept since {began}, which has saved {saved}.", sleep)
        else:
            how = ": ".join(filter(None, ((sleep.reason or "").replace("_", " "), sleep.detail)))
            answer.say(f"It last slept from {began}, which saved {saved} ({how}).", sleep)

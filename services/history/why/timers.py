"""`why node`, for one that is unneeded: the timers that it waits out."""

from collections.abc import Iterator
from datetime import datetime

from events.cluster import Node
from events.groups import Machine
from events.state import State
from services.history.why.groups import option
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline, listed, span
from services.moments import moment
from services.scheduling import Parallelism


def say_unneeded(
    inquiry: Inquiry, subject: str, node: Node, machine: Machine, since: datetime, answer: Answer
) -> None:
    state, now = inquiry.state, inquiry.now
    answer.status = "unneeded"
    answer.say(f"{subject} has been unneeded since {moment(since)}.")
    timers = sorted(each for each in _timers(state, node, machine, since) if each[0] > now)
    for until, setting, cause in timers:
        answer.say(f"It waits out {setting}{cause}, until {deadline(until, now)}.")
    if timers:
        answer.advise(f"Wait: it goes at {moment(timers[-1][0])}, unless a pod needs it by then.")
    elif not Parallelism(state).allows(node.name):
        others = [each.request.node or each.request.machine for each in state.removals()]
        answer.say(f"It waits its turn behind {listed(others)}.")
        answer.advise("Wait, or raise --max-drain-parallelism and --max-scale-down-parallelism.")
    else:
        answer.say("Every timer has run out, so it is due to go.")
        answer.advise("If it stays, see in `tidemark status` whether every service is running.")


def _timers(
    state: State, node: Node, machine: Machine, since: datetime
) -> Iterator[tuple[datetime, str, str]]:
    settings, life = state.settings, state.node_lives[node.name]
    name = "scale_down_unneeded_time" if node.ready else "scale_down_unready_time"
    wait = option(state, machine.group, name)
    since = max(since, state.view.unbroken_since or since, life.readiness_since)
    yield since + wait, f"{name.replace('_', '-')} ({span(wait)})", ""
    groups = [machine.group] if settings.scale_down_delay_type_local else list(state.groups)
    for after, field, what in (
        ("add", "raised_at", "grew"),
        ("delete", "deleted_at", "lost a machine"),
        ("failure", "aborted_at", "had a removal fail"),
    ):
        wait = getattr(settings, f"scale_down_delay_after_{after}")
        if moments := [(at, g) for g in groups if (at := getattr(state.verdicts.of(g), field))]:
            at, group = max(moments)
            yield (
                at + wait,
                f"scale-down-delay-after-{after} ({span(wait)})",
                f" since {group} {what}",
            )

"""The side panel for what the timeline draws: changes, rolls, holds, sleeps and kept nodes."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from events.intents import RemovalRequested
from events.outcomes import MachineDeleted
from events.reasons import Outdated
from events.rolls import RollCause
from events.wording import counted
from services.common.errors import SetupError
from services.common.roles import Role
from services.explanations.nodes import explain_unremovable
from services.explanations.rolls import explain_roll_cause
from services.explanations.timeline import (
    explain_recorded_sleep,
    explain_recorded_wake,
)
from services.history.why.phrases import span as length_of
from services.web.reasons import reasons_for
from services.web.verdicts import VerdictHistory
from services.web.views import records
from services.web.views.detail import Detail, Row
from services.web.views.feed import ROLL_EVENTS, roll_item
from services.web.views.parts import Link, label_of, sentence, unix
from services.web.views.timeline import MOST_STEPS, cause_of, kept_in, sizes_of
from services.web.window import Window
from store import tables
from store.history import sleeps, steps
from store.history.costs.amounts import HOUR
from store.history.steps import SizeChange

_WAITING = "it was unneeded, and waited for the scale-down timers and for its turn"


def change(connection: sa.Connection, cluster: str, link: Link) -> Detail:
    """One change of size, or a list to choose from if several were drawn as one."""
    row = tables.history.c
    where = [
        row.cluster == cluster,
        row.position.between(link.position, link.last or link.position),
    ]
    if link.group:
        where.append(row.group_name == link.group)
    if not (found := steps.latest(connection, MOST_STEPS, *where)):
        raise _unknown("change of size")
    if len(found) == 1:
        return _step(connection, found[0])
    detail = Detail("changes", counted(len(found), "change"), unix(found[-1].at), group=link.group)
    rows = [
        Row(
            sizes_of(each),
            cause_of(each),
            unix(each.at),
            link=Link("change", "", "", each.position),
        )
        for each in found
    ]
    detail.add_list("Changes", rows)
    return detail


def roll(connection: sa.Connection, cluster: str, link: Link, now: datetime) -> Detail:
    found = _span(connection, cluster, link)
    life = Window(found.started_at, found.ended_at or now)
    detail = _span_detail(found, f"{counted(found.replaced, 'machine')} replaced")
    detail.status = found.phase
    detail.sentences.append(f"It began because {explain_roll_cause(RollCause(found.why))}.")
    events = records.of(connection, cluster, [link.group], ROLL_EVENTS, life)
    items = (roll_item(each) for each in events if each.event.id == link.name)
    rows = [Row(e.what, _told(e.why, e.who, e.note), e.at) for e in items]
    detail.add_list("Course", rows)
    detail.add_list("Nodes replaced", _replaced(connection, cluster, link, life))
    return detail


def hold(connection: sa.Connection, cluster: str, link: Link) -> Detail:
    found = _span(connection, cluster, link)
    detail = _span_detail(found, found.name)
    detail.status = "lifted" if found.ended_at else "standing"
    detail.sentences += filter(None, [found.why, "Nothing is removed from a group that is held."])
    return detail


def sleep(connection: sa.Connection, cluster: str, link: Link, now: datetime) -> Detail:
    row = tables.sleeps.c
    where = row.cluster == cluster, row.position == link.position
    if not (found := sleeps.latest(connection, 1, *where)):
        raise _unknown("sleep")
    [it] = found
    detail = Detail("sleep", it.workload, unix(it.slept_at), "ended" if it.woke_at else "asleep")
    detail.sentences.append(f"It slept because {explain_recorded_sleep(it.who)}.")
    detail.facts.append(Row("Workload", it.workload, link=Link("workload", it.workload)))
    length = (it.woke_at or now) - it.slept_at
    detail.add_facts(replicas=it.replicas, length=length_of(length))
    if it.woke_at:
        detail.sentences.append(f"It woke because {explain_recorded_wake(it.reason, it.detail)}.")
        detail.facts.append(Row("Woke", at=unix(it.woke_at)))
    detail.facts.append(Row("Saved", money=it.hourly_saving * (length / HOUR)))
    return detail


def kept(
    connection: sa.Connection, cluster: str, link: Link, window: Window, verdicts: VerdictHistory
) -> Detail:
    stretches = kept_in(connection, cluster, window, [link.group], verdicts)[link.group][link.name]
    detail = Detail("kept nodes", label_of(link.name), group=link.group)
    if not stretches:
        detail.sentences.append("That kept no node in the range that is shown.")
        return detail
    rows = []
    for each in sorted(stretches, key=lambda each: each.start, reverse=True):
        cause = explain_unremovable(each.reason).cause if each.reason else _WAITING
        text = f"For {length_of(each.end - each.start)}: {cause}."
        rows.append(Row(each.node, text, unix(each.start), link=Link("node", each.node)))
    latest = max(stretches, key=lambda each: each.end)
    detail.at = unix(latest.start)
    detail.next_step = explain_unremovable(latest.reason, link.group).fix if latest.reason else ""
    nodes = counted(len({each.node for each in stretches}), "node")
    detail.sentences.append(f"This kept {nodes} in the range that is shown.")
    detail.add_list("Nodes", rows)
    return detail


def _step(connection: sa.Connection, step: SizeChange) -> Detail:
    reasons = reasons_for(connection, step.cluster, step.position) or []
    detail = Detail("change", sizes_of(step), unix(step.at), group=step.group_name)
    detail.sentences = [sentence(cause_of(step)), *reasons]
    detail.add_facts(
        who=step.who, note=step.note, floor=step.floor, claims=step.claimed, position=step.position
    )
    return detail


def _span(connection: sa.Connection, cluster: str, link: Link) -> Any:
    """The latest of that name to have begun by the link's position."""
    row = tables.spans.c
    query = sa.select(tables.spans).where(
        row.cluster == cluster,
        row.group_name == link.group,
        row.kind == link.open,
        row.name == link.name,
    )
    if link.position:
        query = query.where(row.position <= link.position)
    if (found := connection.execute(query.order_by(row.position.desc()).limit(1)).first()) is None:
        raise _unknown(link.open)
    return found


def _span_detail(span: Any, title: str) -> Detail:
    detail = Detail(span.kind, title, unix(span.started_at), group=span.group_name)
    detail.add_facts(who=span.who, note=span.note)
    if span.ended_at:
        detail.facts.append(Row("Ended", at=unix(span.ended_at)))
        detail.add_facts(length=length_of(span.ended_at - span.started_at))
    return detail


def _replaced(connection: sa.Connection, cluster: str, link: Link, life: Window) -> list[Row]:
    kinds = RemovalRequested, MachineDeleted
    events = records.of(connection, cluster, [link.group], kinds, life)
    ours = {
        event.id: event.node or event.machine
        for event in (each.event for each in events)
        if isinstance(event, RemovalRequested)
        and isinstance(event.reason, Outdated)
        and event.reason.roll == link.name
    }
    return [
        Row(node, at=unix(each.at), link=Link("node", node))
        for each in events
        if isinstance(each.event, MachineDeleted) and (node := ours.get(each.event.id))
    ]


def _told(why: str, who: str, note: str) -> str:
    by = f"By {who}: {note}" if note else f"By {who}." if who not in tuple(Role) else ""
    return f"{sentence(why)} {by}".strip()


def _unknown(kind: str) -> SetupError:
    return SetupError(f"This cluster's history has no such {kind}. Check the link.")

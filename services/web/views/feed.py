"""The list under the timeline's charts: each change with who and why, and each machine by name."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from events import intents, outcomes, rolls
from events.groups import VetoKind
from events.wording import UNNAMED_WRITER
from services.explanations.aborts import explain_abort
from services.explanations.timeline import (
    explain_recorded_sleep,
    explain_recorded_wake,
    explain_roll_event,
)
from services.history.why.gone_nodes import GOES_WITHIN
from services.history.why.origins import NOTICED_WITHIN
from services.history.why.phrases import span
from services.history.why.records import Record
from services.web.views import records
from services.web.views.parts import Link, unix
from services.web.views.timeline import cause_of, ink_of, sizes_of
from services.web.window import Window
from store.history import sleeps, steps
from store.history.steps import SizeChange
from store.tables import history, machine_lives, spans

ROLL_EVENTS = (
    *(rolls.RollStarted, rolls.CanaryPassed, rolls.RollRetargeted, rolls.RollHindered),
    *(rolls.RollPaused, rolls.RollResumed, rolls.RollHalted, rolls.RollEnded),
)
_OBSTACLES = (intents.HoldPlaced, intents.HoldLifted, outcomes.RemovalAborted)
NOT_TIDEMARK = "not Tidemark"


class Item(msgspec.Struct):
    """One line of the list."""

    at: float
    subject: str
    """A group or a workload."""
    ink: str
    what: str
    name: str
    """The node or machine, if the line is about one."""
    who: str
    why: str
    note: str
    link: Link


class Feed(msgspec.Struct):
    """The latest lines, newest first."""

    items: list[Item]
    has_more: bool


def feed(
    connection: sa.Connection,
    cluster: str,
    window: Window,
    groups: Sequence[str],
    wanted: str,
    only: str,
    most: int,
) -> Feed:
    reader = _Reader(connection, cluster, groups, wanted, most + 1)
    sources = {
        "sizes": reader.sizes,
        "machines": reader.machines,
        "rolls": reader.rolls,
        "holds": reader.obstacles,
        "sleeps": reader.sleeps,
    }
    items: list[Item] = []
    for source in [sources[only]] if only in sources else sources.values():
        items = sorted([*items, *source(window)], key=lambda item: item.at)[-most - 1 :]
        if len(items) > most:  # Nothing older can be listed, so it need not be read.
            oldest = datetime.fromtimestamp(items[0].at - 0.001, UTC)
            window = Window(max(window.start, oldest), window.end)
    return Feed(items[::-1][:most], len(items) > most)


def step_item(step: SizeChange) -> Item:
    why, link = cause_of(step), Link("change", position=step.position)
    at, note = unix(step.at), step.note or ""
    return Item(at, step.group_name, ink_of(step), sizes_of(step), "", step.who, why, note, link)


def roll_item(record: Record) -> Item:
    event = record.event
    what, why = explain_roll_event(event)
    return _item(record, "roll", what, "", why, Link("roll", event.id, event.group))


def _item(record: Record, ink: str, what: str, name: str, why: str, link: Link) -> Item:
    group = record.event.group
    return Item(unix(record.at), group, ink, what, name, record.author, why, record.note, link)


class _Reader:
    """Each method gives the latest lines of one kind, oldest first."""

    def __init__(
        self, connection: sa.Connection, cluster: str, groups: Sequence[str], wanted: str, most: int
    ) -> None:
        self._sql, self._cluster, self._groups = connection, cluster, groups
        self._wanted, self._most = wanted.lower(), most

    def sizes(self, window: Window) -> Iterator[Item]:
        row = history.c
        ours = row.cluster == self._cluster, row.group_name.in_(self._groups)
        return map(step_item, steps.latest(self._sql, self._most, *ours, row.at.between(*window)))

    def machines(self, window: Window) -> Iterator[Item]:
        for life in self._lives(machine_lives.c.seen_at, window):
            what = "Machine found" if life.found else "Machine came"
            yield _machine_item(life, life.seen_at, "starting", what, "", _arrival(life))
        gone, rollouts, writes = self._lives(machine_lives.c.gone_at, window), [], []
        if ends := [life.gone_at for life in gone if not life.removed_by]:
            around = Window(min(ends) - GOES_WITHIN, max(ends) + NOTICED_WITHIN)
            rollouts = list(self._rollouts(around))
            kinds = [outcomes.ForeignWriteSeen]
            writes = records.of(self._sql, self._cluster, self._groups, kinds, around)
        for life in gone:
            ink, who, why = "leaving", life.removed_by, life.why or ""
            if not who:
                ink, who, why = "foreign", NOT_TIDEMARK, _foreign_end(life, writes, rollouts)
            yield _machine_item(life, life.gone_at, ink, "Machine went", who, why)

    def rolls(self, window: Window) -> Iterator[Item]:
        return map(roll_item, self._records(ROLL_EVENTS, window))

    def obstacles(self, window: Window) -> Iterator[Item]:
        for record in self._records(_OBSTACLES, window):
            group, position = record.event.group, record.position
            match record.event:
                case intents.HoldPlaced(hold=hold):
                    link = Link("hold", hold.name, group, position)
                    yield _item(record, "hold", f"Held: {hold.name}", "", hold.detail, link)
                case intents.HoldLifted(hold=name):
                    link = Link("hold", name, group, position)
                    yield _item(record, "hold", f"Hold lifted: {name}", "", "", link)
                case outcomes.RemovalAborted(id=removal, reason=reason):
                    node = self._node_of(group, removal, position)
                    link = Link("node", node) if node else Link("group", group)
                    yield _item(
                        record, "kept", "Removal given up", node, explain_abort(reason), link
                    )

    def sleeps(self, window: Window) -> Iterator[Item]:
        for each in sleeps.between(self._sql, self._cluster, *window):
            name = each.workload
            if self._wanted not in name.lower():
                continue
            link = Link("sleep", name, position=each.position)
            if each.slept_at >= window.start:
                why = explain_recorded_sleep(each.who)
                yield Item(unix(each.slept_at), name, "sleep", "Slept", "", each.who, why, "", link)
            if each.woke_at and each.woke_at <= window.end:
                why = explain_recorded_wake(each.reason, each.detail)
                yield Item(unix(each.woke_at), name, "sleep", "Woke", "", "", why, "", link)

    def _records(self, kinds: Any, window: Window) -> list[Record]:
        return records.of(self._sql, self._cluster, self._groups, kinds, window, self._most)

    def _lives(self, time: sa.Column[datetime], window: Window) -> Sequence[Any]:
        life = machine_lives.c
        query = sa.select(machine_lives).where(
            life.cluster == self._cluster, life.group_name.in_(self._groups), time.between(*window)
        )
        found = self._sql.execute(query.order_by(time.desc(), life.machine).limit(self._most))
        return found.all()[::-1]

    def _rollouts(self, window: Window) -> Sequence[Any]:
        query = sa.select(spans).where(
            spans.c.cluster == self._cluster,
            spans.c.name == VetoKind.ROLLOUT.value,
            spans.c.started_at <= window.end,
            sa.or_(spans.c.ended_at.is_(None), spans.c.ended_at >= window.start),
        )
        return self._sql.execute(query).all()

    def _node_of(self, group: str, removal: str, before: int) -> str:
        request = records.request_of(self._sql, self._cluster, group, removal, before)
        return (request.node or request.machine) if request else ""


def _machine_item(life: Any, at: datetime, ink: str, what: str, who: str, why: str) -> Item:
    name = life.node or life.machine
    return Item(unix(at), life.group_name, ink, what, name, who, why, "", Link("node", name))


def _arrival(life: Any) -> str:
    if life.found:
        return "it was there when Tidemark first looked"
    place = f"in {life.zone}, " if life.zone else ""
    if life.ready_at:
        return f"{place}ready after {span(max(life.ready_at, life.seen_at) - life.seen_at)}"
    return f"{place}{'never ready' if life.gone_at else 'not ready yet'}"


def _foreign_end(life: Any, writes: Sequence[Record], rollouts: Sequence[Any]) -> str:
    """The likely cause, as `why node` finds it. No provider says who ended a machine."""
    for record in reversed(writes):
        write, is_near = record.event, -NOTICED_WITHIN <= life.gone_at - record.at <= GOES_WITHIN
        if is_near and write.group == life.group_name and write.after < write.before:
            return f"{write.by or UNNAMED_WRITER} lowered the count to {write.after}"
    for hold in rollouts:
        # A rollout's last machine can outlast its hold.
        has_ended = hold.ended_at and hold.ended_at < life.gone_at - NOTICED_WITHIN
        if hold.group_name == life.group_name and hold.started_at <= life.gone_at and not has_ended:
            return f"a rollout was replacing its group's machines ({hold.why})"
    return "it was ended at the provider"

"""Rolls and holds: a row for each, from its start to its end."""

from datetime import datetime

import sqlalchemy as sa

from events.entries import Entry
from events.intents import Hold
from events.ledger import Intent
from events.outcomes import MachineDeleted
from events.reasons import Outdated
from events.rolls import Roll, RollEnded
from store.history.causes import storable
from store.tables import of_cluster, spans

_OPEN = sa.update(spans).where(of_cluster(spans), spans.c.ended_at.is_(None))
_UPDATE = _OPEN.where(
    spans.c.group_name == sa.bindparam("of_group"),
    spans.c.kind == sa.bindparam("of_kind"),
    spans.c.name == sa.bindparam("of_name"),
)
_COUNT = _UPDATE.values(replaced=spans.c.replaced + 1)
_INSERT = sa.insert(spans)

_NONE = Intent(floor=0, count=0)


class Spans:
    """Writes one group's rolls and holds by comparing its intent before and after an event."""

    def __init__(self, connection: sa.Connection, cluster: str, group: str, entry: Entry) -> None:
        self._execute = connection.execute
        self._cluster = cluster
        self._group = group
        self._entry = entry

    def follow(self, before: Intent | None, after: Intent | None) -> None:
        before, after = before or _NONE, after or _NONE
        self._follow_holds(before.holds, after.holds)
        self._follow_roll(before.roll, after.roll)
        if isinstance(event := self._entry.event, MachineDeleted):
            reason = before.removals[event.id].request.reason
            if isinstance(reason, Outdated):
                self._execute(_COUNT, self._key("roll", reason.roll))

    def _follow_holds(self, before: dict[str, Hold], after: dict[str, Hold]) -> None:
        for name in before:
            if name not in after:
                self._update("hold", name, phase="finished", ended_at=self._entry.at)
        for name, hold in after.items():
            if name not in before:
                self._open("hold", name, hold.detail, self._entry.at)

    def _follow_roll(self, before: Roll | None, after: Roll | None) -> None:
        if after and not before:
            self._open("roll", after.start.id, after.start.cause, after.started_at, after.phase)
        elif before and not after:
            event = self._entry.event
            phase = "finished" if isinstance(event, RollEnded) and not event.aborted else "aborted"
            self._update("roll", before.start.id, phase=phase, ended_at=self._entry.at)
        elif before and after and before.phase is not after.phase:
            self._update("roll", after.start.id, phase=after.phase.value)

    def _open(self, kind: str, name: str, why: str, at: datetime, phase: str = "running") -> None:
        key = {"cluster": self._cluster, "group_name": self._group, "kind": kind, "name": name}
        entry = self._entry
        cause = {"who": entry.author, "why": storable(why), "note": entry.note}
        begun = {"position": entry.position, "started_at": at, "phase": str(phase), "replaced": 0}
        self._execute(_INSERT, key | cause | begun)

    def _update(self, kind: str, name: str, **values: object) -> None:
        self._execute(_UPDATE, {**self._key(kind, name), **values})

    def _key(self, kind: str, name: str) -> dict[str, str]:
        return {"of": self._cluster, "of_group": self._group, "of_kind": kind, "of_name": name}


def end_all(connection: sa.Connection, cluster: str, at: datetime) -> None:
    connection.execute(_OPEN, {"of": cluster, "phase": "aborted", "ended_at": at})

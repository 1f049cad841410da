"""What kept each node, and when. The history tables hold only the latest verdict on a node."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa

from events.base import kind_of
from events.entries import decode_event, encode
from events.reasons import UnremovableReason
from events.verdicts import NodesJudged
from store import heads, past
from store.heads import LogPosition
from store.log import Log
from store.tables import events

POSITIONS_A_READ = 20_000
_NO_NEWS = encode(NodesJudged()).decode()


class Stretch(NamedTuple):
    """A time for which one verdict on a node stood."""

    node: str
    reason: UnremovableReason | None
    """None if the node was unneeded, and waited to go."""
    start: datetime
    end: datetime


class VerdictHistory:
    """Every verdict that the log still holds. Each event is read only once."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._turn = asyncio.Lock()
        self._by_node: dict[str, list[tuple[datetime, UnremovableReason | None]]] = {}
        self._read_to: LogPosition | None = None
        self._begun_at_head = 0

    async def catch_up(self) -> None:
        async with self._turn:
            known, head = await past.extent(self._log), await self._log.read(heads.read)
            after = self._read_to.position if self._read_to else 0
            # Beginning again once a retention has passed forgets what the log has pruned.
            if not (
                self._read_to
                and known.first <= self._begun_at_head
                and (not after or await self._log.holds(self._read_to, None))
            ):
                await self._begin(known)
                after = known.first
            self._read_to = None  # A read that fails half-way must not be applied twice.
            for low in range(after, head.position, POSITIONS_A_READ):
                high = min(low + POSITIONS_A_READ, head.position)
                for position, at, text in await self._log.read(_judgements, low, high):
                    if isinstance(event := decode_event(text, position, False), NodesJudged):
                        self._note(event, at)
            self._read_to = head

    def of(self, node: str, born: datetime, start: datetime, end: datetime) -> Iterator[Stretch]:
        """Cut to a range. Verdicts before `born` were on an earlier node of that name."""
        verdicts = [each for each in self._by_node.get(node, ()) if born <= each[0] <= end]
        ends = [*(at for at, _ in verdicts[1:]), end]
        for (since, reason), until in zip(verdicts, ends, strict=False):
            if until > start:
                yield Stretch(node, reason, max(since, start), until)

    async def _begin(self, known: past.Extent) -> None:
        self._read_to, self._by_node, self._begun_at_head = None, defaultdict(list), known.head
        if known.first and known.first_at:
            verdicts = (await past.state_at(self._log, known.first)).verdicts
            for node in (*verdicts.kept, *verdicts.unneeded_since):
                self._by_node[node].append((known.first_at, verdicts.kept.get(node)))

    def _note(self, event: NodesJudged, at: datetime) -> None:
        for nodes, reason in (
            (event.unneeded, None),
            *((each.nodes, each.reason) for each in event.kept),
        ):
            verdict = at, reason
            for node in nodes:
                self._by_node[node].append(verdict)


def _judgements(
    connection: sa.Connection, cluster: str, after: int, to: int
) -> Sequence[sa.Row[*tuple[Any, ...]]]:
    row = events.c
    query = sa.select(row.position, row.at, row.event).where(
        row.cluster == cluster,
        row.position.between(after + 1, to),
        row.kind == kind_of(NodesJudged),
        sa.cast(row.event, sa.Text) != _NO_NEWS,
    )
    return connection.execute(query.order_by(row.position)).all()

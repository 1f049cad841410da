"""Moves: nodes whose pods go to other nodes, or to new ones that cost less or are preferred."""

from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from events.base import Fact, GroupFact, Value
from events.intents import LogRewound, RemovalRequested
from events.observations import Changes
from events.policies import PoliciesChanged
from events.reasons import Moved, UnremovableReason
from events.settings import SettingsChanged

MOST_REMEMBERED = 100
REMEMBERED_FOR = timedelta(days=1)


class MovePlan(Value, frozen=True):
    nodes: dict[str, str]
    """Those that go, in that order, each with its group."""
    buys: dict[str, int]
    """The machines that come first, by group."""
    hourly_cost: float
    """Of the nodes that go."""
    hourly_saving: float
    evictions: int
    preferred: bool = False
    """It moves load back to groups of a higher priority, whatever that saves."""


class MovesSought(Fact, frozen=True, tag="moves_sought"):
    """One slice of a pass. The decider is free to grow between two."""

    tried: tuple[str, ...] = ()
    found: dict[str, MovePlan] = {}
    """By the node that each was tried for."""
    queue: tuple[str, ...] = ()
    """What the pass has yet to try."""
    scope: int | None = None
    """Only on a pass's first slice: a digest of the nodes that may go and groups that may grow."""
    cursor: int = 0
    """With `scope`: where the next pass begins, if there are too many nodes for one."""


class MoveStarted(Fact, frozen=True, tag="move_started"):
    """Its claims follow in the same transaction, and have its id."""

    id: str
    plan: MovePlan
    rebounds: int = 0
    """How many moves in a row have had to be made again, as their group grew back after each."""


class MoveReadied(Fact, frozen=True, tag="move_readied"):
    """Its new nodes are ready, and join the floor, which then pays for the old ones."""

    id: str


class Setback(StrEnum):
    NO_CAPACITY = "no_capacity"
    TIMED_OUT = "timed_out"
    NOT_ALLOWED = "not_allowed"
    """A hold, a window, an annotation or a change of policy now keeps a node."""
    NODE_KEPT = "node_kept"
    REMOVAL_ABORTED = "removal_aborted"


class MoveEnded(Fact, frozen=True, tag="move_ended"):
    id: str
    setback: Setback | None = None
    """None if all of its old nodes have gone."""
    subject: str = ""
    """The group or node that the setback befell."""
    keeper: UnremovableReason | None = None


MoveEvent = MovesSought | MoveStarted | MoveReadied | MoveEnded


class Prospect(Value, frozen=True):
    plan: MovePlan
    since: datetime
    """Every pass since then has found a move for its node."""


class Move(Value, frozen=True):
    id: str
    plan: MovePlan
    started_at: datetime
    readied_at: datetime | None = None
    requested: tuple[str, ...] = ()
    """The nodes whose removal it has asked for."""
    ended_at: datetime | None = None
    end: MoveEnded | None = None
    rebounds: int = 0


class Moves(msgspec.Struct):
    prospects: dict[str, Prospect] = {}
    queue: tuple[str, ...] = ()
    scope: int | None = None
    cursor: int = 0
    sought_at: datetime | None = None
    """When the last pass began."""
    has_changed: bool = False
    """Whether the cluster, an intent or a setting has changed since."""
    current: Move | None = None
    past: tuple[Move, ...] = ()

    def apply(self, event: Fact, at: datetime) -> None:
        if isinstance(event, Changes | GroupFact | SettingsChanged | PoliciesChanged):
            self.has_changed = True
        match event, self.current:
            case MovesSought() as sought, _:
                self._note_slice(sought, at)
            case MoveStarted(id=name, plan=plan, rebounds=rebounds), _:
                self.current, self.queue = Move(name, plan, at, rebounds=rebounds), ()
                self.prospects = {n: p for n, p in self.prospects.items() if n not in plan.nodes}
            case MoveReadied(), Move() as move:
                self.current = replace(move, readied_at=at)
            case RemovalRequested(reason=Moved(), node=node), Move() as move:
                self.current = replace(move, requested=(*move.requested, node))
            case MoveEnded() as end, Move() as move:
                past = [each for each in self.past if at - each.started_at < REMEMBERED_FOR]
                self.past = (*past, replace(move, ended_at=at, end=end))[-MOST_REMEMBERED:]
                self.current, self.has_changed = None, True
            case LogRewound(), _:
                self.current, self.prospects, self.queue = None, {}, ()

    def _note_slice(self, event: MovesSought, at: datetime) -> None:
        self.queue = event.queue
        if event.scope is not None:
            self.scope, self.cursor = event.scope, event.cursor
            self.sought_at, self.has_changed = at, False
        for node in event.tried:
            known = self.prospects.pop(node, None)
            if plan := event.found.get(node):
                self.prospects[node] = Prospect(plan, known.since if known else at)

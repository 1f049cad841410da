"""Moves: nodes whose pods go to other nodes, or to new ones that cost less or are preferred."""

from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from events.base import Fact, GroupFact, Value
from events.intents import LogRewound, RemovalRequested
from events.observations import Changes, ShapesChanged
from events.reasons import Moved, UnremovableReason
from events.settings import PoliciesChanged, SettingsChanged

MOST_REMEMBERED = 100
REMEMBERED_FOR = timedelta(days=1)
LEAVING = "tidemark.dev/leaving"
"""A soft taint on a node that will go. Its value is the id of a move or of a removal."""


# Defaults are stored, or the JSON of an estimated saving would lack its mark.
class MovePlan(Value, frozen=True, omit_defaults=False):
    """The nodes that a move removes, the machines that it adds first, and what that saves."""

    nodes: dict[str, str]
    """The nodes to remove, in order, each with its group."""
    buys: dict[str, int]
    """How many machines to add first, by group."""
    hourly_cost: float
    """What the nodes to remove cost an hour."""
    hourly_saving: float
    evictions: int
    preferred: bool = False
    """The move brings load to groups of a higher priority, or of fewer interruptions."""
    wait: timedelta = timedelta(0)
    """How long the saving must last to be worth the evictions, if that is over `move-after`."""
    price_is_estimated: bool = True


class MovesSought(Fact, frozen=True, tag="moves_sought"):
    """Tidemark tried some nodes for a move. One search of the cluster may take several of these."""

    tried: tuple[str, ...] = ()
    found: dict[str, MovePlan] = {}
    """The moves found, by the node that each was tried for."""
    queue: tuple[str, ...] = ()
    """The nodes that the search has yet to try."""
    scope: int | None = None
    """Set only as a search begins: a digest of the nodes that may go and groups that may grow."""
    cursor: int = 0
    """Set with `scope`: where the next search of this pass begins, or 0 if this is its last."""


class MoveStarted(Fact, frozen=True, tag="move_started"):
    """A move began. Claims for its new machines follow at once, and have the move's id."""

    id: str
    plan: MovePlan
    rebounds: int = 0
    """How many moves in a row have had to be made again, as their group grew back after each."""


class MoveReadied(Fact, frozen=True, tag="move_readied"):
    """A move's new nodes are ready. They join the floor, and the old nodes can now be removed."""

    id: str


class MoveFailure(StrEnum):
    """Why a move ended before all of its old nodes had gone."""

    NO_CAPACITY = "no_capacity"
    TIMED_OUT = "timed_out"
    NOT_ALLOWED = "not_allowed"
    """A hold, a window, an annotation or a change of policy now keeps a node."""
    NODE_KEPT = "node_kept"
    REMOVAL_ABORTED = "removal_aborted"


class MoveEnded(Fact, frozen=True, tag="move_ended"):
    """A move finished or, if it has a `setback`, was given up."""

    id: str
    setback: MoveFailure | None = None
    """None if all of the move's old nodes have gone."""
    subject: str = ""
    """The group or node that made the move fail."""
    keeper: UnremovableReason | None = None


MoveEvent = MovesSought | MoveStarted | MoveReadied | MoveEnded


class MoveCandidate(Value, frozen=True):
    """A move that has been found for a node, and has not started."""

    plan: MovePlan
    since: datetime
    """Every search since then has found a move for the node."""


class Move(Value, frozen=True):
    """A move that has started, and how far it has come."""

    id: str
    plan: MovePlan
    started_at: datetime
    readied_at: datetime | None = None
    requested: tuple[str, ...] = ()
    """The nodes whose removal the move has requested."""
    ended_at: datetime | None = None
    end: MoveEnded | None = None
    rebounds: int = 0


class Moves(msgspec.Struct):
    """The search for moves, the moves under way, and the recent ones."""

    prospects: dict[str, MoveCandidate] = {}
    queue: tuple[str, ...] = ()
    scope: int | None = None
    cursor: int = 0
    sought_at: datetime | None = None
    """When the last search began."""
    pass_began_at: datetime | None = None
    """A pass is as many searches as it takes to try every node."""
    has_changed: bool = False
    """Whether the cluster, an intent or a setting has changed since the last pass began."""
    running: dict[str, Move] = {}
    """By id, in the order in which they started."""
    past: tuple[Move, ...] = ()

    def apply(self, event: Fact, at: datetime) -> None:
        # A shape matters only through a pod or a template, which has an event of its own.
        if isinstance(event, Changes | GroupFact | SettingsChanged | PoliciesChanged):
            self.has_changed |= not isinstance(event, ShapesChanged)
        match event:
            case MovesSought():
                self._note_slice(event, at)
            case MoveStarted(id=name, plan=plan, rebounds=rebounds):
                self.running[name], self.queue = Move(name, plan, at, rebounds=rebounds), ()
                self.prospects = {
                    node: each
                    for node, each in self.prospects.items()
                    if plan.nodes.keys().isdisjoint(each.plan.nodes)
                }
            case MoveReadied(id=name) if name in self.running:
                self.running[name] = replace(self.running[name], readied_at=at)
            case RemovalRequested(reason=Moved(move=name), node=node) if name in self.running:
                move = self.running[name]
                self.running[name] = replace(move, requested=(*move.requested, node))
            case MoveEnded(id=name) if name in self.running:
                move = replace(self.running.pop(name), ended_at=at, end=event)
                past = [each for each in self.past if at - each.started_at < REMEMBERED_FOR]
                self.past, self.has_changed = (*past, move)[-MOST_REMEMBERED:], True
            case LogRewound():
                self.running, self.prospects, self.queue = {}, {}, ()

    def moving(self) -> dict[str, Move]:
        """The old nodes of the running moves, whether or not they have gone yet."""
        return {node: move for move in self.running.values() for node in move.plan.nodes}

    def planned(self) -> list[str]:
        """The nodes that the prospects would remove."""
        return [node for each in self.prospects.values() for node in each.plan.nodes]

    def _note_slice(self, event: MovesSought, at: datetime) -> None:
        self.queue = event.queue
        if event.scope is not None:
            if not self.cursor:
                self.pass_began_at, self.has_changed = at, False
            self.scope, self.cursor, self.sought_at = event.scope, event.cursor, at
        for node in event.tried:
            known = self.prospects.pop(node, None)
            if plan := event.found.get(node):
                self.prospects[node] = MoveCandidate(plan, known.since if known else at)

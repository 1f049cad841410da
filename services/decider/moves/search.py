"""Plans the end state in passes, cut into logged slices so that no scale-up waits for a pass.

Each move that is found becomes a prospect. The prospects can all be carried out together, and none
sends pods to a node that another removes. A prospect starts once its saving has lasted long enough.
"""

import zlib
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

from events.moves import MovePlan, MovesSought
from services.cluster.prices import worth_of
from services.cluster.state import ClusterState
from services.decider.moves.planner import MovePlanner, PlannedMove
from services.decider.moves.replacements import relative_price
from services.decider.scale_down.candidates import Candidate

STEPS_A_SLICE = 240
STEPS_A_NODE = 200
"""Both count pods placed. Past either, no further set of nodes is tried."""
STEPS_A_TRY = 10
"""What a node is charged besides, for seeking its replacements."""
MOST_PROSPECTS = 64
NODES_A_SEARCH = 64
"""A pass begins with the prospects and this many promising nodes, and goes on with all others."""
BETWEEN_SEARCHES = timedelta(seconds=10)
STICKINESS = 1.5
"""A node ranks this much higher while it is to go, or two like nodes would take turns for ever."""
SET_SIZES = (2, 4)
MOST_PODS = 120
"""The most pods on the nodes of a move that removes more than one node."""


def is_between_searches(cluster: ClusterState, move_after: timedelta) -> bool:
    """Passes come often enough for each prospect to be checked again before it starts."""
    moves = cluster.state.verdicts.moves
    is_soon = any(not each.plan.wait for each in moves.prospects.values())
    since, wait = moves.pass_began_at, move_after / 2 if is_soon else move_after
    if moves.cursor:
        since, wait = moves.sought_at, min(wait, BETWEEN_SEARCHES)
    # A pass in the future, after the clock was set back, is no reason to wait.
    if moves.queue or since is None or since - cluster.clock.now > wait:
        return False
    return cluster.clock.within(wait, since)


class MoveSearch:
    """Runs the next slice of the current pass, or starts a pass if anything has changed."""

    def __init__(
        self,
        cluster: ClusterState,
        planner: MovePlanner,
        candidates: dict[str, Candidate],
        is_busy: bool,
    ) -> None:
        """While it `is_busy` with drains, a prospect keeps its place though a budget is spent."""
        self._cluster, self._planner, self._candidates = cluster, planner, candidates
        self._moves, self._is_busy = cluster.state.verdicts.moves, is_busy
        self._unneeded = cluster.state.verdicts.unneeded_since

    def next_slice(self) -> list[MovesSought]:
        moves = self._moves
        if moves.queue:
            return [self._slice(list(moves.queue))]
        scope, nodes = self._scope(), list(self._cluster.state.nodes)
        if moves.cursor and len(moves.prospects) >= MOST_PROSPECTS:
            return [self._slice([], scope)]
        if moves.cursor:
            # The cursor counts from 1, in the order in which the nodes were first seen.
            end = moves.cursor - 1 + NODES_A_SEARCH
            fresh = self._candidates.keys() - moves.planned()
            queue = [node for node in nodes[moves.cursor - 1 : end] if node in fresh]
            return [self._slice(queue, scope, end + 1 if end < len(nodes) else 0)]
        is_idle = not (self._candidates or moves.prospects)
        if scope == moves.scope and (is_idle or not moves.has_changed):
            return []
        lapsed = [node for node in moves.prospects if node not in self._candidates]
        best = (
            node
            for place, node in enumerate(self._ranking)
            if place < NODES_A_SEARCH or node in moves.prospects
        )
        return [self._slice([*lapsed, *best], scope, int(len(self._ranking) > NODES_A_SEARCH))]

    def _slice(self, queue: list[str], scope: int | None = None, cursor: int = 0) -> MovesSought:
        tried, found, planner = list[str](), dict[str, MovePlan](), self._planner
        standing = self._reserve_all_but(set(queue)) if queue else 0
        while queue and planner.rescheduling.steps < STEPS_A_SLICE:
            node = queue.pop(0)
            if standing + len(found) < MOST_PROSPECTS and (move := self._plan_for(node)):
                planner.adopt(move)
                found[node] = move.plan
            elif node in self._unneeded and node in self._candidates:
                planner.reserve({node: self._candidates[node].group.name})
            if node in found or node in self._moves.prospects:
                tried.append(node)
        return MovesSought(tuple(tried), found, tuple(queue), scope, cursor)

    def _reserve_all_but(self, queued: set[str]) -> int:
        """Builds the end state as far as it stands. Returns the number of prospects in it."""
        plans = [each.plan for node, each in self._moves.prospects.items() if node not in queued]
        planned = {node for plan in plans for node in plan.nodes} | queued
        unneeded = {
            node.name: group.name
            for group in (self._cluster.groups if self._unneeded else ())
            for _, node in group.ready
            if node.name in self._unneeded and node.name not in planned
        }
        self._planner.reserve(unneeded)
        for plan in plans:
            self._planner.reserve(plan.nodes, plan)
        return len(plans)

    def _plan_for(self, node: str) -> PlannedMove | None:
        """Tries the smallest sets of nodes first, since they evict the fewest pods."""
        planner, can_wait = self._planner, self._is_busy and node in self._moves.prospects
        if not self._is_free(node) or not planner.rescheduling.has_spare_rows:
            return None
        planner.rescheduling.steps += STEPS_A_TRY
        if not (can_wait or planner.is_movable(self._candidates[node])):
            return None
        limit = planner.rescheduling.steps + STEPS_A_NODE
        for nodes in dict.fromkeys(self._sets_with(node)):
            if move := planner.plan([self._candidates[name] for name in nodes], can_wait=can_wait):
                return move
            if planner.rescheduling.steps > limit:
                break
        return None

    def _is_free(self, node: str) -> bool:
        return node in self._candidates and node not in self._planner.going

    def _sets_with(self, node: str) -> Iterator[tuple[str, ...]]:
        yield (node,)
        known = self._moves.prospects.get(node)
        if known and all(map(self._is_free, known.plan.nodes)):
            yield tuple(known.plan.nodes)
        # Sets of one size never overlap, so they cost a pass no more than single nodes do.
        place = self._ranking.index(node)
        for size in (size for size in SET_SIZES if place % size == 0):
            others = filter(self._is_free, self._ranking[place : place + size])
            nodes = [name for name in others if self._planner.is_movable(self._candidates[name])]
            if nodes and sum(map(self._pods_on, nodes)) <= MOST_PODS:
                yield tuple(nodes)

    @cached_property
    def _ranking(self) -> list[str]:
        """Unneeded nodes, then by what each costs above the least that its pods could, per pod."""
        planner, node_infos = self._planner, self._cluster.snapshot.node_infos
        best = min(map(relative_price, planner.open_options), default=1)
        planned = set(self._moves.planned())

        def waste(node: str) -> tuple[bool, float]:
            price = planner.option_of[self._candidates[node].group.name].price
            worth = worth_of(node_infos[node].used, self._cluster.state.settings)
            a_pod = (price - best * worth) / (1 + self._pods_on(node))
            return node in self._unneeded, a_pod * STICKINESS if node in planned else a_pod

        return sorted(self._candidates, key=waste, reverse=True)

    def _pods_on(self, node: str) -> int:
        return len(self._cluster.state.pods_on[node])

    def _scope(self) -> int:
        """A checksum that changes when a back-off or a cooldown ends, or a window opens.

        It goes by positions and not by names, so that a redacted log has the same checksum.
        """
        state = self._cluster.state
        open_groups = {option.group.name for option in self._planner.open_options}
        nodes = bytes(name in self._candidates for name in state.nodes)
        groups = bytes(name in open_groups for name in state.groups)
        return zlib.crc32(nodes + groups + bytes([self._is_busy]))

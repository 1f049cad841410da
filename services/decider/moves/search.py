"""Searches for moves in passes. A pass is cut into logged slices, so that no scale-up waits for it.

A move that is found becomes a prospect, and starts once its saving has lasted for `move-after`.
"""

import zlib
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

from events.moves import MovePlan, MovesSought
from services.cluster.prices import worth_of
from services.cluster.state import ClusterState
from services.decider.moves.planner import MovePlanner
from services.decider.moves.replacements import relative_price
from services.decider.scale_down.candidates import Candidate

STEPS_A_SLICE = 180
STEPS_A_NODE = 200
"""Both count pods placed. Past either, no further set of nodes is tried."""
MOST_PROSPECTS = 8
BEST_TRIED = 16
OTHERS_TRIED = 20
"""A pass tries the prospects, the most promising nodes, and the next few of the other nodes."""
SET_SIZES = (2, 4)
MOST_PODS = 120
"""The most pods on the nodes of a move that removes more than one node."""


def is_between_passes(cluster: ClusterState, move_after: timedelta) -> bool:
    """Passes come often enough for each prospect to be checked again before it starts."""
    moves = cluster.state.verdicts.moves
    wait = move_after / 2 if moves.prospects or moves.cursor else move_after
    # A pass in the future, after the clock was set back, is no reason to wait.
    if moves.queue or moves.sought_at is None or moves.sought_at - cluster.clock.now > wait:
        return False
    return cluster.clock.within(wait, moves.sought_at)


class MoveSearch:
    """Runs the next slice of the current pass, or starts a pass if anything has changed."""

    def __init__(
        self, cluster: ClusterState, planner: MovePlanner, candidates: dict[str, Candidate]
    ) -> None:
        self._cluster, self._planner, self._candidates = cluster, planner, candidates
        self._moves = cluster.state.verdicts.moves

    def next_slice(self) -> list[MovesSought]:
        moves = self._moves
        if moves.queue:
            return [self._slice(list(moves.queue))]
        scope = self._scope()
        is_idle = not (self._candidates or moves.prospects)
        if (scope == moves.scope and (is_idle or not moves.has_changed)) and not moves.cursor:
            return []
        rest = self._ranking[BEST_TRIED:]
        end = moves.cursor + OTHERS_TRIED
        queue = [*moves.prospects, *self._ranking[:BEST_TRIED], *rest[moves.cursor : end]]
        return [self._slice(list(dict.fromkeys(queue)), scope, end if end < len(rest) else 0)]

    def _slice(self, queue: list[str], scope: int | None = None, cursor: int = 0) -> MovesSought:
        tried, found = list[str](), dict[str, MovePlan]()
        prospects = set(self._moves.prospects)
        while queue and self._planner.rescheduling.steps < STEPS_A_SLICE:
            node = queue.pop(0)
            has_place = node in prospects or len(prospects) < MOST_PROSPECTS
            if has_place and (plan := self._plan_for(node)):
                found[node] = plan
                prospects.add(node)
                tried.append(node)
            elif node in prospects:
                prospects.remove(node)
                tried.append(node)
        return MovesSought(tuple(tried), found, tuple(queue), scope, cursor)

    def _plan_for(self, node: str) -> MovePlan | None:
        """Tries the smallest sets of nodes first, since they evict the fewest pods."""
        if node not in self._candidates or not self._planner.is_movable(self._candidates[node]):
            return None
        limit = self._planner.rescheduling.steps + STEPS_A_NODE
        for nodes in dict.fromkeys(self._sets_with(node)):
            if plan := self._planner.plan([self._candidates[name] for name in nodes]):
                return plan
            if self._planner.rescheduling.steps > limit:
                break
        return None

    def _sets_with(self, node: str) -> Iterator[tuple[str, ...]]:
        yield (node,)
        known = self._moves.prospects.get(node)
        if known and known.plan.nodes.keys() <= self._candidates.keys():
            yield tuple(known.plan.nodes)
        # Sets of one size never overlap, so they cost a pass no more than single nodes do.
        place = self._ranking.index(node)
        for size in (size for size in SET_SIZES if place % size == 0):
            others = self._ranking[place : place + size]
            nodes = [name for name in others if self._planner.is_movable(self._candidates[name])]
            if sum(map(self._pods_on, nodes)) <= MOST_PODS:
                # The scheduler favours the emptiest nodes, so those go before pods land on them.
                node_infos = self._cluster.snapshot.node_infos
                yield tuple(sorted(nodes, key=lambda name: node_infos[name].utilization()))

    @cached_property
    def _ranking(self) -> list[str]:
        """The nodes, by what each costs above the least that its pods could, per evicted pod."""
        planner, node_infos = self._planner, self._cluster.snapshot.node_infos
        best = min(map(relative_price, planner.open_options), default=1)

        def waste(node: str) -> float:
            price = planner.option_of[self._candidates[node].group.name].price
            worth = worth_of(node_infos[node].used, self._cluster.state.settings)
            return (price - best * worth) / (1 + self._pods_on(node))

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
        return zlib.crc32(nodes + bytes(name in open_groups for name in state.groups))

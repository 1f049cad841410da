"""Looks for moves in passes, each cut into slices that are logged, so that growth never waits."""

import zlib
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

from events.moves import MovePlan, MovesSought
from services.cluster.prices import worth_of
from services.cluster.state import ClusterState
from services.decider.moves.planner import MovePlanner
from services.decider.moves.replacements import rate_of
from services.decider.scale_down.candidates import Candidate

STEPS_A_SLICE = 180
STEPS_A_NODE = 200
"""Pods placed. Past either, no further set of nodes is begun."""
MOST_PROSPECTS = 8
BEST_TRIED = 16
OTHERS_TRIED = 20
"""A pass tries its prospects, the most promising nodes, and the next stretch of the rest."""
SET_SIZES = (2, 4)
MOST_PODS = 120
"""On the nodes of a move that takes more than one."""


def is_between_passes(cluster: ClusterState, hold: timedelta) -> bool:
    """A prospect is looked at again at least once while it ripens."""
    moves = cluster.state.verdicts.moves
    rest = hold / 2 if moves.prospects or moves.cursor else hold
    # A pass from the future, after the clock was set back, is no reason to rest.
    if moves.queue or moves.sought_at is None or moves.sought_at - cluster.clock.now > rest:
        return False
    return cluster.clock.within(rest, moves.sought_at)


class MoveSearch:
    def __init__(
        self, cluster: ClusterState, planner: MovePlanner, sources: dict[str, Candidate]
    ) -> None:
        self._cluster, self._planner, self._sources = cluster, planner, sources
        self._moves = cluster.state.verdicts.moves

    def next_slice(self) -> list[MovesSought]:
        moves = self._moves
        if moves.queue:
            return [self._slice(list(moves.queue))]
        scope = self._scope()
        is_idle = not (self._sources or moves.prospects)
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
        """The smallest set that pays, since that evicts least."""
        if node not in self._sources or not self._planner.is_movable(self._sources[node]):
            return None
        limit = self._planner.rescheduling.steps + STEPS_A_NODE
        for nodes in dict.fromkeys(self._sets_with(node)):
            if plan := self._planner.plan([self._sources[name] for name in nodes]):
                return plan
            if self._planner.rescheduling.steps > limit:
                break
        return None

    def _sets_with(self, node: str) -> Iterator[tuple[str, ...]]:
        yield (node,)
        known = self._moves.prospects.get(node)
        if known and known.plan.nodes.keys() <= self._sources.keys():
            yield tuple(known.plan.nodes)
        # Sets of one size never overlap, so they cost a pass no more than single nodes do.
        place = self._ranking.index(node)
        for size in (size for size in SET_SIZES if place % size == 0):
            others = self._ranking[place : place + size]
            nodes = [name for name in others if self._planner.is_movable(self._sources[name])]
            if sum(map(self._pods_on, nodes)) <= MOST_PODS:
                # The scheduler favours the emptiest, so those go before pods can land on them.
                yield tuple(
                    sorted(nodes, key=lambda n: self._cluster.snapshot.node_infos[n].utilization())
                )

    @cached_property
    def _ranking(self) -> list[str]:
        """By what each node costs above the least that its pods could, for each eviction."""
        planner, node_infos = self._planner, self._cluster.snapshot.node_infos
        best = min(map(rate_of, planner.open), default=1)

        def waste(node: str) -> float:
            price = planner.option_of[self._sources[node].group.name].price
            worth = worth_of(node_infos[node].used, self._cluster.state.settings)
            return (price - best * worth) / (1 + self._pods_on(node))

        return sorted(self._sources, key=waste, reverse=True)

    def _pods_on(self, node: str) -> int:
        return len(self._cluster.state.pods_on[node])

    def _scope(self) -> int:
        """Changes when only time has: a back-off or a cool-down ends, or a window opens.

        It goes by places and not by names, so that a redacted log has the same.
        """
        state, open_groups = self._cluster.state, {o.group.name for o in self._planner.open}
        nodes = bytes(name in self._sources for name in state.nodes)
        return zlib.crc32(nodes + bytes(name in open_groups for name in state.groups))

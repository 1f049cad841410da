"""Refuses an evacuation that is probably a mistake, and would empty the cluster or stop its growth.

Commands and annotations pass the same checks.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from events.evacuations import Evacuation
from events.reasons import Verb
from events.shapes import Requirement
from events.state import State
from services.cluster.evacuations import closes, closing_order, covered_nodes, next_labels
from services.cluster.state import ClusterState


class Mistake(Enum):
    """Why an evacuation is refused."""

    MATCHES_NOTHING = auto()
    MATCHES_EVERYTHING = auto()
    CLOSES_EVERY_GROUP = auto()
    MOST_NODES = auto()
    SPARES_NOTHING = auto()
    """A negated term names a label or a value that no node has, so it is probably misspelled."""


FORCIBLE = (Mistake.CLOSES_EVERY_GROUP, Mistake.MOST_NODES, Mistake.SPARES_NOTHING)


class Breadth(NamedTuple):
    """How much of the cluster an order takes, together with those that stand."""

    mistake: Mistake | None
    nodes: int
    of: int
    """How many nodes Tidemark's groups have."""

    def is_refused(self, *, forced: bool) -> bool:
        return self.mistake is not None and not (forced and self.mistake in FORCIBLE)


def breadth_of(
    cluster: ClusterState, order: Evacuation, beside: Sequence[Evacuation] = ()
) -> Breadth:
    """`beside` are orders that count as standing, though they are not logged yet."""
    state = cluster.state
    groups = [group for name, group in state.groups.items() if name in state.intents]
    total = managed_nodes(cluster)
    own = covered_nodes(state, [order], cluster.group_of)
    covered = len({*own, *cluster.evacuating, *covered_nodes(state, beside, cluster.group_of)})
    closed = [group for group in groups if closes(state, order, group)]
    is_any_open = not closed or any(
        group.max_size
        and not closing_order(state, group)
        and not any(closes(state, each, group) for each in (order, *beside))
        for group in groups
    )
    mistake = None
    if not (own or closed):
        mistake = Mistake.MATCHES_NOTHING
    elif not is_any_open:
        is_all = order.verb is Verb.EVACUATE and len(own) == total
        mistake = Mistake.MATCHES_EVERYTHING if is_all else Mistake.CLOSES_EVERY_GROUP
    # Moving every pod to a new group is what retiring is for, and a typo names no group.
    elif own and order.verb is not Verb.RETIRE and covered > most_at_once(total):
        mistake = Mistake.MOST_NODES
    elif any(_spares_nothing(cluster, term) for term in order.selector):
        mistake = Mistake.SPARES_NOTHING
    return Breadth(mistake, covered, total)


def _spares_nothing(cluster: ClusterState, term: Requirement) -> bool:
    if term.operator == "DoesNotExist":
        return not known_values(cluster.state, term.key)
    return term.operator == "NotIn" and not {*term.values} <= known_values(cluster.state, term.key)


def known_values(state: State, key: str) -> set[str]:
    """The values that a label has on any node, or would have on any group's next node."""
    seen = [node.labels for node in state.nodes.values()]
    seen += [labels for group in state.groups.values() for labels in next_labels(state, group)]
    return {labels[key] for labels in seen if key in labels}


def managed_nodes(cluster: ClusterState) -> int:
    """How many nodes the groups that Tidemark sizes have."""
    return sum(group in cluster.state.intents for group in cluster.group_of.values())


def most_at_once(nodes: int) -> int:
    """Half, rounded up, so that one zone of two passes."""
    return -(-nodes // 2)

"""Turns an operator's evacuations, and their cancellations, into events, or raises `Declined`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches

from msgspec.structs import replace

from events.base import digest_of
from events.evacuations import Evacuation, EvacuationEnded, EvacuationOrdered, Source
from events.reasons import Verb
from events.shapes import Selector
from events.state import State
from services.actuator.evacuation_annotations import read_selector
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.common.names import is_called
from services.disruption.breadth import breadth_of
from services.disruption.order_requests import target_of
from services.explanations.evacuations import (
    SELECTOR_EXAMPLE,
    describe_order,
    explain_mistake,
    how_to_cancel,
)
from services.roller_coordinator.requests import Declined, find_group
from services.scheduling.matching import ZONE

MOST_NODES = 500
MOST_ORDERS = 100
"""Orders are copied to a ConfigMap, which these two limits keep small."""
ID_LENGTH = 8


@dataclass(frozen=True)
class EvacuationRequest:
    """What an operator typed. `targets` are nodes, or one selector, or one group."""

    verb: Verb
    targets: Sequence[str]
    who: str
    why: str = ""
    forced: bool = False

    def __call__(self, state: State, _scope: str, now: datetime) -> EvacuationOrdered:
        cluster = ClusterState(state, Clock(now))
        order = self._order(cluster)
        commands = [each for each in state.evacuations.orders() if each.source is Source.COMMAND]
        if same := next((each for each in commands if target_of(each) == target_of(order)), None):
            raise Declined(f"That stands already, as order {same.id}. See `tidemark orders`.")
        named = len(order.nodes) + sum(len(each.nodes) for each in commands)
        if len(commands) >= MOST_ORDERS or named > MOST_NODES:
            raise Declined(
                f"At most {MOST_ORDERS} orders may stand, and name {MOST_NODES} nodes in all. "
                "Label the nodes, and evacuate that label."
            )
        if (breadth := breadth_of(cluster, order)).is_refused(forced=self.forced):
            cause, fix = explain_mistake(cluster, order, breadth)
            raise Declined(f"Nothing is ordered: {cause}. {fix}")
        return EvacuationOrdered(replace(order, id=digest_of(order)[:ID_LENGTH]))

    def _order(self, cluster: ClusterState) -> Evacuation:
        order = Evacuation("", self.verb, Source.COMMAND, self.who, self.why, cluster.clock.now)
        if self.verb is Verb.RETIRE:
            return replace(order, group=find_group(cluster.state, self.targets[0]))
        if self.verb is Verb.EVACUATE:
            return replace(order, selector=_selector(self.targets[0]))
        return replace(order, nodes=dict(_node(cluster, name) for name in self.targets))


def _selector(text: str) -> Selector:
    if not (selector := read_selector(text)):
        raise Declined(f"{text[:80]!r} is no label selector. Write one like {SELECTOR_EXAMPLE}.")
    return selector


def _node(cluster: ClusterState, text: str) -> tuple[str, datetime]:
    """`node/NAME` is how kubectl prints a name."""
    state, name = cluster.state, text.removeprefix("node/")
    if name not in state.nodes:
        near = get_close_matches(name[:253], state.nodes, n=1)
        hint = f"Did you mean {near[0]}?" if near else "`kubectl get nodes` lists them."
        raise Declined(f"Nothing is ordered: there is no node {name[:80]!r}. {hint}")
    if cluster.group_of.get(name) not in state.intents:
        raise Declined(
            f"Nothing is ordered: {name} is in no group that Tidemark sizes. "
            "`tidemark status` lists the groups."
        )
    return name, state.nodes[name].created


def cancel(state: State, name: str, _now: datetime) -> EvacuationEnded:
    order = _find_order(state, name)
    if order.source is not Source.COMMAND:
        raise Declined(f"No command can end this: {describe_order(order)}. {how_to_cancel(order)}")
    return EvacuationEnded(order.id, cancelled=True)


def _find_order(state: State, name: str) -> Evacuation:
    """By its id, or by the one node, group, selector or zone that it is for."""
    if record := state.evacuations.standing.get(name):
        return record.order
    selectors = read_selector(name), read_selector(f"{ZONE}={name}")
    found = [
        order
        for order in state.evacuations.orders()
        if name in order.nodes
        or (order.selector and order.selector in selectors)
        or (order.verb is Verb.RETIRE and is_called(order.group, name))
    ]
    if not found:
        raise Declined(f"No order {name[:80]!r} stands. `tidemark orders` lists them.")
    if len(found) > 1 or len(found[0].nodes) > 1:
        ids = ", ".join(order.id for order in found[:5])
        raise Declined(f"{name} does not stand for one whole order. Cancel by id: {ids}.")
    return found[0]

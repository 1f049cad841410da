"""What an evacuation would do. The real decider takes its first steps, on a copy of the state."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

import msgspec

from events.entries import Entry
from events.evacuations import Evacuation, EvacuationOrdered
from events.intents import ClaimKind, ClaimTaken, FloorRaised
from events.pod_roles import must_move
from events.reasons import NodesEvacuated, NoRoom, UnremovableReason
from events.state import State
from events.wording import code_of
from services.cluster.evacuations import closes, covered_nodes
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.decider import Decider
from services.decider.demand import Demand
from services.decider.evacuations import EvacuationPlan
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.plan import plan_scale_up
from services.decider.steps import UNBOUNDED
from services.disruption.objections import pod_objection
from services.disruption.rules import Method
from services.explanations.evacuations import explain_kept
from services.forecast.world import World

MOST_ROUNDS = 30


class Hindrance(msgspec.Struct):
    """A pod that cannot leave or, if `pod` is empty, what else keeps its node."""

    node: str
    pod: str
    reason: str
    cause: str
    fix: str


class EvacuationPreview(msgspec.Struct):
    """What an order would do to the cluster as it is now."""

    nodes: list[str]
    """All that the order covers."""
    closed_groups: list[str]
    buys: dict[str, int]
    """By group, the machines that would be added first."""
    evictions: int
    jobs: list[str]
    """The evicted pods that belong to Jobs, whose work would be lost."""
    hindrances: list[Hindrance]
    """A node that is named here stays for as long as that lasts."""


def preview(state: State, order: Evacuation, now: datetime) -> EvacuationPreview:
    entries: list[Entry] = []
    world = World(msgspec.json.decode(msgspec.json.encode(state), type=State), now, entries.append)
    world.confirm_view()
    world.append(EvacuationOrdered(order))
    plan = EvacuationPlan(ClusterState(world.state, Clock(now)), ExpansionOptionCache())
    for event in plan.newly_closed():
        world.append(event)
    closed = world.state.evacuations.standing[order.id].closed
    cluster = ClusterState(world.state, Clock(now))
    nodes = covered_nodes(world.state, [order], cluster.group_of)
    found = [*_obstacles(cluster)]
    _decide(world)
    found += _left_without_room(world)
    hindrances = [_worded(cluster, *each) for each in dict.fromkeys(found) if each[0] in nodes]
    going = nodes.keys() - {each.node for each in hindrances}
    pods = (pod for node in nodes if node in going for pod in state.pods_on[node].values())
    evicted = [(pod.name, shape) for pod in pods if must_move(shape := state.shape_of(pod))]
    groups = (state.groups[name] for name in state.intents if name in state.groups)
    return EvacuationPreview(
        nodes=list(nodes),
        closed_groups=[g.name for g in groups if g.name in closed or closes(state, order, g)],
        buys=_bought(entries),
        evictions=len(evicted),
        jobs=[name for name, shape in evicted if shape.controller == "Job"],
        hindrances=hindrances,
    )


def _obstacles(cluster: ClusterState) -> Iterator[tuple[str, UnremovableReason]]:
    """Every pod's obstacle, where the decider stops at a node's first."""
    plan = EvacuationPlan(cluster, ExpansionOptionCache())
    for each in plan.ordered_nodes:
        if reason := plan.kept.get(each.name):
            yield each.name, reason
            pods = plan.staying_pods(each)
            blocks = [pod_objection(cluster, [pod], Method.ORDER) for pod in pods]
            yield from ((each.name, block) for block in blocks if block)
            named = {block.pod for block in blocks if block}
            stranded = (pod.name for pod in plan.destinations.stranded_on(each.name))
            yield from ((each.name, NoRoom(pod)) for pod in stranded if pod not in named)
        yield from ((each.name, budget) for budget in plan.shut_budgets(each))


def _decide(world: World) -> None:
    """A scale-up that is gathering pods acts a moment later."""
    decider = Decider(UNBOUNDED)
    world.settle([decider.decide], MOST_ROUNDS)
    world.now += world.state.settings.scale_up_batch_time
    world.confirm_view()
    world.settle([decider.decide], MOST_ROUNDS)


def _left_without_room(world: World) -> Iterator[tuple[str, UnremovableReason]]:
    """The pods that a maximum, a limit or a back-off leaves out, once all is bought that can be."""
    cluster, options = ClusterState(world.state, Clock(world.now)), ExpansionOptionCache()
    movable = [each.name for each in EvacuationPlan(cluster, options).movable]
    demand = Demand(cluster, (), UNBOUNDED, movable)
    for pod_class, count in plan_scale_up(cluster, demand, options).unplaced.items():
        running = [pod for pod in demand.with_displaced[pod_class] if pod.node in movable]
        yield from ((pod.node, NoRoom(pod.name)) for pod in running[-count:] if count)


def _bought(entries: list[Entry]) -> dict[str, int]:
    bought = Counter[str]()
    for event in (entry.event for entry in entries):
        match event:
            case FloorRaised() if any(isinstance(each, NodesEvacuated) for each in event.reasons):
                bought[event.group] += event.after - event.before
            case ClaimTaken() if event.claim.kind is ClaimKind.ORDER:
                bought[event.group] += event.claim.size
    return dict(bought)


def _worded(cluster: ClusterState, node: str, reason: UnremovableReason) -> Hindrance:
    explanation = explain_kept(cluster.state, reason, cluster.group_of[node])
    return Hindrance(node, getattr(reason, "pod", ""), code_of(reason), *explanation)

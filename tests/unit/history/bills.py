"""Events that have a cost, and a log's costs summed the slow way, from the fold at each entry."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from events import observations as seen
from events.cluster import Node, Pod
from events.groups import Machine
from events.shapes import Shape
from events.state import State
from events.verdicts import GroupPriced
from services.cluster.ownership import node_of

HOUR = timedelta(hours=1)
EVENING = datetime(2026, 3, 1, 21, 30, tzinfo=UTC)
ROOM = {"cpu": 4000, "memory": 16 * 2**30}
HALF = {name: amount // 2 for name, amount in ROOM.items()}


def machine(name, group="workers", room=ROOM):
    node = Node(name, EVENING, f"cloud:///{name}", allocatable=room)
    made = Machine(name, group, provider_id=node.provider_id)
    return seen.MachinesChanged((made,)), seen.NodesChanged((node,))


def pod(name, node, requests=HALF, **labels):
    shape = Shape(name.partition("/")[0], labels, requests)
    named = seen.NamedShape(shape.name, shape)
    return seen.ShapesChanged((named,)), seen.PodsChanged((Pod(name, shape.name, EVENING, node),))


def priced(price, group="workers"):
    return GroupPriced(group, price, is_estimated=False)


def slow_costs(entries, start, end, name_of):
    """The cost and the unpriced hours, by `name_of(state, pod)`, "(idle)", and ("group", name)."""
    state, prices, cost, unpriced = State(), {}, Counter(), Counter()
    waiting = {}
    """By machine: the hours that its group's first price will apply to, if it lives till then."""
    ran_with = {}
    """By pod: its requests, which no longer change once it is terminating."""
    aside, now = {}, entries[0].at
    for entry in entries:
        hours = (min(entry.at, end) - max(now, start)) / HOUR
        now = max(now, entry.at)
        for machine in (aside | state.machines).values() if hours > 0 else ():
            shares = Counter(
                {name: share * hours for name, share in _shares(state, machine, name_of, ran_with)}
            )
            if machine.group in prices:
                cost.update({name: each * prices[machine.group] for name, each in shares.items()})
            else:
                waiting.setdefault((machine.name, machine.uid, machine.group), Counter()).update(
                    shares
                )
        state.apply(entry)
        if isinstance(event := entry.event, GroupPriced):
            prices[event.group] = event.price
        if isinstance(event, seen.PodsChanged):
            for name in event.gone:
                ran_with.pop(name, None)
            for each in (each for each in event.seen if each.node):
                if each.phase != "terminating" or each.name not in ran_with:
                    ran_with[each.name] = state.shape_of(each).requests
        if isinstance(event, seen.ProblemsChanged | seen.NodesChanged):
            aside = {
                name: each
                for name, each in (aside | state.machines).items()
                if f"groups:{each.group}" in state.problems and node_of(state, each)
            }
        alive = (
            {(each.name, each.uid, each.group) for each in (aside | state.machines).values()}
            if waiting
            else ()
        )
        for key in list(waiting):
            if key not in alive:
                unpriced.update(waiting.pop(key))
            elif key[2] in prices:
                cost.update(
                    {name: each * prices[key[2]] for name, each in waiting.pop(key).items()}
                )
    return cost, sum(waiting.values(), unpriced)


def _shares(state, machine, name_of, ran_with):
    def worth(resources):
        rates = state.settings
        return (
            resources.get("cpu", 0) * rates.price_per_core / 1000
            + resources.get("memory", 0) * rates.price_per_gib / 2**30
            + resources.get("nvidia.com/gpu", 0) * rates.price_per_gpu
        )

    asked, node = Counter(), node_of(state, machine)
    for pod in state.pods_on[node.name].values() if node else ():
        if pod.phase in ("bound", "terminating"):
            asked[name_of(state, pod)] += worth(ran_with[pod.name])
    whole = max(worth(node.allocatable) if node else 0, asked.total()) or 1
    yield from ((name, each / whole) for name, each in asked.items())
    yield "(idle)", 1 - asked.total() / whole
    yield ("group", machine.group), 1

"""Finds nodes, pods, workloads and groups by part of a name, living or gone."""

import time
from collections.abc import Callable, Container, Iterable
from heapq import nsmallest
from itertools import islice

import msgspec
import sqlalchemy as sa

from events.base import kind_of
from events.entries import decode_event, encode
from events.observations import Changes, NodesChanged, PodsChanged
from events.state import State
from services.cluster.ownership import node_of
from services.history.cost.owners import UNNAMED, controller_of, owner_of
from store import past
from store.log import Log
from store.tables import cost_accounts, events, history, machine_lives, sleeps, waits

MOST_OF_A_KIND = 6
POSITIONS_A_READ = 10_000
MOST_PODS = 10_000
PATIENCE_S = 3
_OBSERVED = {kind_of(NodesChanged): "node", kind_of(PodsChanged): "pod"}


class Match(msgspec.Struct):
    """Something that the side panel can open."""

    kind: str
    name: str
    note: str


class Matches(msgspec.Struct):
    """The body of an answer."""

    matches: list[Match]
    is_partial: bool = False
    """Time ran out before the oldest observations were searched."""


def _living(state: State, workloads: set[str], text: str) -> list[Match]:
    unjoined = (name for name, each in state.machines.items() if not node_of(state, each))
    found = [Match("group", name, "") for name in _best(state.groups, text)]
    for name in _best((*state.nodes, *unjoined), text):
        node = state.nodes.get(name)
        found.append(Match("node", name, "ready" if node and node.ready else "not ready"))
    found += [Match("workload", name, "") for name in _best(workloads, text)]
    for pod in map(state.pods.__getitem__, _best(state.pods, text)):
        found.append(Match("pod", pod.name, f"on {pod.node}" if pod.node else pod.phase.value))
    return found


def remembered(connection: sa.Connection, cluster: str, text: str) -> list[Match]:
    """Names in the history tables, which outlive pruning. Some of them may still be living."""
    life, found = machine_lives.c, list[Match]()
    owner = cost_accounts.c.owner
    name_of_life = sa.func.coalesce(life.node, life.machine)
    for kind, table, name, names, condition in (
        ("group", history, history.c.group_name, (), history.c.who.is_not(None)),
        ("node", machine_lives, name_of_life, (life.machine, life.instance), sa.true()),
        ("workload", sleeps, sleeps.c.workload, (), sa.true()),
        ("workload", cost_accounts, owner, (), ~owner.endswith(UNNAMED)),
        ("pod", waits, waits.c.pod, (), sa.true()),
    ):
        has_it = sa.or_(*(each.icontains(text, autoescape=True) for each in (name, *names)))
        query = sa.select(name).where(table.c.cluster == cluster, condition, has_it).distinct()
        names_found = connection.scalars(query.limit(20 * MOST_OF_A_KIND))
        found += [Match(kind, each, "") for each in sorted(names_found, key=_rank(text))]
    return found


def merged(state: State, text: str, others: Iterable[Match]) -> list[Match]:
    """The living first, and then those of `others` that are not among them."""
    workloads = _workloads(state, text)
    there: dict[str, Container[str]] = {
        "group": state.groups,
        "node": state.nodes,
        "workload": workloads,
        "pod": state.pods,
    }
    by_kind: dict[str, dict[str, Match]] = {kind: {} for kind in there}
    for match in _living(state, workloads, text):
        by_kind[match.kind][match.name] = match
    for match in others:
        is_there = match.name in there[match.kind]
        if len(alike := by_kind[match.kind]) < 2 * MOST_OF_A_KIND:
            alike.setdefault(match.name, Match(match.kind, match.name, "" if is_there else "gone"))
    return [match for alike in by_kind.values() for match in alike.values()]


async def observed(log: Log, text: str) -> Matches:
    """Pods that never waited and nodes of no group, which only the events name. Newest first."""
    known, found = await past.extent(log), list[Match]()
    deadline = time.monotonic() + PATIENCE_S
    for high in range(known.head, known.first, -POSITIONS_A_READ):
        if time.monotonic() > deadline:
            return Matches(found, is_partial=True)
        found += await log.read(_gone_between, high - POSITIONS_A_READ, high, text)
        if len(found) >= MOST_OF_A_KIND:
            break
    return Matches(found)


def _gone_between(
    connection: sa.Connection, cluster: str, after: int, to: int, text: str
) -> list[Match]:
    row = events.c
    query = sa.select(row.position, row.kind, row.event).where(
        row.cluster == cluster,
        row.position.between(after + 1, to),
        row.kind.in_(_OBSERVED),
        sa.cast(row.event, sa.Text).contains(encode(text).decode()[1:-1], autoescape=True),
    )
    found = []
    for position, kind, event in connection.execute(query.order_by(row.position.desc()).limit(200)):
        if isinstance(changes := decode_event(event, position, False), Changes):
            found += [Match(_OBSERVED[kind], name, "") for name in _best(changes.gone, text)]
    return found


def _workloads(state: State, text: str) -> set[str]:
    """A pod's name begins with its workload's, so only the pods that match need be looked at."""
    last = text.rpartition("/")[2]
    pods = islice((pod for name, pod in state.pods.items() if last in name.lower()), MOST_PODS)
    owners = (owner_of(pod, *controller_of(state.shape_of(pod))) for pod in pods)
    return {*state.workloads, *filter(_is_workload, owners)}


def _is_workload(owner: str) -> bool:
    return not owner.endswith(UNNAMED)


def _best(names: Iterable[str], text: str) -> list[str]:
    return nsmallest(MOST_OF_A_KIND, (n for n in names if text in n.lower()), key=_rank(text))


def _rank(text: str) -> Callable[[str], tuple[bool, bool, int, str]]:
    def rank(name: str) -> tuple[bool, bool, int, str]:
        last = name.lower().rpartition("/")[2]
        return text not in (last, name.lower()), not last.startswith(text), len(name), name

    return rank

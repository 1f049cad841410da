"""A state as the events that would put all that stands in it into history."""

from collections.abc import Iterator

from events.cluster import PodPhase
from events.entries import Entry, Event
from events.observations import MachinesChanged, NodesChanged, PodsChanged
from events.state import State
from events.verdicts import GroupPriced, Kept, NodesJudged


def entries_of(state: State) -> list[Entry]:
    return [entry_of(state, event) for event in _events(state)]


def entry_of(state: State, event: Event | None = None) -> Entry:
    assert state.at is not None
    return Entry(state.position, state.token, "", state.at, "unknown", event or NodesJudged())


def _events(state: State) -> Iterator[Event]:
    verdicts = state.verdicts
    for group, record in verdicts.groups.items():
        if record.price is not None:
            yield GroupPriced(group, record.price)
    waiting = tuple(pod for pod in state.pods.values() if pod.phase is PodPhase.UNSCHEDULABLE)
    yield PodsChanged(waiting)
    yield from (life.sleep for life in state.workload_lives.of.values() if life.sleep)
    yield MachinesChanged(tuple(state.machines.values()))
    yield NodesChanged(tuple(state.nodes.values()))
    kept = tuple(Kept(keeper, (node,)) for node, keeper in verdicts.kept.items())
    yield NodesJudged(tuple(verdicts.unneeded_since), kept)

"""Metrics, read off the state when they are scraped, so that they cannot disagree with the log."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from events.cluster import PodPhase
from events.ledger import Intent
from services.runtime.follower import Follower
from services.scheduling import Clock
from services.scheduling.rollers import is_contested

_BY_GROUP: dict[str, tuple[str, Callable[[Intent, Clock], int]]] = {
    "floor": ("Machines kept for demand.", lambda intent, _: intent.floor),
    "claimed": ("Machines held on top of the floor.", lambda intent, _: intent.claimed),
    "count": ("Machines that the provider has been asked for.", lambda intent, _: intent.count),
    "contested": ("1 while another writer keeps undoing Tidemark's writes.", is_contested),
}


class StateCollector(Collector):
    def __init__(self, follower: Follower) -> None:
        self._follower = follower

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state, now = self._follower.state, self._follower.now()
        pending = sum(pod.phase is PodPhase.UNSCHEDULABLE for pod in state.pods_on[""].values())
        yield _gauge("log_position", "The last event that this process has.", state.position)
        yield _gauge("view_fresh", "1 if the watcher's view is current.", state.view.is_fresh(now))
        yield _gauge("unschedulable_pods", "Pods that the scheduler cannot place.", pending)
        yield _gauge("open_removals", "Machines that are being removed.", len(state.removals()))
        yield _gauge("set_aside", "Objects that are malformed.", len(state.problems))
        yield _gauge("config_refused", "1 if --config is malformed.", bool(state.policies.error))
        intents = state.intents.items()
        for name, (meaning, read) in _BY_GROUP.items():
            values = {(group,): read(intent, Clock(now)) for group, intent in intents}
            yield _by_group(name, meaning, (), values)
        holds = {(group, hold): 1 for group, intent in intents for hold in intent.holds}
        yield _by_group("held", "1 for each hold.", ("hold",), holds)
        rolls = {(group, intent.roll.phase.value): 1 for group, intent in intents if intent.roll}
        yield _by_group("roll", "1 while it is being rolled.", ("phase",), rolls)


def _gauge(name: str, meaning: str, value: int) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tidemark_{name}", meaning, value=value)


def _by_group(
    name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Any, int]
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"tidemark_group_{name}", meaning, labels=("group", *labels))
    for key, value in values.items():
        family.add_metric(key, value)
    return family

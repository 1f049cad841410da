"""Metrics, read off the state when they are scraped, so that they cannot disagree with the log."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from events.cluster import PodPhase
from services.runtime.follower import Follower

_SIZES = {
    "floor": "Machines kept for demand.",
    "claimed": "Machines held on top of the floor.",
    "count": "Machines that the provider has been asked for.",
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
        for size, meaning in _SIZES.items():
            family = GaugeMetricFamily(f"tidemark_group_{size}", meaning, labels=["group"])
            for group, intent in state.intents.items():
                family.add_metric([group], getattr(intent, size))
            yield family
        held = GaugeMetricFamily(
            "tidemark_group_held", "1 for each hold.", labels=["group", "hold"]
        )
        for group, intent in state.intents.items():
            for hold in intent.holds:
                held.add_metric([group, hold], 1)
        yield held


def _gauge(name: str, meaning: str, value: int) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"tidemark_{name}", meaning, value=value)

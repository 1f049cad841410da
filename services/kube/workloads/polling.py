"""How often metrics are read."""

from collections.abc import Iterable, Iterator

from events.settings import Settings
from events.workloads import Phase, Workload
from services.kube.workloads.metrics import MetricQuery

SHORTEST_S = 0.1
AWAKE_S = 15
"""An awake workload's metrics are read at least as often as the HPA reads them."""
LOOKS_WHILE_IDLE = 4


def queries_of(workload: Workload) -> Iterator[MetricQuery]:
    rules = workload.rules
    if rules and rules.are_ours and workload.phase in (Phase.AWAKE, Phase.ASLEEP):
        namespace = workload.target.namespace
        yield from dict.fromkeys(MetricQuery.of(namespace, each) for each in rules.metrics)


def interval_s(workload: Workload, settings: Settings) -> float:
    asleep_s = max(SHORTEST_S, settings.metric_poll_interval.total_seconds())
    if workload.rules is None or (workload.phase is Phase.ASLEEP and not workload.is_paused):
        return asleep_s
    return max(asleep_s, min(AWAKE_S, workload.rules.idle_time.total_seconds() / LOOKS_WHILE_IDLE))


def stretch(wanted_per_s: float, settings: Settings) -> float:
    """By how much every interval is lengthened, to stay under the cap on requests."""
    return max(1, wanted_per_s / settings.metric_requests_per_second)


def stretched_interval_s(workloads: Iterable[Workload], settings: Settings) -> float:
    """How often a sleeping workload's metrics are really read, under the cap on requests."""
    rates: dict[MetricQuery, float] = {}
    for workload in workloads:
        for query in queries_of(workload):
            rates[query] = max(rates.get(query, 0), 1 / interval_s(workload, settings))
    asleep_s = max(SHORTEST_S, settings.metric_poll_interval.total_seconds())
    return asleep_s * stretch(sum(rates.values()), settings)

"""Prometheus metrics. Gauges are read off the state, so that they cannot disagree with the log.

Every process has the whole state, yet a sum over processes must count each thing once. So only
the decider's leader describes the cluster, and an event is counted only by the one that wrote it.
"""

from collections.abc import Iterator
from contextlib import ExitStack

from prometheus_client import Metric
from prometheus_client.registry import Collector

from events.entries import Entry
from services.app.metrics.cluster import cluster_gauges
from services.app.metrics.counters import Counters
from services.app.metrics.families import AUTOSCALER
from services.app.metrics.groups import group_gauges
from services.app.metrics.nodes import node_gauges
from services.app.metrics.process import process_gauges
from services.app.metrics.workloads import workload_gauges
from services.common.roles import Role
from services.runtime.follower import Follower

_OF_THE_CLUSTER = (cluster_gauges, node_gauges, group_gauges, workload_gauges)
_NOT_OF_A_SHADOW = (
    # Beside it runs the real Cluster Autoscaler, whose figures must not be added to.
    AUTOSCALER,
    # It carries nothing out, so these would grow for good, and their alerts never stop.
    "tidemark_removal_stage_seconds",
    "tidemark_workload_wake_pending_seconds",
)


class StateCollector(Collector):
    """Make one for a process: it listens to the follower for good."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self._counters = Counters()
        self._listening = ExitStack()
        self._listening.enter_context(follower.listening(self._count))

    def collect(self) -> Iterator[Metric]:
        hidden = _NOT_OF_A_SHADOW if self._follower.state.settings.shadow else ()
        return (each for each in self._families() if not each.name.startswith(hidden))

    def _families(self) -> Iterator[Metric]:
        follower = self._follower
        yield from process_gauges(follower)
        yield from self._counters.collect()
        if Role.DECIDER in follower.leading:
            for describe in _OF_THE_CLUSTER:
                yield from describe(follower.state, follower.now())

    def _count(self, entry: Entry | None) -> None:
        if entry and entry.author in self._follower.leading:
            self._counters.count(entry, self._follower.state)

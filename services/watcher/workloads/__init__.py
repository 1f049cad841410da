"""Follows the workloads that may sleep.

None of this is a source of the view, so nodes scale whether or not HPAs and metrics can be read.
"""

from events.workloads import Readings, Workload
from services.common.tasks import race
from services.kube.client import Kube
from services.kube.workloads.metrics import MetricsClient
from services.kube.workloads.rest_mapper import RestMapper
from services.runtime.leading import LeaderSession
from services.watcher.tables import Table
from services.watcher.workloads.poller import MetricPoller
from services.watcher.workloads.tracker import WorkloadTracker


async def watch_workloads(
    session: LeaderSession, kube: Kube, workloads: Table[Workload], readings: Table[Readings]
) -> None:
    mapper = RestMapper(kube)
    tracker = WorkloadTracker(session, kube, mapper, workloads)
    await race(tracker.run(), MetricPoller(session, MetricsClient(kube, mapper), readings).run())

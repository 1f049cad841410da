"""Follows the workloads that may sleep.

None of this is a source of the view, so nodes scale whether or not HPAs and metrics can be read.
"""

from events.workloads import Readings, Workload
from services.kube.client import Kube
from services.kube.workloads.kinds import Kinds
from services.kube.workloads.metrics import Meters
from services.runtime.leading import Term
from services.runtime.tasks import race
from services.watcher.tables import Table
from services.watcher.workloads.poller import Poller
from services.watcher.workloads.roster import Roster


async def watch_workloads(
    term: Term, kube: Kube, workloads: Table[Workload], readings: Table[Readings]
) -> None:
    kinds = Kinds(kube)
    roster = Roster(term, kube, kinds, workloads)
    await race(roster.run(), Poller(term, Meters(kube, kinds), readings).run())

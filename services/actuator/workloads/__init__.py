"""Moves workloads between zero and awake."""

from services.actuator.workloads.hpa_reporter import HpaReporter
from services.actuator.workloads.scaler import Scaler
from services.common.tasks import race
from services.kube.client import Kube
from services.kube.workloads.kinds import Kinds
from services.runtime.leading import Term


async def keep_workloads(term: Term, kube: Kube) -> None:
    kinds = Kinds(kube)
    await race(Scaler(term, kube, kinds).run(), HpaReporter(term, kube, kinds).run())

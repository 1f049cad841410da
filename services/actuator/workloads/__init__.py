"""Moves workloads between zero and awake."""

from services.actuator.workloads.hpa_reporter import HpaReporter
from services.actuator.workloads.scaler import Scaler
from services.common.tasks import race
from services.kube.client import Kube
from services.kube.workloads.rest_mapper import RestMapper
from services.runtime.leading import LeaderSession


async def keep_workloads(session: LeaderSession, kube: Kube) -> None:
    mapper = RestMapper(kube)
    await race(Scaler(session, kube, mapper).run(), HpaReporter(session, kube, mapper).run())

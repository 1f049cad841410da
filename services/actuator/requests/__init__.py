"""Answers ProvisioningRequests, in the conditions of their status."""

from services.kube.client import Kube
from services.runtime.leading import LeaderSession


async def answer_requests(session: LeaderSession, kube: Kube) -> None:
    await session.until(lambda: bool(session.state.request_lives.of))
    # Most clusters never get this far, and need not import the rest.
    from services.actuator.requests.reporter import RequestReporter

    await RequestReporter(session, kube).run()

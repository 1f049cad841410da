"""Moves workloads between zero and awake."""

import asyncio

from services.kube.client import Kube
from services.runtime.leading import Term


async def keep_workloads(term: Term, kube: Kube) -> None:
    await asyncio.Event().wait()

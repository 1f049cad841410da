"""Moves workloads between zero and awake."""

from services.actuator.workloads.announcer import Announcer
from services.actuator.workloads.mover import Mover
from services.kube.client import Kube
from services.kube.workloads.kinds import Kinds
from services.runtime.leading import Term
from services.runtime.tasks import race


async def keep_workloads(term: Term, kube: Kube) -> None:
    kinds = Kinds(kube)
    await race(Mover(term, kube, kinds).run(), Announcer(term, kube, kinds).run())

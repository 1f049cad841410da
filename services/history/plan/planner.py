"""From objects to a plan."""

import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime

from msgspec.structs import replace

from events.settings import Settings
from services.history.plan.deploy import deploy
from services.history.plan.dump import Dump
from services.history.plan.lineage import complete_lineage
from services.history.plan.outcome import Plan, plan_of
from services.history.plan.overlay import Overlay
from services.history.plan.picture import (
    PROVIDER_TIMEOUT_S,
    Picture,
    look_at_groups,
    look_at_objects,
)
from services.history.plan.rehearsal import Rehearsal
from services.kube.client import Kube
from services.kube.objects import DAEMON_SETS
from services.providers.protocol import Connect, Surroundings

Dial = Callable[[str | None], AbstractAsyncContextManager[Kube]]


@dataclass(frozen=True)
class Live:
    dial: Dial
    kubeconfig: str
    cloud_config: str | None = None


@dataclass(frozen=True)
class Question:
    dump: Dump
    provider: Connect
    now: datetime
    settings: Settings = field(default_factory=Settings)
    live: Live | None = None
    """Without it the files are the whole cluster, and nothing is dialled."""
    nodes: Sequence[str] = ()
    discovery: Sequence[str] = ()
    namespace: str = "kube-system"


async def make_plan(question: Question) -> Plan:
    dump, picture = question.dump, Picture()
    if question.live is None:
        complete_lineage(dump)
    async with AsyncExitStack() as stack:
        kubeconfig = question.live.kubeconfig if question.live else None
        kube = await stack.enter_async_context(_overlaid(question, kubeconfig))
        await look_at_objects(picture, kube, question.namespace)
        provider = await stack.enter_async_context(question.provider(_around(question, kube)))
        await look_at_groups(picture, provider)
        workloads = await deploy(picture, kube, dump, question.now)
    rehearsal = Rehearsal(picture, question.settings, question.now)
    rehearsal.start_daemons([item.key for item in dump.of(DAEMON_SETS) if not item.is_applied])
    if unused := ", ".join(f"{count} {kind}" for kind, count in dump.unused().items()):
        picture.note(f"These play no part: {unused}.")
    plan = plan_of(rehearsal, rehearsal.decide(), workloads, picture.notes)
    return replace(plan, set_aside=dump.set_aside | plan.set_aside)


@asynccontextmanager
async def _overlaid(question: Question, kubeconfig: str | None) -> AsyncIterator[Kube]:
    if question.live is None:
        yield Kube(Overlay(question.dump, None))
        return
    async with question.live.dial(kubeconfig) as live:
        yield Kube(Overlay(question.dump, live))


def _around(question: Question, kube: Kube) -> Surroundings:
    return Surroundings(
        workload=kube,
        connect=lambda kubeconfig: _overlaid(question, kubeconfig),
        now=lambda: question.now,
        rng=random.Random(0),
        watch_span_s=PROVIDER_TIMEOUT_S,
        nodes=question.nodes,
        discovery=question.discovery,
        cloud_config=question.live.cloud_config if question.live else None,
    )

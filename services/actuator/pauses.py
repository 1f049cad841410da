"""Reads pauses for the actuator, which waits neither for the roller's hold nor for the log."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from events.evacuations import EvacuationsAnnotated
from events.groups import Group
from events.orders import PAUSED, Pause, PauseAnnotated, read_pause
from services.actuator.evacuation_annotations import annotated_evacuations
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.retries import WarnOnce
from services.common.tasks import Alarm, Work, race
from services.disruption.rules import pause_objection
from services.kube.client import Kube
from services.kube.objects import NAMESPACES, Object
from services.kube.watch import Cache, Watch
from services.providers.options import own_tags
from services.runtime.leading import LeaderSession

SYSTEM = "kube-system"
WATCH_SPAN_S = 20
"""A connection that dies silently hides a new pause this long. A removal reads the pause itself."""


async def annotated_pause(kube: Kube) -> Pause | None:
    return _pause_on(await kube.get(NAMESPACES.path(SYSTEM), Object))


def _pause_on(system: Object) -> Pause | None:
    return read_pause(own_tags(system.metadata.annotations).get(PAUSED))


def is_paused(session: LeaderSession, group: Group | None) -> bool:
    """Asks the pause rule, on what the log has. With no group, it asks about the whole cluster."""
    return bool(pause_objection(ClusterState(session.state, Clock(session.now())), group))


async def standing_pause(session: LeaderSession, kube: Kube, group: Group | None = None) -> bool:
    """Also reads the orders and annotation that the log may lack. `group` should be fresh too."""
    if session.recall_orders:
        await session.recall_orders()
    return is_paused(session, group) or bool(await annotated_pause(kube))


async def log_annotation(session: LeaderSession, kube: Kube) -> None:
    """Log the pause and the evacuations that kube-system asks for, if they have changed."""
    system = await kube.get(NAMESPACES.path(SYSTEM), Object)
    if (pause := _pause_on(system)) != session.state.orders.annotated:
        await session.append(PauseAnnotated(pause))
    asked = annotated_evacuations(system.metadata.annotations)
    if asked != session.state.evacuations.annotated:
        await session.append(EvacuationsAnnotated(asked))


async def keep_annotation_logged(session: LeaderSession, kube: Kube) -> None:
    """Log the annotations when a watch shows a change, and each time that the watch fails."""
    changed, failures = Alarm(), WarnOnce(f"cannot watch the namespace {SYSTEM} for a pause")

    async def on_failure(error: Unavailable) -> None:
        failures.warn(error)
        changed.ring()

    async def log_each_change() -> NoReturn:
        while True:
            await changed.wait()
            try:
                await log_annotation(session, kube)
            except Unavailable:  # Not logged: the Lease's renewal reports the same failure.
                await asyncio.sleep(session.pace.renew_s)
                changed.ring()

    sink = Cache[Object](lambda _: changed.ring())
    query = {"fieldSelector": f"metadata.name={SYSTEM}"}
    watch = Watch(
        kube, NAMESPACES.path(), Object, sink, session.rng, WATCH_SPAN_S, query, on_failure
    )
    await race(watch.run(), log_each_change())


async def unless_hands_off(session: LeaderSession, work: Callable[[], Work]) -> NoReturn:
    """Stop the work while the whole cluster is hands-off, and start it anew afterwards."""
    await _unless(session, session.state.orders.is_hands_off, work)


async def unless_displaced(session: LeaderSession, work: Callable[[], Work]) -> NoReturn:
    """Stop the work while another autoscaler sizes every group, and start it anew afterwards."""
    orders = session.state.orders
    await _unless(session, lambda: orders.pauses_on() != orders.operators_pauses_on(), work)


async def _unless(
    session: LeaderSession, is_stopped: Callable[[], bool], work: Callable[[], Work]
) -> NoReturn:
    while True:
        await session.until(lambda: not is_stopped())
        await race(work(), session.until(is_stopped))

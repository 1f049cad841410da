"""Pauses, as the actuator honours them. It waits neither for the roller's hold nor for the log."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from events.groups import Group
from events.orders import PAUSED, Pause, PauseAnnotated, read_pause
from services.common.errors import Unavailable
from services.common.tasks import Alarm, race
from services.common.warn_once import WarnOnce
from services.kube.client import Kube
from services.kube.objects import NAMESPACES, Object
from services.kube.watch import Cache, Watch
from services.providers.options import own_tags
from services.runtime.leading import Term

SYSTEM = "kube-system"
WATCH_SPAN_S = 20
"""A connection that dies silently hides a new pause for this long, though never from a removal."""


async def annotated_pause(kube: Kube) -> Pause | None:
    system = await kube.get(NAMESPACES.path(SYSTEM), Object)
    return read_pause(own_tags(system.metadata.annotations).get(PAUSED))


async def standing_pause(term: Term, kube: Kube, group: Group | None = None) -> Pause | None:
    """Asks Kubernetes afresh. `group` should come from a fresh reading too."""
    if term.recall_orders:
        await term.recall_orders()
    return term.state.orders.pause_on(group) or await annotated_pause(kube)


async def log_annotation(term: Term, kube: Kube) -> None:
    if (pause := await annotated_pause(kube)) != term.state.orders.annotated:
        await term.append(PauseAnnotated(pause))


async def keep_annotation_logged(term: Term, kube: Kube) -> None:
    """A watch says when to read it. While that fails, it is read at each of the watch's tries."""
    changed, failures = Alarm(), WarnOnce(f"cannot watch the namespace {SYSTEM} for a pause")

    async def on_failure(error: Unavailable) -> None:
        failures.warn(error)
        changed.ring()

    async def log_each_change() -> NoReturn:
        while True:
            await changed.wait()
            try:
                await log_annotation(term, kube)
            except Unavailable:  # The Lease's renewal says so, and no removal goes on unasked.
                await asyncio.sleep(term.pace.renew_s)
                changed.ring()

    sink, query = (
        Cache[Object](lambda _: changed.ring()),
        {"fieldSelector": f"metadata.name={SYSTEM}"},
    )
    watch = Watch(kube, NAMESPACES.path(), Object, sink, term.rng, WATCH_SPAN_S, query, on_failure)
    await race(watch.run(), log_each_change())


async def unless_hands_off(term: Term, work: Callable[[], Coroutine[Any, Any, object]]) -> NoReturn:
    """Stop the work while the whole cluster is hands-off, and start it anew afterwards."""
    while True:
        await term.until(lambda: not term.state.orders.is_hands_off())
        await race(work(), term.until(term.state.orders.is_hands_off))

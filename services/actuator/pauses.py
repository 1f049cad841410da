"""Pauses, as the actuator honours them. It waits neither for the roller's hold nor for the log."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from events.groups import Group
from events.orders import PAUSED, Pause, PauseAnnotated, read_pause
from services.errors import Unavailable
from services.kube.client import Kube
from services.kube.objects import NAMESPACES, Object
from services.providers.options import own_tags
from services.runtime.leading import Term
from services.runtime.tasks import race


async def annotated_pause(kube: Kube) -> Pause | None:
    system = await kube.get(NAMESPACES.path("kube-system"), Object)
    return read_pause(own_tags(system.metadata.annotations).get(PAUSED))


async def standing_pause(term: Term, kube: Kube, group: Group | None = None) -> Pause | None:
    """Asks Kubernetes afresh. `group` should come from a fresh reading too."""
    return term.state.orders.pause_on(group) or await annotated_pause(kube)


async def log_annotation(term: Term, kube: Kube) -> None:
    if (pause := await annotated_pause(kube)) != term.state.orders.annotated:
        await term.append(PauseAnnotated(pause))


async def keep_annotation_logged(term: Term, kube: Kube) -> NoReturn:
    while True:
        await asyncio.sleep(term.pace.renew_s)
        with suppress(Unavailable):  # The Lease's renewal says so, and no removal goes on unasked.
            await log_annotation(term, kube)


async def unless_hands_off(term: Term, work: Callable[[], Coroutine[Any, Any, object]]) -> NoReturn:
    """Stop the work while the whole cluster is hands-off, and start it anew afterwards."""
    while True:
        await term.until(lambda: not term.state.orders.is_hands_off())
        await race(work(), term.until(term.state.orders.is_hands_off))

"""Infrastructure templates, whose status can say what a machine will have.

Their kinds are not known beforehand, so each is watched once a group refers to it.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

import structlog

from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import stop
from services.kube.client import Kube, NotFound
from services.kube.watch import Cache, Watch
from services.providers.clusterapi.api import served
from services.providers.clusterapi.wire import Infrastructure, InfrastructureStatus, Scalable
from services.providers.protocol import ProviderContext

PATIENCE_S = 3
"""If a kind cannot be listed in this time, its groups are sized by their annotations alone."""
LONGEST_RETRY_S = 300

TemplateKind = tuple[str, str, str]
"""An API group, a kind and a namespace."""

logger = structlog.get_logger()


class TemplateCache:
    """The infrastructure templates of each kind and namespace that some group refers to."""

    def __init__(self, kube: Kube, context: ProviderContext, on_change: Callable[[], None]) -> None:
        self._kube = kube
        self._context = context
        self._on_change = on_change
        self._caches: dict[TemplateKind, Cache[Infrastructure]] = {}
        self._answered: set[TemplateKind] = set()
        self._tasks: list[asyncio.Task[None]] = []

    def status(self, owner: Scalable) -> InfrastructureStatus | None:
        """None until the kind has been listed, or has been waited for long enough."""
        reference, namespace = owner.spec.template.spec.infrastructure_ref, owner.metadata.namespace
        if not reference.group:
            return InfrastructureStatus()
        place = (reference.group, reference.kind, namespace)
        if place not in self._caches:
            self._caches[place] = Cache(lambda _: self._answer(place))
            self._tasks.append(asyncio.create_task(self._follow(place)))
            asyncio.get_running_loop().call_later(PATIENCE_S, self._answer, place)
        if place not in self._answered:
            return None
        found = self._caches[place].items.get(f"{namespace}/{reference.name}")
        return found.status if found else InfrastructureStatus()

    def peers(self, owner: Scalable) -> Iterable[Infrastructure]:
        """Every template with the same kind and namespace as this group's own."""
        reference = owner.spec.template.spec.infrastructure_ref
        cache = self._caches.get((reference.group, reference.kind, owner.metadata.namespace))
        return cache.items.values() if cache else ()

    async def close(self) -> None:
        await stop(*self._tasks)

    def _answer(self, place: TemplateKind) -> None:
        self._answered.add(place)
        self._on_change()

    async def _follow(self, place: TemplateKind) -> None:
        group, kind, namespace = place
        backoff = Backoff(self._context.rng, first_s=1, longest_s=LONGEST_RETRY_S)
        while True:
            with suppress(Unavailable):
                if resource := (await served(self._kube, group)).get(kind):
                    await self._watch(resource.path(f"{namespace}/"), self._caches[place])
                self._answer(place)
            await backoff.wait()

    async def _watch(self, path: str, cache: Cache[Infrastructure]) -> None:
        """Raises `NotFound` once this version is no longer served."""

        async def on_failure(error: Unavailable) -> None:
            if isinstance(error, NotFound):
                raise error
            logger.warning("watch failed", path=path, error=str(error))

        rng = self._context.rng
        await Watch(
            self._kube, path, Infrastructure, cache, rng, LONGEST_RETRY_S, {}, on_failure
        ).run()

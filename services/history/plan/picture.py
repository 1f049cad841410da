"""One look at a cluster, through the watcher's sources and a provider. It only lists."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import msgspec

from events.groups import Group, Machine
from events.observations import Changes, GroupsChanged, MachinesChanged, Problem, ProblemsChanged
from services.errors import Unavailable
from services.history.plan.overlay import key_of
from services.kube.client import ApiError, Kube, Query, decode
from services.providers.protocol import Provider
from services.runtime.tasks import race
from services.watcher.sources import SOURCES, Source, occasional_sources

PROVIDER_TIMEOUT_S = 60
POLL_S = 0.005


@dataclass
class Picture:
    facts: defaultdict[type[Changes[Any]], dict[str, Any]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    notes: list[str] = field(default_factory=list)
    """What the plan had to assume."""

    def put(self, changes: type[Changes[Any]], fact: Any) -> None:
        self.facts[changes][fact.name] = fact

    def events(self) -> list[Any]:
        return [changes(tuple(facts.values())) for changes, facts in self.facts.items()]

    def set_aside(self, source: str, key: str, why: object) -> None:
        self.put(ProblemsChanged, Problem(f"{source}:{key}", str(why)))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


async def look_at_objects(picture: Picture, kube: Kube, namespace: str) -> None:
    """All but pods, which manifests have yet to change."""
    for source in SOURCES:
        await _look_at(picture, kube, source, is_optional=False)
    for occasional in occasional_sources(namespace):
        await _look_at(picture, kube, occasional.source, is_optional=True)


async def _look_at(picture: Picture, kube: Kube, source: Source, *, is_optional: bool) -> None:
    def convert(raw: msgspec.Raw) -> Any:
        return source.convert(decode(raw, source.wire))

    for fact in await listed(picture, kube, source.path, convert, source.query, is_optional):
        picture.put(source.changes, fact)


async def listed(
    picture: Picture,
    kube: Kube,
    path: str,
    convert: Callable[[msgspec.Raw], Any],
    query: Query | None = None,
    is_optional: bool = False,
) -> list[Any]:
    plural, found = path.rpartition("/")[2], []
    try:
        async for page in kube.pages(path, query):
            for raw in page.items or ():
                try:
                    found.append(convert(raw))
                except (msgspec.ValidationError, ValueError) as error:
                    picture.set_aside(plural, key_of(raw), error)
    except ApiError as error:
        if not (is_optional and error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)):
            raise
        picture.note(f"The cluster does not let you list {plural}, so the plan knows of none.")
    return [each for each in found if each]


async def look_at_groups(picture: Picture, provider: Provider) -> None:
    async def reported() -> None:
        while provider.current_at() is None:
            await asyncio.sleep(POLL_S)

    inventory = _Inventory(picture)
    try:
        async with asyncio.timeout(PROVIDER_TIMEOUT_S):
            await race(provider.watch(inventory), reported())
    except TimeoutError:
        raise Unavailable(f"the node groups were not listed in {PROVIDER_TIMEOUT_S} s") from None
    for group, machines in inventory.groups.values():
        picture.put(GroupsChanged, group)
        picture.facts[MachinesChanged].update((each.name, each) for each in machines)


class _Inventory:
    def __init__(self, picture: Picture) -> None:
        self._picture = picture
        self.groups: dict[str, tuple[Group, Sequence[Machine]]] = {}

    def put(self, group: Group, machines: Sequence[Machine]) -> None:
        self.groups[group.name] = group, machines

    def drop(self, group: str) -> None:
        self.groups.pop(group, None)

    def reject(self, group: str, why: str) -> None:
        self.drop(group)
        self._picture.set_aside("groups", group, why)

    def keep_only(self, groups: Collection[str]) -> None:
        self.groups = {name: each for name, each in self.groups.items() if name in groups}

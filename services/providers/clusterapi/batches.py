"""Deleting several Machines of one group, with one write of its count.

A count takes seconds to pass through the controllers, however far it falls. Each Machine is marked
and deleted as if it were alone. The count then falls by as many as Tidemark's finalizer holds, and
the same update names them, so that any process can tell later which ones it fell for.
"""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import msgspec

from services.common.errors import Unavailable
from services.kube.client import Conflict, Denied, NotFound
from services.providers.clusterapi.deletion import MachineDeletion
from services.providers.clusterapi.group_objects import GroupObjects, read_objects
from services.providers.clusterapi.marks import MARK, MOST_TRIES, parse_group_mark
from services.providers.protocol import Deletion, Refused

T = TypeVar("T")

LARGEST_BATCH = 50


class DeletionBatch:
    """Deletions that share one write, whose `after` is the count if every Machine goes."""

    def __init__(self, deletions: Sequence[MachineDeletion]) -> None:
        self._deletions, self._any = deletions, deletions[0]

    async def run(self, read: GroupObjects) -> list[Deletion | Refused]:
        begun = (each.begin(read) for each in self._deletions)
        errors = await asyncio.gather(*begun, return_exceptions=True)
        for error in errors:
            if error and not isinstance(error, Denied):
                raise error
        return [
            Refused(str(error)) if error and outcome is Deletion.SPARED else outcome
            for error, outcome in zip(errors, await self.finish(), strict=True)
        ]

    async def finish(self) -> list[Deletion]:
        for _ in range(MOST_TRIES):
            with suppress(Conflict, NotFound):
                return await self._finish()
        raise Unavailable(f"{self._any.group} or its Machines keep changing")

    async def _finish(self) -> list[Deletion]:
        # After this no Machine can still be deleted by a late write, so the batch is known.
        spared = await _all(each.spare_unless_going() for each in self._deletions)
        going = [each for each, stays in zip(self._deletions, spared, strict=True) if not stays]
        held, lowered = await self._held(going), False
        if held:
            first = held[0]
            write = msgspec.structs.replace(first.write, after=first.write.before - len(held))
            lowered = await replace(first, write=write, batch=tuple(held)).lower()
            # A frozen leader's write may have landed first, and it is the one that counts.
            held = await self._recorded() or held
        await _all(each.release() for each in going)
        outcomes = {each.name: Deletion.REPLACED for each in going}
        outcomes |= {each.name: Deletion.LOWERED for each in held if lowered}
        return [outcomes.get(each.name, Deletion.SPARED) for each in self._deletions]

    async def _held(self, going: Sequence[MachineDeletion]) -> list[MachineDeletion]:
        """The Machines that the count falls for: those that its write named, if it was sent."""
        objects = await read_objects(self._any.api, self._any.group)
        if objects is None:
            return []
        return self._named_in(objects) or [each for each in going if each.is_held(objects)]

    async def _recorded(self) -> list[MachineDeletion]:
        objects = await read_objects(self._any.api, self._any.group)
        return self._named_in(objects) if objects else []

    def _named_in(self, objects: GroupObjects) -> list[MachineDeletion]:
        mark = parse_group_mark(objects.owner.metadata.annotations.get(MARK, ""))
        names = mark.machines if mark.write == self._any.write.id else ()
        return [each for each in self._deletions if each.name in names]


async def _all(steps: Iterable[Awaitable[T]]) -> list[T]:
    """Run them side by side. An error is raised only once none is left in flight."""
    results = []
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results

"""Keeps the log's CapacityBuffers in step with the objects that they refer to.

A buffer may refer to a workload of any kind, so those few objects are polled, and not watched.
"""

import asyncio
from collections.abc import Collection
from typing import NoReturn

from events.capacity import CapacityBuffer
from services.common.errors import Unavailable
from services.common.retries import WarnOnce
from services.common.tasks import Alarm
from services.kube.capacity import WireBuffer
from services.kube.client import Kube
from services.kube.workloads.rest_mapper import RestMapper
from services.runtime.leading import LeaderSession
from services.watcher.buffer_sizes import BufferSizer, is_active, oldest_first
from services.watcher.sinks import SourceSink

PAUSE_S = 0.1
"""After each buffer. It bounds the rate of requests."""


class BufferTracker:
    """The sink for the watch on CapacityBuffers. `run` puts them into the table."""

    def __init__(self, session: LeaderSession, kube: Kube, facts: SourceSink) -> None:
        self._session, self._kube, self._facts = session, kube, facts
        self._buffers: dict[str, WireBuffer] = {}
        self._changed = Alarm()

    def put(self, item: WireBuffer) -> None:
        key = item.metadata.key
        if not is_active(item):
            return self.drop(key)
        self._buffers[key] = item
        return self._changed.ring()

    def drop(self, key: str) -> None:
        self._buffers.pop(key, None)
        self._facts.drop(key)

    def reject(self, key: str, why: str) -> None:
        self._buffers.pop(key, None)
        self._facts.reject(key, why)

    def keep_only(self, keys: Collection[str]) -> None:
        self._buffers = {key: each for key, each in self._buffers.items() if key in keys}
        self._facts.keep_only(keys)

    async def run(self) -> NoReturn:
        mapper, failures = RestMapper(self._kube), WarnOnce("cannot size a CapacityBuffer")
        while True:
            await self._changed.wait(self._session.pace.confirm_s)
            sizer = BufferSizer(self._kube, mapper, self._session.state)
            for wire in oldest_first(self._buffers.values()):
                try:
                    self._note(await sizer.size(wire))
                except Unavailable as error:
                    failures.warn(error)  # The buffer keeps its last size.
                await asyncio.sleep(PAUSE_S)

    def _note(self, buffer: CapacityBuffer) -> None:
        if buffer.name in self._buffers:
            self._facts.keep(buffer)

"""Tasks that come and go. One that fails ends them all, with its own error."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, NoReturn

from services.runtime.alarm import Alarm
from services.runtime.tasks import stop

Work = Coroutine[Any, Any, object]


class TaskSet:
    def __init__(self) -> None:
        self._tasks: dict[asyncio.Task[object], None] = {}
        self._named: dict[Hashable, asyncio.Task[object]] = {}
        self._failure: BaseException | None = None
        self._failed = Alarm()
        self._is_over = False

    async def run(self) -> NoReturn:
        try:
            while self._failure is None:
                await self._failed.wait()
            raise self._failure
        finally:
            self._is_over = True
            await stop(*self._tasks)

    def start(self, work: Work) -> asyncio.Task[object]:
        task = asyncio.create_task(work)
        self._tasks[task] = None
        task.add_done_callback(self._reap)
        if self._is_over:
            task.cancel()
        return task

    def start_once(self, name: Hashable, work: Callable[[], Work]) -> None:
        """Unless the last of that name still runs."""
        if name not in self._named or self._named[name].done():
            task = self._named[name] = self.start(work())
            task.add_done_callback(lambda _: self._forget(name, task))

    def _forget(self, name: Hashable, task: asyncio.Task[object]) -> None:
        if self._named.get(name) is task:
            del self._named[name]

    def _reap(self, task: asyncio.Task[object]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            self._failure = self._failure or error
            self._failed.ring()

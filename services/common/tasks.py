"""Running coroutines side by side, such that none outlives the others."""

import asyncio
import signal
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, NoReturn


async def race(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Run until the first ends, stop the rest, and raise its error as it is."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(*tasks)
    for task in tasks:
        if task in done:
            task.result()


async def stop(*tasks: asyncio.Task[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def stop_signal() -> asyncio.Event:
    """An event that SIGTERM or SIGINT sets."""
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


class Alarm:
    """Wakes a waiting task. A ring while nobody waits is kept, so that no wake-up is lost."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def wait(self, timeout_s: float | None = None) -> None:
        if timeout_s is None or self._rung.is_set():
            await self._rung.wait()
        else:
            timer = asyncio.get_running_loop().call_later(timeout_s, self._rung.set)
            try:
                await self._rung.wait()
            finally:
                timer.cancel()
        self._rung.clear()


Work = Coroutine[Any, Any, object]


class TaskSet:
    """Tasks that are started over time. `run` raises the first failure, and stops them all."""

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
        """Start the work, unless a task of that name is still running."""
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

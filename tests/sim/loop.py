"""An event loop on a virtual clock: it never sleeps, and runs callbacks in one repeatable order.

Every callback belongs to the process whose context it was scheduled in, so that a process can
be frozen whole, timers and all, as SIGSTOP freezes it.
"""

import asyncio
import contextvars
import itertools
from collections import deque
from heapq import heappop, heappush

OWNER = contextvars.ContextVar("owner", default=None)

MOST_STEPS_IN_AN_INSTANT = 200_000


class Livelock(Exception):
    pass


class Handle:
    __slots__ = ("args", "callback", "context", "due")

    def __init__(self, callback, args, context):
        self.callback = callback
        self.args = args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = self.args = None

    def cancelled(self):
        return self.callback is None

    def when(self):
        return self.due


class NumberedTask(asyncio.Task):
    """asyncio keeps tasks in sets, whose order would otherwise follow memory addresses."""

    def __init__(self, coro, number, **options):
        self.number = number
        super().__init__(coro, **options)

    def __hash__(self):
        return self.number


class Debounced:
    """Runs `action` in the world, once for all the calls of the `delay_s` before."""

    def __init__(self, loop, delay_s, action):
        self._loop, self._delay_s, self._action = loop, delay_s, action
        self._waiting = False

    def __call__(self, _cause=None):
        if not self._waiting:
            self._waiting = True
            self._loop.after(self._delay_s, self._run)

    def _run(self):
        self._waiting = False
        self._action()


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.tasks = {}
        """Each unfinished task's owner, oldest first."""
        self.thread_s = 0
        """How long work in a thread takes, while the rest of its process goes on."""
        self._ready = deque()
        self._timers = []
        self._numbers = itertools.count()
        self._parked = {}
        self._failure = None
        self._outside = contextvars.Context()

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        handle = Handle(callback, args, context)
        self._ready.append(handle)
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = Handle(callback, args, context)
        handle.due = when
        heappush(self._timers, (when, next(self._numbers), handle))
        return handle

    def after(self, delay, callback, *args):
        """Schedule something that happens in the world, whatever becomes of the caller."""
        return self.call_at(self.now + delay, callback, *args, context=self._outside)

    def run_in_executor(self, _executor, work, *args):
        future, result = self.create_future(), work(*args)

        def finish():
            if not future.cancelled():
                future.set_result(result)

        if self.thread_s:
            self.call_later(self.thread_s, finish)
        else:
            finish()
        return future

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None, **_options):
        task = NumberedTask(coro, next(self._numbers), loop=self, name=name, context=context)
        self.tasks[task] = OWNER.get() if context is None else context.get(OWNER)
        task.add_done_callback(self.tasks.pop, context=self._outside)
        return task

    def spawn(self, coro, owner=None):
        """Start a task whose exception, if it raises one, ends the run."""
        context = contextvars.Context()
        context.run(OWNER.set, owner)
        task = self.create_task(coro, context=context)
        task.add_done_callback(self._examine, context=self._outside)
        return task

    def freeze(self, owner):
        self._parked.setdefault(owner, [])

    def thaw(self, owner):
        self._ready.extend(self._parked.pop(owner, ()))

    def fail(self, error):
        """End the run after this callback. Raising instead would let the caller catch it."""
        self._failure = self._failure or error

    def run_until(self, end):
        outer = asyncio._get_running_loop()
        asyncio._set_running_loop(self)
        try:
            self._run_ready()
            while self._timers and self._timers[0][0] <= end:
                when, _, handle = heappop(self._timers)
                if handle.callback is not None:
                    # Real time moves on between timers, and code that waits for a deadline
                    # counts on it.
                    self.now = max(when, self.now + 1e-6)
                    self._ready.append(handle)
                    self._run_ready()
            self.now = max(self.now, end)
        finally:
            asyncio._set_running_loop(outer)

    def close(self):
        """Unwind every task now, so that none is left for the garbage collector to finish."""
        for owner in list(self._parked):
            self.thaw(owner)
        self._timers.clear()
        self.fail = lambda error: None
        self._failure = None
        for _ in range(10):
            for task in list(self.tasks):
                task.cancel()
            self.run_until(-1)

    def _run_ready(self):
        ready, parked = self._ready, self._parked
        for _ in range(MOST_STEPS_IN_AN_INSTANT):
            if self._failure:
                raise self._failure
            if not ready:
                return
            handle = ready.popleft()
            if parked and (owner := handle.context.get(OWNER)) in parked:
                parked[owner].append(handle)
            elif handle.callback is not None:
                handle.context.run(handle.callback, *handle.args)
        raise Livelock(f"time stands still while {handle.callback} keeps running")

    def _examine(self, task):
        if not task.cancelled() and task.exception():
            self.fail(task.exception())

    def call_exception_handler(self, context):
        """asyncio reports here when an object is collected, which is at no repeatable moment."""

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def is_closed(self):
        return False

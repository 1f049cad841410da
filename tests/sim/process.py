"""A Tidemark process, and the boundary at which it meets the world and its bad luck."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


@dataclass
class Link:
    """The way to one outside system, as every process finds it."""

    name: str
    error: Callable[[str], Exception]
    down: bool = False
    slow_s: float = 0
    """The longest that an answer takes to come back, by when it is stale."""
    loss: float = 0
    """The share of writes that land while their answer is lost."""


@dataclass
class Call:
    process: "Process"
    write: str
    """What it writes, such as "PATCH nodes". Empty for a read."""
    sent_at: float
    delay_s: float = 0
    answer_lost: bool = False
    in_outage: bool = False
    """Whether its sender had given SQL up for lost."""


@dataclass(eq=False)
class Trap:
    """Something that happens just before or after the next write of some kind."""

    when: Literal["before", "after"]
    write: str
    effect: Callable[[Call], None]
    skip: int = 0


class Traps(list):
    def spring(self, when, call):
        for trap in [trap for trap in self if trap.when == when and trap.write in call.write]:
            trap.skip -= 1
            if trap.skip < 0:
                self.remove(trap)
                trap.effect(call)


class Process:
    def __init__(self, name, services, loop, traps, seed):
        self.name = name
        self.services = services
        self.loop = loop
        self.rng = random.Random(seed)
        self.alive = True
        self.frozen_until = 0.0
        self.main = None
        self.follower = None
        self._traps = traps
        self._luck = random.Random(seed + 1)
        self._stalls = []

    def __repr__(self):
        return self.name

    def kill(self):
        """SIGKILL. Its tasks unwind, but nothing that they do reaches the world."""
        self.alive = False
        self.loop.thaw(self)
        for task, owner in list(self.loop.tasks.items()):
            if owner is self:
                task.cancel()

    def terminate(self):
        """SIGTERM."""
        self.main.cancel()

    def freeze(self, seconds):
        if self.alive and not self.frozen:
            self.frozen_until = self.loop.now + seconds
            self._stall(seconds)
            self.loop.freeze(self)
            self.loop.after(seconds, self.loop.thaw, self)

    @property
    def frozen(self):
        return self.loop.now < self.frozen_until

    def ran_since(self, moment, until):
        """For how long it was neither frozen nor kept waiting by a slow answer."""
        ran_s, reached = 0.0, moment
        for began, ended in self._stalls:
            if ended > reached:
                ran_s += max(0.0, min(began, until) - reached)
                reached = ended
        return ran_s + max(0.0, until - reached)

    async def call(self, link, action, write=""):
        """Have the world run `action(call)`. Once sent it lands, whatever becomes of the sender."""
        call = Call(self, write, self.loop.now)
        call.in_outage = bool(self.follower and self.follower.growing_only)
        if write and self.alive and self._traps:
            self._traps.spring("before", call)
            if self.frozen:
                await asyncio.sleep(0)
        self.require_life()
        answer = self.loop.create_future()
        self._stall(call.delay_s)
        latency_s = call.delay_s + 0.001 + self._luck.random() * 0.01
        self.loop.after(latency_s, self._arrive, link, action, call, answer)
        return await answer

    def require_life(self):
        if not self.alive:
            raise asyncio.CancelledError

    def _arrive(self, link, action, call, answer):
        result = error = None
        try:
            if link.down:
                raise link.error(f"{link.name} cannot be reached")
            result = action(call)
        except Exception as raised:
            error = raised
        if call.write and not link.down:
            self._traps.spring("after", call)
            if call.answer_lost or (link.loss and self._luck.random() < link.loss):
                error = link.error(f"the connection to {link.name} broke")
        if link.slow_s:
            delay_s = self._luck.uniform(0, link.slow_s)
            self._stall(delay_s)
            self.loop.after(delay_s, _answer, answer, result, error)
        else:
            _answer(answer, result, error)

    def _stall(self, seconds):
        if seconds:
            self._stalls.append((self.loop.now, self.loop.now + seconds))


def _answer(answer, result, error):
    if answer.done():
        return
    if error is None:
        answer.set_result(result)
    else:
        answer.set_exception(error)

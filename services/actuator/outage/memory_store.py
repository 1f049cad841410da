"""Keeps the `Memory` in its ConfigMap, and holds the log against it when a term begins."""

import asyncio
from typing import NoReturn

import msgspec
import structlog
from msgspec.structs import replace

from events.base import GroupFact
from events.entries import Entry, encode
from events.orders import Order, OutageEnded
from events.policies import PoliciesChanged
from events.rolls import RollEnded, RollPaused, RollResumed, RollStarted
from events.settings import SettingsChanged
from events.verdicts import GroupPriced, LikenessLearned
from services.actuator.outage.memory import Memory
from services.errors import Unavailable
from services.kube.client import Conflict, Denied, Kube, NotFound
from services.kube.objects import CONFIG_MAPS, WireConfigMap
from services.runtime.alarm import Alarm
from services.runtime.leading import Term
from services.runtime.warn_once import WarnOnce
from store.heads import Mark

NAME = "tidemark-memory"
KEY = "memory.json"
MOST_BYTES = 512 * 1024
LAGS_TO_SETTLE = 2
RETRY_S = 10

_STOPS_AND_STARTS = RollPaused | RollEnded | RollResumed | RollStarted
_URGENT = Order | SettingsChanged | PoliciesChanged | _STOPS_AND_STARTS

logger = structlog.get_logger()


def memory_key(namespace: str, lease: str | None) -> str:
    """Two Tidemarks in one cluster have a Lease each, and so a memory each."""
    name = (lease or "").rpartition("/")[2]
    return f"{namespace}/{NAME}" + ("" if name in ("", "cluster-autoscaler") else f"-{name}")


class MemoryStore:
    """For as long as the Kubernetes Lease is held, in which time nobody else writes the memory."""

    def __init__(self, kube: Kube, key: str) -> None:
        self._kube = kube
        self._key = key
        self._memory: Memory | None = None
        self._version: str | None = None
        self._turn = asyncio.Lock()
        self._failures = WarnOnce(
            f"the ConfigMap {key} cannot be used, so pauses and settings may not outlast the "
            "database. The actuator needs to get, create and patch it."
        )

    async def recall(self) -> Memory:
        async with self._turn:
            self._memory = self._memory or await self._read()
            return self._memory

    async def remember(self, memory: Memory) -> bool:
        """Whether it was written. If not, this process still knows it, and scaling goes on."""
        self._memory = memory
        try:
            async with self._turn:
                await self._write(memory)
        except Unavailable as error:
            self._failures.warn(error)
            return False
        self._failures.forget()
        return True

    async def note_growth(self, group: str, count: int) -> None:
        memory = await self.recall()
        assert memory.outage
        grown = memory.outage.grown | {group: max(count, memory.outage.grown.get(group, 0))}
        await self.remember(replace(memory, outage=OutageEnded(memory.outage.since, grown)))

    async def outwait_growth(self, lag_s: float) -> None:
        """A stale reading from before an outage's last write could lead to a lower count."""
        if (outage := (await self.recall()).outage) and outage.grown:
            await asyncio.sleep(LAGS_TO_SETTLE * lag_s)

    async def recover(self, term: Term, lag_s: float) -> None:
        """Before any write to the world, tell the log what it missed."""
        await self.outwait_growth(lag_s)
        memory = await self.recall()
        if not await term.follower.log.holds(Mark(memory.position, memory.token), memory.at):
            logger.warning("the database was restored or emptied", lost=memory.position)
            await term.append(*memory.repairs(term.state))
        if memory.outage:
            await term.append(memory.outage)
        self._memory = replace(memory.updated(term.state), outage=None)

    async def keep(self, term: Term) -> NoReturn:
        """Orders, settings and stopped rolls are written at once, and the rest now and then."""
        changed, urgent = Alarm(), Alarm()

        def notice(entry: Entry | None) -> None:
            if entry and isinstance(entry.event, _URGENT):
                urgent.ring()
                changed.ring()
            elif entry and isinstance(entry.event, GroupFact | LikenessLearned | GroupPriced):
                changed.ring()

        with term.follower.listening(notice):
            while True:
                if await self.remember((await self.recall()).updated(term.state)):
                    await urgent.wait(term.pace.renew_s)
                    await changed.wait()
                else:
                    await urgent.wait(RETRY_S)

    async def _read(self) -> Memory:
        try:
            if found := await self._find():
                return msgspec.json.decode(found.data.get(KEY, "{}"), type=Memory)
        except (Denied, msgspec.DecodeError) as error:
            self._failures.warn(error)
        return Memory()

    async def _find(self) -> WireConfigMap | None:
        found = await self._kube.find(CONFIG_MAPS.path(self._key), WireConfigMap)
        self._version = found.metadata.resource_version if found else None
        return found

    async def _write(self, memory: Memory) -> None:
        if len(text := encode(memory)) > MOST_BYTES:
            text = encode(replace(memory, likenesses={}))
        try:
            await self._send({KEY: text.decode()})
        except (Conflict, NotFound):  # An answer was lost, or someone has edited it.
            await self._find()
            await self._send({KEY: text.decode()})

    async def _send(self, data: dict[str, str]) -> None:
        namespace, _, name = self._key.partition("/")
        if self._version is None:
            body = {"metadata": {"name": name}, "data": data}
            written = await self._kube.create(CONFIG_MAPS.path(f"{namespace}/"), body)
        else:
            path = CONFIG_MAPS.path(self._key)
            written = await self._kube.patch(path, {"data": data}, version=self._version)
        self._version = written.resource_version

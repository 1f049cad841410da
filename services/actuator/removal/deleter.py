"""Deletes one group's drained machines. Those that are ready together share one write."""

import asyncio
from collections import Counter
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import structlog

from events.cluster import PodPhase
from events.groups import Machine
from events.intents import FLOOR, NOBODY
from events.ledger import Stage, Write
from events.outcomes import DeletionQueued, DeletionSent
from events.pod_roles import must_move
from services.actuator.pauses import is_paused
from services.actuator.removal.checks import GiveUp, RemovalChecks, still_permit_after
from services.actuator.removal.verifier import Verifier
from services.actuator.sizing.resizer import GroupResizer
from services.cluster.ownership import needs_drain
from services.common.errors import Unavailable
from services.common.tasks import race, stop
from services.providers.protocol import (
    DeletesInBatches,
    Deletion,
    Provider,
    Queued,
    Reading,
    Refused,
)
from services.runtime.leading import LeaderSession

T = TypeVar("T")

GATHER_S = 1
"""How long a drained machine waits for others of its group that have no pod left."""
GATHER_POLL_S = 0.05

logger = structlog.get_logger()


class Drained(NamedTuple):
    """A removal that waits for its machine to be deleted."""

    checks: RemovalChecks
    verifier: Verifier


class Deleter:
    """Whichever removal gets the group's turn deletes the other waiting machines with its own.

    A removal that fails a check is left out of the batch, and meets that failure in its own turn.
    """

    def __init__(
        self, session: LeaderSession, provider: Provider, resizer: GroupResizer, group: str
    ) -> None:
        self._session, self._provider = session, provider
        self._resizer, self._group = resizer, group
        self._waiting: dict[str, Drained] = {}

    async def delete(self, own: Drained) -> None:
        name = own.checks.request.id
        self._waiting[name] = own
        try:
            await self._gather()
            async with self._resizer.turn:
                if _is_drained(own):
                    await self._take_turn(own)
        finally:
            del self._waiting[name]

    async def learn_outcome(self) -> None:
        async with self._resizer.turn:
            await self._resizer.reconcile()

    async def _gather(self) -> None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + (GATHER_S if isinstance(self._provider, DeletesInBatches) else 0)
        while clock() < deadline and self._expects_others():
            await asyncio.sleep(GATHER_POLL_S)

    def _expects_others(self) -> bool:
        state = self._session.state
        intent = state.intents.get(self._group)
        return any(
            Stage.TAINTED <= each.stage <= Stage.DRAINED
            and name not in self._waiting
            and not needs_drain(state, each.request.node)
            for name, each in (intent.removals.items() if intent else ())
        )

    async def _take_turn(self, own: Drained) -> None:
        own.checks.log_permits()
        reading = await self._resizer.reconcile()
        others = self._companions(own, reading) if reading else []
        # The log may still show pods that have left. The fresh read that follows judges these.
        judged = self._pods_on([each.checks.request.node for each in (own, *others)])
        machine, *passed = await _side_by_side(
            _last_checks(own, reading), *(_unless_in_doubt(each, reading) for each in others)
        )
        assert reading is not None and machine is not None
        batch = [(own, machine), *((o, m) for o, m in zip(others, passed, strict=True) if m)]
        before = reading.group.count
        is_paid = own.checks.request.payer != NOBODY and before > reading.group.min_size
        lowers = is_paid or (reading.deletion_lowers and before > 0)
        ids = tuple(each.checks.request.id for each, _ in batch)
        sent = [
            DeletionSent(self._group, name, before, before - lowers * place, ids if ids[1:] else ())
            for place, name in enumerate(ids, 1)
        ]
        for each, _ in batch:
            each.checks.log_permits()
            each.verifier.expect(reading.machines)
        # If this raises, the write is settled as after a crash, and the machines are spared.
        checks = [each.checks for each, _ in batch]
        await still_permit_after(self._session.append(*sent), checks)
        machines = {each.checks.request.id: machine for each, machine in batch}
        await self._send(reading, machines, judged)

    def _companions(self, own: Drained, reading: Reading) -> list[Drained]:
        """The others that can lower the count with `own`, within the minimum and their payers."""
        provider, intent = self._provider, self._session.state.intents[self._group]
        if own.checks.request.payer == NOBODY or not isinstance(provider, DeletesInBatches):
            return []
        most = min(provider.largest_batch(reading), reading.group.count - reading.group.min_size)
        left = Counter({FLOOR: intent.floor, **{k: c.size for k, c in intent.claims.items()}})
        batch = []
        for each in (own, *(other for other in self._waiting.values() if other is not own)):
            payer = each.checks.request.payer
            payer = payer if payer in left or payer == NOBODY else FLOOR
            if each is own or (_is_drained(each) and left[payer] > 0):
                left[payer] -= 1
                batch.append(each)
        return batch[1 : max(most, 1)]

    async def _send(self, reading: Reading, machines: dict[str, Machine], judged: set[str]) -> None:
        write = self._session.state.intents[self._group].unsettled
        assert write is not None
        answers: dict[str, Deletion | Refused] = {}

        async def ask() -> None:
            found = await self._ask(reading, list(machines.values()), write)
            answers.update(zip(machines, found, strict=True))

        def is_overtaken() -> bool:
            return self._is_paused() or not self._pods_on(nodes) <= judged

        removals = self._session.state.intents[self._group].removals
        nodes = [removals[name].request.node for name in machines]
        # A deletion that is cancelled while it waits is settled as after a crash.
        await race(ask(), self._session.until(is_overtaken))
        if answers:
            await self._resizer.record_deletions(answers)
        for name, answer in answers.items():
            if isinstance(answer, Deletion):
                logger.info("deleted", machine=machines[name].name, outcome=answer.value)

    async def _ask(
        self, reading: Reading, machines: Sequence[Machine], write: Write
    ) -> Sequence[Deletion | Refused]:
        try:
            if len(machines) == 1:
                return [await self._provider.delete(reading, machines[0], write)]
            assert isinstance(self._provider, DeletesInBatches)
            return await self._provider.delete_batch(reading, machines, write)
        except Refused as refusal:
            return [refusal] * len(machines)
        except Queued as queued:
            await self._session.append(DeletionQueued(self._group, write.id, queued.operation))
            raise

    def _pods_on(self, nodes: Sequence[str]) -> set[str]:
        state = self._session.state
        pods = (pod for node in nodes if node for pod in state.pods_on[node].values())
        bound = (pod for pod in pods if pod.phase is PodPhase.BOUND)
        return {pod.name for pod in bound if must_move(state.shape_of(pod))}

    def _is_paused(self) -> bool:
        return is_paused(self._session, self._session.state.groups.get(self._group))


def _is_drained(waiting: Drained) -> bool:
    removal = waiting.checks.removal
    return removal is not None and removal.stage is Stage.DRAINED


async def _last_checks(waiting: Drained, reading: Reading | None) -> Machine | None:
    machine = await waiting.checks.provider_permits(reading)
    await waiting.checks.is_empty(machine)
    waiting.checks.log_permits()
    return machine


async def _unless_in_doubt(waiting: Drained, reading: Reading | None) -> Machine | None:
    with suppress(GiveUp, Unavailable):
        return await _last_checks(waiting, reading)
    return None


async def _side_by_side(*coroutines: Coroutine[Any, Any, T]) -> list[T]:
    """The first error stops the rest, and is raised as it is."""
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await stop(*tasks)

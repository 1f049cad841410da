"""Removing a machine. Each step is recorded, can be repeated, and starts from the log alone."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

import structlog

from events import outcomes
from events.base import kind_of
from events.cluster import DELAY_DELETION
from events.groups import Machine
from events.intents import NOBODY
from events.ledger import Removal, Stage
from events.outcomes import AbortReason, DrainTimedOut, Overtaken
from events.pod_roles import must_move
from services.actuator.pauses import is_paused
from services.actuator.removal import marks
from services.actuator.removal.checks import GiveUp, NotYet, RemovalChecks, to_evict
from services.actuator.removal.pods import (
    STUCK_AFTER,
    DrainOrder,
    NodePod,
    evict,
    is_daemon_to_evict,
)
from services.actuator.removal.verifier import Verifier
from services.actuator.sizing.resizer import GroupResizer
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm, race
from services.disruption.rules import Method
from services.kube.objects import Meta
from services.providers.protocol import Reading, Refused
from store.errors import Conflict

PATIENCE_S = 60
"""How long a step is retried when it cannot be taken yet, or when its requests fail."""
LONGEST_DRAIN_PAUSE_S = 10

logger = structlog.get_logger()


class Remover:
    """Takes one removal from its logged stage to its end."""

    def __init__(
        self, checks: RemovalChecks, resizer: GroupResizer, on_evicted: Callable[[Meta], None]
    ) -> None:
        self._on_evicted = on_evicted
        self.changed = Alarm()
        self._checks = checks
        self._resizer = resizer
        self._session, self._kube, self._request = checks.session, checks.kube, checks.request
        self._key = (checks.request.group, checks.request.id)
        self._verifier = Verifier(checks, self.changed)
        self._stuck_since: float | None = None

    async def run(self) -> None:
        clock, backoff = asyncio.get_running_loop().time, Backoff(self._session.rng, longest_s=5)
        while removal := self._checks.removal:
            try:
                await self._take_next_step(removal)
                self._stuck_since = None
                backoff.reset()
            except (NotYet, Unavailable, Refused, Conflict) as error:
                self._stuck_since = self._stuck_since or clock()
                if isinstance(error, Refused) or clock() - self._stuck_since > PATIENCE_S:
                    failure = Overtaken(str(error)[:300])
                    await self._abort(error.reason if isinstance(error, NotYet) else failure)
                await backoff.wait()
            except GiveUp as given_up:
                await self._abort(given_up.reason)

    async def _take_next_step(self, removal: Removal) -> None:
        """A whole removal, for every method. Each step ends by logging the next stage.

        Up to the deletion, any step may give up. The `Sweeper` then takes the node's marks off.
        """
        match removal.stage:
            case Stage.REQUESTED:
                # 1. Ask the rules and the provider, before anything is marked.
                await self._confirm()
            case Stage.CONFIRMED:
                # 2. Ask both again, and taint and cordon the node.
                await self._taint()
            case Stage.TAINTED:
                # 3. Let bindings in flight land, read the pods, and see that all can move.
                await self._begin_drain(removal)
            case Stage.DRAINING:
                # 4. Evict them, within their PodDisruptionBudgets and grace periods.
                await self._drain(removal)
            case Stage.DRAINED:
                # 5. Read everything once more, then delete the machine and lower the count.
                await self._delete(removal)
            case Stage.DELETING:
                # 6. The deletion's answer was lost, so ask the provider what came of it.
                await self._learn_outcome()
            case Stage.DELETED:
                # 7. Wait until this machine has gone, and report any other that went with it.
                await self._verify(removal)

    async def _confirm(self) -> None:
        self._checks.log_permits()
        await self._checks.provider_permits(await self._checks.provider.read(self._request.group))
        await self._session.append(outcomes.RemovalConfirmed(*self._key))

    async def _taint(self) -> None:
        if self._request.node:
            node = await self._checks.node(marked=False)
            # The confirmation may be from before a crash, and a veto comes before any mark.
            await self._checks.all_permit()
            cordon = self._session.state.settings.cordon_node_before_terminating
            await marks.mark(self._kube, node, self._request.id, self._session.now(), cordon=cordon)
        await self._session.append(outcomes.NodeTainted(*self._key))

    async def _begin_drain(self, removal: Removal) -> None:
        pods = []
        if self._request.node:
            await self._let_bindings_land(removal)
            self._checks.log_permits()
            pods = await self._checks.pods()
            self._checks.may_move(pods, self._checks.method)
        names = tuple(each.meta.key for each in to_evict(self._session.state, pods))
        await self._session.append(outcomes.DrainStarted(*self._key, names))

    async def _let_bindings_land(self, removal: Removal) -> None:
        delay = self._session.state.settings.node_delete_delay_after_taint
        clock = asyncio.get_running_loop().time
        left = min(delay, removal.since + delay - self._session.now())
        deadline = clock() + left.total_seconds()
        while clock() < deadline:
            self._checks.log_permits()
            await self.changed.wait(deadline - clock())

    async def _drain(self, removal: Removal) -> None:
        if self._request.node:
            pause = Backoff(self._session.rng, longest_s=LONGEST_DRAIN_PAUSE_S)
            was_empty = True
            while movers := [each for each in await self._checks.pods() if must_move(each.shape)]:
                was_empty = False
                self._checks.log_permits()
                movers = DrainOrder(self._session.state.settings).first(movers)
                self._check_deadline(removal, movers)
                await self._evict(to_evict(self._session.state, movers))
                self._stuck_since = None
                await pause.wait()
            await self._evict_daemons(was_empty)
        await self._session.append(outcomes.NodeDrained(*self._key))

    def _check_deadline(self, removal: Removal, movers: list[NodePod]) -> None:
        settings, spent = self._session.state.settings, self._session.now() - removal.since
        limit, late = settings.max_pod_eviction_time, to_evict(self._session.state, movers)
        order = DrainOrder(settings)
        if not late:
            limit += timedelta(seconds=max(map(order.grace_s, movers))) + STUCK_AFTER
        spare_s = (settings.max_pod_eviction_time + STUCK_AFTER).total_seconds()
        limit += timedelta(seconds=order.seconds_before(movers[0], spare_s))
        if settings.max_pod_eviction_time and spent > limit:
            raise GiveUp(DrainTimedOut((late or movers)[0].meta.key))

    async def _evict(self, pods: list[NodePod]) -> None:
        if not pods:
            return
        # This drain may itself have used up a PodDisruptionBudget, so it waits as a roll's does.
        self._checks.may_move(pods, Method.ROLL)
        await self._checks.all_permit()
        order = DrainOrder(self._session.state.settings)
        for pod in pods:
            self._checks.log_permits()
            if await evict(self._kube, pod, order.grace_s(pod)):
                self._on_evicted(pod.meta)

    async def _evict_daemons(self, was_empty: bool) -> None:
        """Evict DaemonSet pods last, since other pods need them, and do not wait for them."""
        settings, pods = self._session.state.settings, await self._checks.pods()
        daemons = [each for each in pods if is_daemon_to_evict(each.shape, settings, was_empty)]
        await self._evict([each for each in daemons if not each.is_leaving])

    async def _wait_while_delayed(self, removal: Removal) -> None:
        """An agent may ask for time to finish with a node, for example to ship its logs."""
        timeout = self._session.state.settings.node_deletion_delay_timeout
        pause = Backoff(self._session.rng, longest_s=5)
        while self._request.node and Clock(self._session.now()).within(timeout, removal.since):
            self._checks.log_permits()
            node = await self._checks.node(marked=True)
            if not any(key.startswith(DELAY_DELETION) for key in node.metadata.annotations):
                return
            self._stuck_since = None
            await pause.wait()

    async def _delete(self, removal: Removal) -> None:
        await self._wait_while_delayed(removal)
        async with self._resizer.turn:
            self._checks.log_permits()
            reading = await self._resizer.reconcile()
            machine = await self._checks.provider_permits(reading)
            assert reading is not None
            await self._checks.is_empty(machine)
            self._checks.log_permits()
            self._verifier.expect(reading.machines)
            before = reading.group.count
            lowers = self._request.payer != NOBODY and before > reading.group.min_size
            sent = outcomes.DeletionSent(*self._key, before, before - lowers)
            # If this raises, the write is settled as after a crash, and the machine is spared.
            await self._checks.still_permit_after(self._session.append(sent))
            await self._send_deletion(reading, machine)

    async def _send_deletion(self, reading: Reading, machine: Machine) -> None:
        write = self._session.state.intents[self._request.group].unsettled
        assert write is not None
        answers = []

        async def ask() -> None:
            answers.append(await self._checks.provider.delete(reading, machine, write))

        try:
            # A pause cancels a deletion that is still waiting. It is then settled as after a crash.
            await race(ask(), self._session.until(self._is_paused))
        except Refused as refusal:
            reason = Overtaken(str(refusal)[:300])
            await self._session.append(outcomes.RemovalAborted(*self._key, reason))
        for deletion in answers:
            await self._resizer.record_deletion(write, deletion)
            logger.info("deleted", machine=machine.name, outcome=deletion.value)

    def _is_paused(self) -> bool:
        return is_paused(self._session, self._session.state.groups.get(self._request.group))

    async def _learn_outcome(self) -> None:
        async with self._resizer.turn:
            await self._resizer.reconcile()

    async def _verify(self, removal: Removal) -> None:
        await self._session.append(await self._verifier.verify(removal))

    async def _abort(self, reason: AbortReason) -> None:
        """Log the abort before any mark comes off, or a drain could go on without its taint."""
        removal = self._checks.removal
        if removal and removal.stage < Stage.DELETING:
            logger.info("removal aborted", machine=self._request.machine, why=kind_of(reason))
            with suppress(Conflict):
                await self._session.append(outcomes.RemovalAborted(*self._key, reason))

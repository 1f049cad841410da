"""Removing a machine. Each step is recorded, can be repeated, and starts from the log alone."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog
from msgspec.structs import replace

from events import outcomes
from events.base import kind_of
from events.cluster import DELAY_DELETION
from events.ledger import Removal, Stage
from events.outcomes import AbortReason, Overtaken, PodArrived
from services.actuator.removal import marks
from services.actuator.removal.checks import GiveUp, NotYet, RemovalChecks, to_evict
from services.actuator.removal.deleter import Deleter, Drained
from services.actuator.removal.denials import denial_of, is_final
from services.actuator.removal.drainer import Drainer
from services.actuator.removal.verifier import Verifier
from services.common.clock import Clock
from services.common.errors import Unavailable
from services.common.retries import Backoff
from services.common.tasks import Alarm
from services.explanations.aborts import explain_abort, explain_denial, needs_attention
from services.kube.client import ApiError
from services.kube.objects import Meta
from services.providers.protocol import Refused
from store.errors import Conflict

PATIENCE_S = 60
"""How long a step is retried when it cannot be taken yet, or when its requests fail."""
_STEPS = {
    Stage.CONFIRMED: "taint the node",
    Stage.TAINTED: "read the node's pods",
    Stage.DRAINING: "drain the node",
}

logger = structlog.get_logger()


class Remover:
    """Takes one removal from its logged stage to its end."""

    def __init__(
        self, checks: RemovalChecks, deleter: Deleter, on_evicted: Callable[[Meta], None]
    ) -> None:
        self.changed = Alarm()
        self._checks = checks
        self._deleter = deleter
        self._drainer = Drainer(checks, on_evicted, self._note_progress)
        self._has_drained_again = False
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
                is_refused = isinstance(error, ApiError) and is_final(error)
                if (
                    is_refused
                    or isinstance(error, Refused)
                    or clock() - self._stuck_since > PATIENCE_S
                ):
                    await self._abort(_reason_for(error, removal.stage))
                await backoff.wait()
            except GiveUp as given_up:
                await self._abort(given_up.reason)

    def _note_progress(self) -> None:
        self._stuck_since = None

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
                # 3. Let bindings land and short pods end, and see that all other pods can move.
                await self._begin_drain(removal)
            case Stage.DRAINING:
                # 4. Evict them, within their PodDisruptionBudgets and grace periods.
                await self._drain(removal)
            case Stage.DRAINED:
                # 5. Read everything once more, then delete the machine and lower the count.
                await self._delete(removal)
            case Stage.DELETING:
                # 6. The deletion's answer was lost, so ask the provider what came of it.
                await self._deleter.learn_outcome()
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
            pods = await self._drainer.movable_pods(removal)
            await self._checks.claims_are_logged(pods)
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
            await self._drainer.drain(removal)
        await self._session.append(outcomes.NodeDrained(*self._key))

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
        try:
            await self._deleter.delete(Drained(self._checks, self._verifier))
        except GiveUp as given_up:
            if self._has_drained_again or not (
                self._request.node and isinstance(given_up.reason, PodArrived)
            ):
                raise
            # The drain's deadline runs from now, since the deletion may have waited for long.
            await self._drainer.drain(replace(removal, since=self._session.now()))
            self._has_drained_again = True

    async def _verify(self, removal: Removal) -> None:
        await self._session.append(await self._verifier.verify(removal))

    async def _abort(self, reason: AbortReason) -> None:
        """Log the abort before any mark comes off, or a drain could go on without its taint."""
        removal = self._checks.removal
        if removal and removal.stage < Stage.DELETING:
            say = logger.warning if needs_attention(reason) else logger.info
            machine, cause = self._request.machine, explain_abort(reason)
            say("removal aborted", machine=machine, why=kind_of(reason), cause=cause)
            with suppress(Conflict):
                await self._session.append(outcomes.RemovalAborted(*self._key, reason))


def _reason_for(error: Exception, stage: Stage) -> AbortReason:
    if isinstance(error, NotYet):
        return error.reason
    if isinstance(error, ApiError):
        step = _STEPS.get(stage, "check the machine")
        return Overtaken(f"a request to {step} was refused by {explain_denial(denial_of(error))}")
    return Overtaken(str(error)[:300])

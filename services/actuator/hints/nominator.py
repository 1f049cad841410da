"""Makes the pending pods' nominations match the decider's hints.

It watches the pending pods itself while there are hints. The scheduler clears nominations all the
time, which would flood the log, and each write needs the pod's version so as to overwrite nobody.
"""

import asyncio
import math
from collections.abc import Iterator
from itertools import islice
from typing import NoReturn

import structlog

from events.entries import Entry
from events.hints import MOST_HINTED, HintEvent, PodsHinted
from services.actuator.hints.pacing import WRITES_A_POD, WRITES_A_SECOND, Pacing, Writes
from services.common.errors import Unavailable
from services.common.retries import WarnOnce
from services.common.tasks import Alarm, race
from services.kube.client import ApiError, Conflict, Denied, Kube, NotFound
from services.kube.nominations import UNBOUND, UnboundPod, nominate
from services.kube.objects import PODS
from services.kube.watch import Cache, Watch
from services.runtime.leading import LeaderSession

WATCH_SPAN_S = 20
AT_ONCE = 25
RETRY_S = 2
LONGEST_RETRY_S = 60

logger = structlog.get_logger()


class Nominator:
    """Nominates hinted pods, and withdraws each nomination of Tidemark's that has no hint."""

    def __init__(self, session: LeaderSession, kube: Kube) -> None:
        self._session, self._kube = session, kube
        self._changed = Alarm()
        self._pacing = Pacing()
        self._writes: dict[str, Writes] = {}
        """By the pod's UID."""
        self._wake_in_s = math.inf
        self._failures = WarnOnce("cannot nominate a pod")

    def notice(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, HintEvent):
            self._changed.ring()
        hint = isinstance(event, PodsHinted) and self._session.state.hints.nodes.get(event.node)
        if hint and entry.at in (hint.since, hint.ready_at):
            self._pacing.node_changed_at = asyncio.get_running_loop().time()
            self._pacing.note_start(hint)

    async def run(self) -> NoReturn:
        state = self._session.state
        # An earlier leader may have left nominations whose hints have ended since.
        may_have_strays = state.hints.allowed and 0 < len(state.pods_on[""]) <= MOST_HINTED
        while True:
            while not (may_have_strays or (state.hints.allowed and state.hints.is_active)):
                await self._changed.wait()
            pods, rng = Cache[UnboundPod](lambda _: self._changed.ring()), self._session.rng
            watch = Watch(self._kube, PODS.path(), UnboundPod, pods, rng, WATCH_SPAN_S, UNBOUND)
            await race(watch.run(), self._write_until_done(watch, pods.items))
            if writes := [each.count for each in self._writes.values()]:
                logger.info("hinted to the scheduler", pods=len(writes), writes=sum(writes))
            may_have_strays, self._writes = False, {}

    async def _write_until_done(
        self, watch: Watch[UnboundPod], pods: dict[str, UnboundPod]
    ) -> None:
        hints, clock = self._session.state.hints, asyncio.get_running_loop().time
        while hints.allowed:
            self._wake_in_s, began = math.inf, clock()
            if due := list(islice(self._due(pods), AT_ONCE)):
                waits_s = await asyncio.gather(*(self._write(*each) for each in due))
                await asyncio.sleep(max(*waits_s, began + len(due) / WRITES_A_SECOND - clock()))
            elif hints.is_active or watch.current_at is None or self._is_unconfirmed(pods):
                self._forget_all_but(pods)
                await self._changed.wait(None if self._wake_in_s == math.inf else self._wake_in_s)
                await asyncio.sleep(1 / WRITES_A_SECOND)
            else:
                return

    def _forget_all_but(self, pods: dict[str, UnboundPod]) -> None:
        if len(self._writes) > 2 * MOST_HINTED:
            uids = (pod.metadata.uid for pod in pods.values())
            self._writes = {uid: self._writes[uid] for uid in uids if uid in self._writes}

    def _is_unconfirmed(self, pods: dict[str, UnboundPod]) -> bool:
        """Whether a write has yet to show in the watch. It may have to be withdrawn."""
        return any(map(self._is_stale, pods.values()))

    def _is_stale(self, pod: UnboundPod) -> bool:
        writes = self._writes.get(pod.metadata.uid)
        return writes is not None and writes.version == pod.metadata.resource_version

    def _due(self, pods: dict[str, UnboundPod]) -> Iterator[tuple[UnboundPod, str]]:
        """The writes to send now: withdrawals, and then the oldest node's nominations first."""
        state, now = self._session.state, self._session.now()
        hints = {} if state.orders.is_hands_off() else state.hints.nodes
        wanted = {pod: node for node, hint in hints.items() for pod in hint.pods}
        for name, pod in pods.items():
            nominated = pod.status.nominated_node_name
            is_stray = nominated and nominated != wanted.get(name)
            if is_stray and pod.metadata.has_own_nomination and self._may_withdraw(pod):
                yield pod, ""
        for node, hint in hints.items():
            until_near_s = self._pacing.until_near_s(hint, now)
            for pod in filter(None, map(pods.get, hint.pods)):
                if self._may_nominate(pod, node, until_near_s):
                    yield pod, node

    def _may_withdraw(self, pod: UnboundPod) -> bool:
        writes = self._writes.get(pod.metadata.uid) or Writes()
        return writes.count <= WRITES_A_POD and not self._is_stale(pod)

    def _may_nominate(self, pod: UnboundPod, node: str, until_near_s: float) -> bool:
        # Another scheduler may give the field a meaning of its own.
        if pod.status.nominated_node_name or pod.spec.scheduler_name != "default-scheduler":
            return False
        writes = self._writes.get(pod.metadata.uid) or Writes()
        wait_s = self._pacing.wait_s(writes, node, until_near_s, asyncio.get_running_loop().time())
        if wait_s > 0:
            self._wake_in_s = min(self._wake_in_s, wait_s)
        return wait_s <= 0 and not self._is_stale(pod)

    async def _write(self, pod: UnboundPod, node: str) -> float:
        """Returns how long to wait before any further write."""
        writes = self._writes.setdefault(pod.metadata.uid, Writes())
        writes.count, writes.at = writes.count + 1, asyncio.get_running_loop().time()
        hint = self._session.state.hints.nodes.get(node)
        writes.ready_node = node if hint and hint.ready_at else ""
        try:
            await nominate(self._kube, pod.metadata, node)
        except (Conflict, NotFound):
            pass
        except Denied as error:
            # A webhook may refuse one namespace alone, so only this pod is given up.
            writes.count = WRITES_A_POD + 1
            self._failures.warn(Unavailable(str(error).replace(pod.metadata.name, "...")))
            return 0
        except Unavailable as error:
            self._failures.warn(error)
            asked_s = error.retry_after_s if isinstance(error, ApiError) else 0
            return min(max(RETRY_S, asked_s), LONGEST_RETRY_S)
        writes.version = pod.metadata.resource_version
        return 0

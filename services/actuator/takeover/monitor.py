"""Watches for other autoscalers and logs them, which pauses Tidemark on the groups they size."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import structlog
from msgspec.structs import replace

from events.entries import Entry
from events.observations import GroupsChanged, PodsChanged, ViewConfirmed
from events.orders import LiveAutoscaler, OtherAutoscalersSeen
from services.actuator.reports import AUTOSCALER_LEASE, AUTOSCALER_STATUS
from services.actuator.reports.status_format import StatusMap
from services.actuator.takeover.handover import withdraw_growth
from services.actuator.takeover.installs import AutoscalerPod, install_of
from services.actuator.takeover.liveness import (
    OTHER_LEASES,
    STATUS_MAPS,
    AutoscalerEvidence,
    Liveness,
    ManagedLease,
    find_all,
    on_groups,
    other_status_maps,
)
from services.common.errors import Unavailable
from services.common.retries import WarnOnce
from services.common.tasks import Alarm, race
from services.explanations.groups import ONE_AUTOSCALER, explain_other_autoscaler
from services.kube.client import Denied, Kube, Query
from services.kube.objects import CONFIG_MAPS, LEASES, PODS, Object, Resource
from services.kube.watch import Cache, Watch
from services.runtime.follower import Follower, log_position_of
from services.runtime.leading import LeaderSession
from store.errors import Conflict, DatabaseDown
from store.log import Signature

T = TypeVar("T", bound=Object)

WATCH_SPAN_S = 30
POLL_S = 10
"""The pause between reads of the pods and ConfigMaps that no watch covers."""
MOST_PODS = 50

logger = structlog.get_logger()


@dataclass(frozen=True)
class OwnIdentity:
    """Tidemark's own namespace, Lease and identity, so that it does not detect itself."""

    namespace: str
    lease: str | None
    identity: str
    """Begins with the host's name, which is the pod's."""


class _Listing(Cache[T]):
    """The objects of one kind in all namespaces, from a watch that RBAC may refuse."""

    def __init__(self, resource: Resource, on_change: Callable[[T | None], None]) -> None:
        super().__init__(on_change)
        self.is_denied = False
        self._resource = resource
        self._watch: Watch[T] | None = None
        self._failures = WarnOnce(
            f"cannot watch {resource.plural} in all namespaces, so another autoscaler may go "
            "unseen. `tidemark doctor` says what to grant."
        )

    @property
    def is_answered(self) -> bool:
        return self.is_denied or (self._watch is not None and self._watch.current_at is not None)

    async def run(
        self, session: LeaderSession, kube: Kube, kind: type[T], query: Query
    ) -> NoReturn:
        path = self._resource.path()
        self._watch = Watch(kube, path, kind, self, session.rng, WATCH_SPAN_S, query, self._failed)
        await self._watch.run()

    async def _failed(self, error: Unavailable) -> None:
        self._failures.warn(error)
        if isinstance(error, Denied) and self._watch:
            self.is_denied = True
            self._watch.start_over()
            super().keep_only(set())
            await asyncio.sleep(WATCH_SPAN_S)

    def keep_only(self, keys: set[str]) -> None:
        self.is_denied = False
        super().keep_only(keys)


class AutoscalerMonitor:
    """Keeps the log's list of other live autoscalers current."""

    def __init__(
        self, session: LeaderSession, kube: Kube, own: OwnIdentity, succeeded: bool = False
    ) -> None:
        self._session, self._kube, self._own = session, kube, own
        self._liveness = Liveness(own.lease, succeeded)
        self._changed, self._looked = Alarm(), asyncio.Event()
        self._leases = _Listing[ManagedLease](LEASES, self._notice_lease)
        self._status_maps = _Listing[StatusMap](CONFIG_MAPS, lambda _: self._changed.ring())
        self._pods: set[str] = set()
        self._told: tuple[LiveAutoscaler, ...] = ()
        self._is_polling = False

    async def guard(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """Start the work once the first result is logged, and keep watching while it runs."""

        async def after_first_look() -> None:
            await self._looked.wait()
            await work()

        self._pods = set(filter(self._may_be_autoscaler, self._session.state.pods))
        with self._session.follower.listening(self._notice):
            await race(
                self._leases.run(self._session, self._kube, ManagedLease, OTHER_LEASES),
                self._status_maps.run(self._session, self._kube, StatusMap, STATUS_MAPS),
                self._keep_logged(),
                after_first_look(),
            )

    def _notice(self, entry: Entry | None) -> None:
        match entry and entry.event:
            case PodsChanged(seen=seen, gone=gone):
                changed = {pod.name for pod in seen if self._may_be_autoscaler(pod.name)}
                if changed or not self._pods.isdisjoint(gone):
                    self._pods = self._pods.difference(gone) | changed
                    self._changed.ring()
            case GroupsChanged() | ViewConfirmed() if self._told:
                self._changed.ring()
            case GroupsChanged() | OtherAutoscalersSeen():
                self._changed.ring()

    def _notice_lease(self, lease: ManagedLease | None) -> None:
        if lease is None or self._is_anothers(lease):
            self._changed.ring()

    def _is_anothers(self, lease: ManagedLease) -> bool:
        is_own = lease.metadata.key == self._own.lease
        return not is_own and (lease.is_autoscalers or lease.is_tidemarks)

    def _may_be_autoscaler(self, pod: str) -> bool:
        """Goes by the pod's name, since reading every pod's command line would cost too much."""
        name = pod.partition("/")[2]
        return AUTOSCALER_LEASE in name and self._own.identity.rpartition("-")[0] != name

    async def _keep_logged(self) -> NoReturn:
        clock, failures = asyncio.get_running_loop().time, WarnOnce("cannot look for autoscalers")
        wait_s: float = WATCH_SPAN_S
        lapse_at = math.inf
        while True:
            await self._changed.wait(wait_s)
            if not (self._leases.is_answered and self._status_maps.is_answered):
                continue
            try:
                signs = await self._read(afresh=(ticks := clock()) >= lapse_at)
                await self._log(self._liveness.judge(signs, self._session.now(), ticks))
            except Unavailable as error:
                failures.warn(error)
                self._liveness.excuse_silence(clock())
                wait_s = self._session.pace.renew_s
                continue
            self._looked.set()
            usual_s = POLL_S if self._is_polling else self._session.pace.sweep_s
            lapse_at = self._liveness.next_lapse(ticks)
            wait_s = max(0.1, min(usual_s, lapse_at - clock()))

    async def _read(self, *, afresh: bool) -> AutoscalerEvidence:
        """Gather what the watches hold, and read the pods and statuses that they do not cover.

        A watch that is cut or lags looks like an autoscaler that stopped, so a lapse reads afresh.
        """
        pods = await find_all(self._kube, PODS, AutoscalerPod, sorted(self._pods)[:MOST_PODS])
        installs = [install for pod in pods.values() if (install := install_of(pod))]
        leases = None if self._leases.is_denied else dict(self._leases.items)
        maps = dict(self._status_maps.items)
        if afresh and leases:
            leases = await self._list(LEASES, ManagedLease, OTHER_LEASES)
        if afresh and maps:
            maps = await self._list(CONFIG_MAPS, StatusMap, STATUS_MAPS)
        names = other_status_maps(filter(self._is_anothers, (leases or {}).values()), installs)
        if self._status_maps.is_denied:
            names.add(f"{self._own.namespace}/{AUTOSCALER_STATUS}")
        else:
            names = {name for name in names if not name.endswith(f"/{AUTOSCALER_STATUS}")}
        named = await find_all(self._kube, CONFIG_MAPS, StatusMap, names)
        self._is_polling = bool(installs or names)
        return AutoscalerEvidence(leases, maps | named, installs)

    async def _list(self, resource: Resource, kind: type[T], query: Query) -> dict[str, T]:
        listed = await self._kube.list(resource.path(), kind, query)
        return {each.metadata.key: each for each in listed}

    async def _log(self, others: list[LiveAutoscaler]) -> None:
        state = self._session.state
        if state.groups or state.view.whole_at:
            live = on_groups(others, set(state.groups))
        else:  # Tidemark's own groups are not known yet.
            live = tuple(replace(each, groups=None) for each in others)
        if live != (before := state.orders.other_autoscalers):
            left = {name for name in state.intents if _is_sized(name, before)}
            taken = {name for name in state.intents if _is_sized(name, live)}
            await withdraw_growth(self._session, left - taken)
            await self._session.append(OtherAutoscalersSeen(live))
            await withdraw_growth(self._session, taken - left)
        if live != self._told:
            self._told = live
            _tell(live)


def _is_sized(group: str, others: tuple[LiveAutoscaler, ...]) -> bool:
    return any(each.sizes(group) for each in others)


def _tell(live: tuple[LiveAutoscaler, ...]) -> None:
    for other in live:
        logger.error("standing by", why=explain_other_autoscaler(other), fix=ONE_AUTOSCALER)
    if not live:
        logger.info("no other autoscaler is live on these groups")


async def tell_of_lease_holder(follower: Follower, lease: str) -> None:
    """Log that a Cluster Autoscaler holds the Lease. The waiting actuator leads no role yet."""
    live = (LiveAutoscaler("Cluster Autoscaler", f"it holds the Lease {lease}", holds_lease=True),)
    if follower.is_loaded and follower.state.orders.other_autoscalers != live:
        seen, author = log_position_of(follower.state), Signature("standby actuator")
        with suppress(Conflict, DatabaseDown):
            await follower.append(follower.log.draft([OtherAutoscalersSeen(live)], author, seen))

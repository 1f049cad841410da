"""Logs a shape before the first pod that has it, and forgets the shapes that no pod has.

A shape that is out of use stays for an hour, since its workload may come back and headroom may be
measured by it. One-off pods would fill the state with such shapes, so only the latest few stay.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from events.cluster import Pod
from events.entries import encode
from events.observations import NamedShape
from events.shapes import Shape
from events.state import State
from services.common.clock import EPOCH
from services.kube.pods import WirePod, pod_fact
from services.policies.spare import SPARE, SparePodsLike
from services.watcher.tables import Table

KEPT_FOR = timedelta(hours=1)
EXPIRY_STEP = timedelta(minutes=10)
"""The shapes that fall out of use within one step expire together, so headroom needs only one."""
MOST_UNUSED_BYTES = 64 * 1024
"""As JSON. That is about 200 plain shapes."""
SWEEP_EVERY = timedelta(seconds=10)
FEWEST_CHANGES = 100
PODS_A_CHANGE = 8
"""A sweep reads every pod, so an early one waits until there is a change for this many."""


class Shapes:
    """Keeps the table of shapes in step with the table of pods."""

    def __init__(self, state: State, table: Table[NamedShape], pods: Table[Pod]) -> None:
        self._state, self._table, self._pods = state, table, pods
        self._expiries: dict[str, datetime] = {}
        """When each unused shape goes, in the order in which they fell out of use."""
        self._last_watched_at = state.view.whole_at
        self._swept_at: datetime | None = None
        self._changes = 0

    def pod_of(self, wire: WirePod) -> Pod | None:
        if (found := pod_fact(wire)) is None:
            return None
        pod, shape = found
        if pod.shape not in self._table.logged or pod.shape in self._table.pending:
            self._table.put(NamedShape(pod.shape, shape))
        self._expiries.pop(pod.shape, None)
        return pod

    def forget_unused(self, now: datetime, changes: int) -> None:
        """Call between batches: the pods of an append that is in flight are in neither table."""
        self._changes += changes
        is_busy = self._changes >= FEWEST_CHANGES + len(self._pods.logged) // PODS_A_CHANGE
        if is_busy or self._swept_at is None or abs(now - self._swept_at) >= SWEEP_EVERY:
            self._note_unused(now)
            kept = {*self._latest(now), *self._largest_for_headroom(now), *self._refused(now)}
            self._table.drop_all([name for name in self._expiries if name not in kept])
            self._expiries = {name: at for name, at in self._expiries.items() if name in kept}
            self._swept_at, self._changes = now, 0

    def _note_unused(self, now: datetime) -> None:
        used = {pod.shape for pod in self._pods.logged.values()}
        used.update(pod.shape for pod in self._pods.pending.values() if pod)
        known, pending = self._expiries, self._table.pending
        unused = [name for name in self._table.logged if name not in used]
        unused = [name for name in unused if name not in known and name not in pending]
        self._expiries |= dict.fromkeys(unused, _next_multiple(now, EXPIRY_STEP) + KEPT_FOR)
        if self._swept_at is None and self._last_watched_at:
            # The log does not say since when these are unused, and a watcher that restarts often
            # would never see a timer run out. So they go by the clock, on average in an hour.
            measured = {name for name, _, _ in self._measured_by_headroom()}
            expiry = _next_multiple(self._last_watched_at, 2 * KEPT_FOR)
            self._expiries |= {name: expiry for name in unused if name not in measured}

    def _latest(self, now: datetime) -> Iterator[str]:
        room = MOST_UNUSED_BYTES
        for name, expiry in reversed(self._expiries.items()):
            if now < expiry:
                if (room := room - len(encode(self._table.logged[name]))) < 0:
                    return
                yield name

    def _refused(self, now: datetime) -> Iterator[str]:
        """A group's back-off for a shape covers like pods too, and goes when the shape does."""
        doubles_within = self._state.settings.node_group_backoff_reset_timeout
        for record in self._state.verdicts.groups.values():
            yield from (
                name
                for name, last in record.refusals.items()
                if now < max(last.until, last.at + doubles_within)
            )

    def _largest_for_headroom(self, now: datetime) -> Iterator[str]:
        largest: dict[tuple[SparePodsLike, datetime, str], tuple[int, str]] = {}
        for name, shape, headroom in self._measured_by_headroom():
            for resource, amount in shape.requests.items():
                key = headroom, self._expiries[name], resource
                if now < self._expiries[name] and amount > largest.get(key, (0, ""))[0]:
                    largest[key] = amount, name
        return (name for _, name in largest.values())

    def _measured_by_headroom(self) -> Iterator[tuple[str, Shape, SparePodsLike]]:
        """The unused shapes that some group's headroom is to be like."""
        state = self._state
        policies = (SPARE.or_default(group, state.policies) for group in state.groups.values())
        by_namespace: dict[str, set[SparePodsLike]] = {}
        for policy in policies if self._expiries else ():
            if isinstance(policy.headroom, SparePodsLike):
                by_namespace.setdefault(policy.headroom.namespace, set()).add(policy.headroom)
        for name in self._expiries if by_namespace else ():
            shape = state.shapes[name].shape
            for headroom in by_namespace.get(shape.namespace, ()):
                if shape.labels.get(headroom.label) == headroom.value:
                    yield name, shape, headroom


def _next_multiple(moment: datetime, step: timedelta) -> datetime:
    return moment - (moment - EPOCH) % step + step

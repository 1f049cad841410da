"""Polls the metrics of the log's workloads, and logs the answers that could change a decision."""

import asyncio
from dataclasses import dataclass, field
from typing import NoReturn

from events.entries import Entry
from events.settings import SettingsChanged
from events.workloads import Loss, Readings, Workload, WorkloadPhase, WorkloadsChanged
from services.common.tasks import Alarm, TaskSet
from services.kube.workloads.metrics import (
    Answer,
    MetricQuery,
    MetricsClient,
    interval_s,
    judge,
    queries_of,
    stretch,
)
from services.runtime.leading import LeaderSession
from services.watcher.tables import Table

# Together well under the client's 100 connections, which watches and leases need too.
MOST_QUICK_READS = 48
MOST_SLOW_READS = 16
SLOW_S = 1


@dataclass
class _Poll:
    """One query that is being polled, and its last answer."""

    wanted_by: dict[str, float] = field(default_factory=dict)
    """The workloads that share the query, each with the interval that it wants."""
    interval_s: float = 0
    answer: Answer | None = None
    is_slow: bool = False
    changed: Alarm = field(default_factory=Alarm)


class MetricPoller:
    """Runs one polling task for each distinct query, within the cap on requests."""

    def __init__(
        self, session: LeaderSession, metrics: MetricsClient, table: Table[Readings]
    ) -> None:
        self._session = session
        self._metrics = metrics
        self._table = table
        self._polls: dict[MetricQuery, _Poll] = {}
        self._queries: dict[str, list[MetricQuery]] = {}
        self._wanted_per_s = 0.0
        self._next_slot = 0.0
        self._slots = asyncio.Semaphore(MOST_QUICK_READS), asyncio.Semaphore(MOST_SLOW_READS)
        self._task_set = TaskSet()

    async def run(self) -> NoReturn:
        with self._session.follower.listening(self._notice):
            self._register_all()
            await self._task_set.run()

    def _notice(self, entry: Entry | None) -> None:
        match entry and entry.event:
            case WorkloadsChanged(seen=seen, gone=gone):
                for name in (*gone, *(each.name for each in seen)):
                    self._register(name)
            case SettingsChanged():
                self._register_all()

    def _register_all(self) -> None:
        for name in (*self._session.state.workloads, *self._table.logged):
            self._register(name)

    def _register(self, name: str) -> None:
        state = self._session.state
        workload = state.workloads.get(name)
        queries = list(queries_of(workload)) if workload else []
        for query in self._queries.pop(name, ()):
            if query not in queries:
                self._ask(query, name, None)
        if workload and queries:
            self._queries[name] = queries
            for query in queries:
                self._ask(query, name, interval_s(workload, state.settings))
        else:
            self._table.drop(name)

    def _ask(self, query: MetricQuery, name: str, every_s: float | None) -> None:
        if (poll := self._polls.get(query)) is None:
            poll = self._polls[query] = _Poll()
            self._task_set.start(self._keep_polling(query, poll))
        self._wanted_per_s -= 1 / poll.interval_s if poll.wanted_by else 0
        if every_s:
            poll.wanted_by[name] = every_s
        else:
            poll.wanted_by.pop(name, None)
        poll.interval_s = min(poll.wanted_by.values(), default=0)
        self._wanted_per_s += 1 / poll.interval_s if poll.wanted_by else 0
        poll.changed.ring()

    async def _keep_polling(self, query: MetricQuery, poll: _Poll) -> None:
        clock, due_from = asyncio.get_running_loop().time, None
        while poll.wanted_by:
            period_s = poll.interval_s * stretch(self._wanted_per_s, self._session.state.settings)
            if due_from is not None and (left_s := due_from + period_s - clock()) > 1e-4:
                await poll.changed.wait(left_s)
                continue
            async with self._slots[poll.is_slow]:
                await self._wait_for_rate_limit()
                due_from = clock()
                poll.answer = await self._metrics.read(query)
            poll.is_slow = clock() - due_from > SLOW_S
            for name in poll.wanted_by:
                self._report(self._session.state.workloads[name])
        del self._polls[query]

    async def _wait_for_rate_limit(self) -> None:
        now = asyncio.get_running_loop().time()
        slot = max(now, self._next_slot)
        self._next_slot = slot + 1 / self._session.state.settings.metric_requests_per_second
        if slot > now:
            await asyncio.sleep(slot - now)

    def _report(self, workload: Workload) -> None:
        assert workload.rules is not None
        name, table, now = workload.name, self._table, self._session.now()
        old = table.latest(name) or Readings(name)
        new = Readings(name, {}, {})
        for metric in workload.rules.metrics:
            label = metric.label
            answer = self._polls[MetricQuery.of(workload.target.namespace, metric)].answer
            # Until this watcher has an answer of its own, the logged one stands.
            logged = old.values.get(label, old.losses.get(label))
            match judge(answer, metric, workload.rules.max_age, now) if answer else logged:
                case int(value):
                    new.values[label] = value
                case Loss() as loss:
                    new.losses[label] = loss
        if _essentials(workload, new) != _essentials(workload, old):
            table.put(new)


def _essentials(workload: Workload, readings: Readings) -> object:
    """The parts of the readings that a decision depends on. The values change far more often."""
    rules, values = workload.rules, readings.values
    assert rules is not None
    active = [m.is_active(values[m.label]) if m.label in values else None for m in rules.metrics]
    may_wake = workload.phase is WorkloadPhase.ASLEEP and (any(active) or readings.losses)
    size = rules.size_for(values) if may_wake else None
    return active, size, {label: loss.why for label, loss in readings.losses.items()}

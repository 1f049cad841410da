"""Counts of what this process has logged since it started."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric

from events import outcomes
from events.base import kind_of
from events.entries import Entry
from events.reasons import RemovalReason, TimedOut, Unneeded
from events.state import State
from events.verdicts import GroupBackedOff
from events.wording import code_of

REMOVAL_REASONS = (
    "underutilized",
    "empty",
    "unready",
    "outdated",
    "timed_out",
    "launch_failed",
    "node_lost",
    "consolidated",
    "moved_back",
    "interrupted",
    "broken",
    "evacuated",
)
DECISION_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Counters:
    """The Prometheus counters, and the histogram of decision times, fed one entry at a time."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self._events = self._counter("tidemark_events", "Events appended.", "kind")
        self._added = self._counter("cluster_autoscaler_scaled_up_nodes", "Machines asked for.")
        self._removed = self._counter(
            "cluster_autoscaler_scaled_down_nodes", "Machines removed.", "reason", REMOVAL_REASONS
        )
        self._failed = self._counter(
            "cluster_autoscaler_failed_scale_ups",
            "Times that a group failed to grow.",
            "reason",
            ("timeout", "cloudProviderError"),
        )
        self._aborted = self._counter("tidemark_removals_aborted", "Removals given up.", "reason")
        self._foreign = self._counter("tidemark_foreign_writes", "Counts that others changed.")
        self._collateral = self._counter(
            "tidemark_collateral_machines", "Machines that went with another's removal."
        )
        self._decisions = Histogram(
            "tidemark_decision_seconds",
            "From the start of a decision until it is logged.",
            ["role"],
            buckets=DECISION_BUCKETS_S,
            registry=self._registry,
        )
        self._last_decision: dict[str, object] = {}
        self._draining: set[str] = set()
        """The open removals that found pods to move."""

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            family.samples = [each for each in family.samples if not each.name.endswith("_created")]
            yield family

    def count(self, entry: Entry, state: State) -> None:
        """`state` must already include the entry."""
        self._events.labels(kind_of(entry.event)).inc()
        self._time(entry)
        match entry.event:
            case outcomes.ResizeSettled(group=group, applied=True):
                if write := state.intents[group].last_write:
                    self._added.inc(max(0, write.after - write.before))
            case outcomes.DrainStarted(id=name, pods=pods) if pods:
                self._draining.add(name)
            case outcomes.MachineDeleted(group=group, id=name):
                request = state.intents[group].removals[name].request
                self._removed.labels(_reason_label(request.reason, name in self._draining)).inc()
            case GroupBackedOff(cause=cause):
                is_late = isinstance(cause, TimedOut)
                self._failed.labels("timeout" if is_late else "cloudProviderError").inc()
            case outcomes.RemovalAborted(id=name, reason=reason):
                self._draining.discard(name)
                self._aborted.labels(kind_of(reason)).inc()
            case outcomes.RemovalFinished(id=name, collateral=collateral):
                self._draining.discard(name)
                self._collateral.inc(len(collateral))
            case outcomes.ForeignWriteSeen():
                self._foreign.inc()

    def _time(self, entry: Entry) -> None:
        if entry.basis and entry.basis != self._last_decision.get(entry.author):
            self._last_decision[entry.author] = entry.basis
            taken_s = (entry.at - entry.basis.at).total_seconds()
            self._decisions.labels(entry.author).observe(max(0, taken_s))

    def _counter(
        self, name: str, meaning: str, label: str = "", known: tuple[str, ...] = ()
    ) -> Counter:
        counter = Counter(name, meaning, [label] if label else [], registry=self._registry)
        for value in known:
            counter.labels(value)  # Prometheus misses a rise unless it has seen the zero.
        return counter


def _reason_label(reason: RemovalReason, had_work: bool) -> str:
    """Cluster Autoscaler's label for the reason if it has one, or else Tidemark's reason code."""
    if not isinstance(reason, Unneeded):
        return code_of(reason)
    return ("underutilized" if had_work else "empty") if reason.ready else "unready"

"""Gauges of each group: its sizes, back-off, holds and roll."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from prometheus_client import Metric

from events.groups import Group
from events.ledger import Intent
from events.state import State
from services.app.metrics.families import AUTOSCALER, gauges
from services.cluster.health import is_backing_off
from services.cluster.rollers import is_contested
from services.common.clock import Clock


class _Row(NamedTuple):
    """One group, with all that its gauges are read from."""

    group: Group
    intent: Intent
    state: State
    now: datetime

    def is_backed_off(self) -> bool:
        return is_backing_off(self.state.verdicts.of(self.group.name).back_off, Clock(self.now))

    def outdated(self) -> int:
        return sum(each.outdated for each in self.state.machines_in[self.group.name].values())


class _Column(NamedTuple):
    """One gauge that every group has."""

    name: str
    meaning: str
    read: Callable[[_Row], int]
    alias: str = ""
    """Cluster Autoscaler's name for the same gauge."""


_COLUMNS = (
    _Column("floor", "Machines kept for demand.", lambda row: row.intent.floor),
    _Column("claimed", "Machines held on top of the floor.", lambda row: row.intent.claimed),
    _Column("count", "Machines that are asked for.", lambda row: row.intent.count, "target_count"),
    _Column("min_size", "The group's minimum.", lambda row: row.group.min_size, "min_count"),
    _Column("max_size", "The group's maximum.", lambda row: row.group.max_size, "max_count"),
    _Column("outdated", "Machines of an older template.", _Row.outdated),
    _Column("backed_off", "1 after a failure to grow.", _Row.is_backed_off, "backoff_status"),
    _Column(
        "contested",
        "1 while another writer keeps undoing Tidemark's writes.",
        lambda row: is_contested(row.intent, Clock(row.now)),
    ),
    _Column(
        "paused",
        "1 while it, or the whole cluster, is paused.",
        lambda row: row.state.orders.pause_on(row.group) is not None,
    ),
)


def group_gauges(state: State, now: datetime) -> Iterator[Metric]:
    adopted = (group for group in state.groups.values() if group.name in state.intents)
    rows = [_Row(group, state.intents[group.name], state, now) for group in adopted]
    for name, meaning, read, alias in _COLUMNS:
        values = {row.group.name: read(row) for row in rows}
        yield gauges(f"tidemark_group_{name}", meaning, ["group"], values)
        if alias:
            yield gauges(f"{AUTOSCALER}node_group_{alias}", meaning, ["node_group"], values)
    meaning, counts = "Groups that Tidemark sizes.", {"autoscaled": len(rows)}
    yield gauges("cluster_autoscaler_node_groups_count", meaning, ["node_group_type"], counts)
    yield from _holds_and_rolls(state, now)
    prices = {
        (name, str(record.price_is_estimated).lower()): record.price
        for name, record in state.verdicts.groups.items()
        if record.price is not None
    }
    meaning = "What one machine costs an hour."
    yield gauges("tidemark_group_price", meaning, ["group", "estimated"], prices)


def _holds_and_rolls(state: State, now: datetime) -> Iterator[Metric]:
    intents = state.intents.items()
    ages = {
        (group, hold): (now - intent.held_since.get(hold, now)).total_seconds()
        for group, intent in intents
        for hold in intent.holds
    }
    labels = ["group", "hold"]
    yield gauges("tidemark_group_held", "1 for each hold.", labels, dict.fromkeys(ages, 1))
    yield gauges("tidemark_group_held_seconds", "How long each hold has stood.", labels, ages)
    rolls = {(group, intent.roll.phase.value): 1 for group, intent in intents if intent.roll}
    yield gauges("tidemark_group_roll", "1 while it is being rolled.", ["group", "phase"], rolls)

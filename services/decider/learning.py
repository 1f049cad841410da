"""Logs what is learned about each group: its nodes' template, its price and its boot time."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from statistics import median

from msgspec.structs import replace

from events.state import State
from events.templates import NodeTemplate
from events.verdicts import BootTimed, GroupPriced, TemplateLearned
from services.cluster.groups import GroupState
from services.cluster.prices import PriceSource, machine_price
from services.cluster.state import ClusterState
from services.cluster.template_daemons import common_daemons
from services.policies.spare import SPARE
from services.scheduling.volumes import ATTACHMENTS

BOOTS_TIMED = 5
NOTABLE_CHANGE = 0.1


def learned_templates(cluster: ClusterState) -> Iterator[TemplateLearned]:
    """Logged so that a template outlives the nodes that it was learned from."""
    for group in cluster.groups:
        if group.learned:
            template = _completed(cluster, group, group.learned)
            if template != group.record.learned:
                yield TemplateLearned(group.name, template)


def price_changes(groups: Iterable[GroupState]) -> Iterator[GroupPriced]:
    """Logged so that SQL can tell what each machine has cost."""
    for group in groups:
        price, record = machine_price(group), group.record
        new = round(price.amount, 6), price.is_estimated
        # A first price applies from each machine's start, so it must not be a stopgap.
        is_stopgap = group.spec.price_is_pending and price.source is PriceSource.SIZE
        if new != (record.price, record.price_is_estimated) and not is_stopgap:
            yield GroupPriced(group.name, *new)


def boot_times(state: State, groups: list[GroupState]) -> Iterator[BootTimed]:
    """Logged because a group on a schedule often has no node left to measure."""
    for group in groups:
        has_schedule = SPARE.or_default(group.spec, state.policies).schedules
        if has_schedule and (boots := list(_boot_seconds(state, group))[-BOOTS_TIMED:]):
            length, known = timedelta(seconds=1 + int(median(boots))), group.record.boot_time
            if known is None or abs(length - known) > known * NOTABLE_CHANGE:
                yield BootTimed(group.name, length)


def _completed(cluster: ClusterState, group: GroupState, learned: NodeTemplate) -> NodeTemplate:
    """Adds what a Node does not show: its CSI attach limits, and its daemons."""
    sample = cluster.snapshot.node_infos[group.samples[0]]
    limits = {name: n for name, n in sample.allocatable.items() if name.startswith(ATTACHMENTS)}
    daemons = common_daemons(cluster, group)
    return replace(learned, allocatable=learned.allocatable | limits, daemons=daemons)


def _boot_seconds(state: State, group: GroupState) -> Iterator[float]:
    """From a machine's first sight until its node was ready, unless that is implausibly long."""
    for machine, node in group.ready:
        life = state.node_lives[node.name]
        length = life.readiness_since - state.machine_seen_at[machine.name]
        is_plausible = timedelta(0) < length < group.setting("max_node_provision_time")
        if life.birth_taints is not None and is_plausible:
            yield length.total_seconds()

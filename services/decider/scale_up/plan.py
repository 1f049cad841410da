"""Raises floors: to each group's minimum, and for pods that fit nowhere."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from events.intents import FloorRaised
from events.reasons import (
    Bound,
    Closed,
    GrowthReason,
    HeadroomShort,
    Mismatch,
    Outbid,
    PassedOver,
    PodsPending,
    Rejection,
)
from events.verdicts import PodsJudged, Unplaceable
from services.cluster.health import is_backed_off
from services.cluster.limits import RemainingLimits
from services.cluster.rollers import is_contested
from services.cluster.state import ClusterState
from services.decider.demand import Demand, subjects
from services.decider.headroom import headroom_targets, nodes_short
from services.decider.scale_up.bursts import is_gathering
from services.decider.scale_up.estimator import NodeEstimator
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.options import ExpansionOption
from services.decider.scale_up.simulation import ScaleUpSimulation
from services.scheduling.pod_classes import PodClass

MOST_VERDICTS = 200
"""The most in one event, which has to fit a NATS message. The rest follow in the next decision."""


def raise_to_minimums(cluster: ClusterState) -> list[FloorRaised]:
    raises, limits = [], None
    for group in cluster.groups:
        floor, minimum = group.intent.floor, group.minimum
        least = min(minimum.min_size, group.spec.max_size - group.intent.claimed)
        is_own = minimum.set_by is Bound.GROUP
        if floor >= least or (is_own and not group.settings.enforce_node_group_min_size):
            continue
        if not (is_backed_off(cluster, group) or is_contested(group.intent, cluster.clock)):
            limits = limits or RemainingLimits.upward(cluster.state.settings, cluster.totals())
            if added := limits.take_up_to(group.footprint, least - floor):
                raises.append(FloorRaised(group.name, floor, floor + added, (group.minimum,)))
    return raises


def plan_scale_up(
    cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
) -> "ScaleUpPlan":
    """A whole scale-up, for all pending pods and across all groups.

    The decider logs the plan's `raises` as `floor_raised`. The actuator's `GroupResizer` then
    writes each group's new count to its provider.
    """
    # 1. Most decisions end here: no pod waits, none is about to lose its node, no room is reserved.
    has_headroom = any(headroom_targets(cluster.state, group) for group in cluster.groups)
    node_infos = cluster.snapshot.node_infos
    is_displacing = not all(node_infos[node].is_empty for node in demand.unavailable_nodes)
    if not (demand.pod_counts or is_displacing or has_headroom):
        return ScaleUpPlan(cluster, demand)

    # 2. Describe each group's next node: its size, its price, and how many may be added.
    options = option_cache.options(cluster)

    # 3. Place the pods on the nodes that exist, and on those that are on their way.
    upcoming = ScaleUpSimulation(cluster, demand, options)
    unplaced = upcoming.pod_counts

    # 4. In a burst, let more pods gather: a few at a time would get small, lopsided nodes.
    if is_gathering(cluster, demand, options, unplaced):
        return ScaleUpPlan(cluster, demand, options, upcoming, is_gathering=True)
    if not unplaced:
        return ScaleUpPlan(cluster, demand, options, upcoming)

    # 5. Choose the cheapest new nodes that hold the rest.
    estimator = NodeEstimator(cluster, upcoming.simulation, options)
    estimator.estimate(unplaced)
    return ScaleUpPlan(cluster, demand, options, upcoming, estimator)


@dataclass
class ScaleUpPlan:
    """What `plan_scale_up` found, as events. It has only the parts that were worked out."""

    _cluster: ClusterState
    _demand: Demand
    _options: Sequence[ExpansionOption] = ()
    _upcoming: ScaleUpSimulation | None = None
    _estimator: NodeEstimator | None = None
    is_gathering: bool = False

    def raises(self) -> list[FloorRaised]:
        upcoming, estimator = self._upcoming, self._estimator
        if not (upcoming and estimator and estimator.rows):
            return []
        new, awaited = self._placed(upcoming, estimator)
        raises = list[FloorRaised]()
        for option in new:
            reasons: tuple[GrowthReason, ...] = (
                *self._expected_among(new[option]),
                PodsPending(dict(new[option]), dict(awaited[option]), upcoming.newest),
                *(() if raises else self._passed_over(estimator, list(upcoming.pod_counts))),
            )
            floor = option.group.intent.floor
            raises.append(FloorRaised(option.group.name, floor, floor + option.added, reasons))
        return raises

    def raises_for_headroom(self) -> list[FloorRaised]:
        """Called once no pod needs a raise, so that at a cluster limit the pods come first."""
        cluster, upcoming, raises = self._cluster, self._upcoming, list[FloorRaised]()
        if upcoming is None:
            return []
        grid = upcoming.simulation.grid
        limits = RemainingLimits.upward(cluster.state.settings, cluster.totals())
        for option in self._options:
            if measures := headroom_targets(cluster.state, group := option.group):
                rows = grid.schedulable_among(upcoming.rows_of(option))
                short = nodes_short(measures, grid, rows, option.template_node.room)
                if added := limits.take_up_to(group.footprint, min(short, option.max_increase)):
                    floor, why = group.intent.floor, HeadroomShort(short)
                    raises.append(FloorRaised(group.name, floor, floor + added, (why,)))
        return raises

    @property
    def unplaced(self) -> Mapping[PodClass, int]:
        """How many pods of each class no group takes."""
        return self._estimator.unplaced if self._estimator else {}

    def verdicts(self) -> list[PodsJudged]:
        found = (*self._demand.unplaceable, *self._unplaceable())
        unplaceable = {each.subject: each for each in found}
        logged = self._cluster.state.verdicts.unplaceable
        changed = [each for each in unplaceable.values() if logged.get(each.subject) != each]
        relieved = tuple(subject for subject in logged if subject not in unplaceable)
        return [PodsJudged(tuple(changed[:MOST_VERDICTS]), relieved)] if changed or relieved else []

    def _expected_among(self, shapes: Counter[str]) -> list[GrowthReason]:
        expected = self._demand.expected.items()
        return [reason for each, reasons in expected if each.name in shapes for reason in reasons]

    def _placed(
        self, upcoming: ScaleUpSimulation, estimator: NodeEstimator
    ) -> tuple[dict[ExpansionOption, Counter[str]], dict[ExpansionOption, Counter[str]]]:
        """For each group that grows, the pods on its new nodes, and those on any of its nodes."""
        growing = [option for option in self._options if option.added]
        new = {option: Counter[str]() for option in growing}
        awaited = {option: Counter[str]() for option in growing}
        owners = {row: option for option in growing for row in upcoming.rows_of(option).tolist()}
        for option in growing:
            for pod_class, pods in upcoming.promised.get(option, Counter[PodClass]()).items():
                awaited[option][pod_class.name] += pods
        for pod_class, row, pods in upcoming.simulation.placed[upcoming.savepoint.placed :]:
            if row in estimator.rows:
                new[estimator.rows[row]][pod_class.name] += pods
            if owner := estimator.rows.get(row) or owners.get(row):
                awaited[owner][pod_class.name] += pods
        return new, {option: +pods for option, pods in awaited.items()}

    def _passed_over(
        self, estimator: NodeEstimator, pod_classes: list[PodClass]
    ) -> tuple[PassedOver, ...]:
        unused = (option for option in self._options if not option.added)
        rejections = _grouped((each, _why_not(estimator, each, pod_classes)) for each in unused)
        return (PassedOver(rejections),) if rejections else ()

    def _unplaceable(self) -> Iterable[Unplaceable]:
        if (estimator := self._estimator) is None:
            return
        for pod_class in estimator.unplaced:
            if pods := self._demand.pods.get(pod_class):
                reasons = ((each, estimator.rejection(each, pod_class)) for each in self._options)
                rejections = _grouped(reasons)
                yield from (Unplaceable(subject, rejections) for subject in subjects(pods))


def _why_not(
    estimator: NodeEstimator, option: ExpansionOption, pod_classes: list[PodClass]
) -> Mismatch | Closed | Outbid:
    if estimator.can_grow(option) and not all(map(option.objection, pod_classes)):
        return Outbid()
    return estimator.rejection(option, pod_classes[0])


def _grouped(
    reasons: Iterable[tuple[ExpansionOption, Mismatch | Closed | Outbid]],
) -> tuple[Rejection, ...]:
    groups: dict[Mismatch | Closed | Outbid, list[str]] = {}
    for option, reason in reasons:
        groups.setdefault(reason, []).append(option.group.name)
    return tuple(Rejection(reason, tuple(names)) for reason, names in groups.items())

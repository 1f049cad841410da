"""Raises floors: to each group's minimum, and for pods that fit nowhere."""

from collections import Counter
from collections.abc import Iterable, Mapping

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
from services.cluster.closures import is_backing_off
from services.cluster.limits import RemainingLimits
from services.cluster.rollers import is_contested
from services.cluster.state import ClusterState
from services.decider.demand import Demand, subjects
from services.decider.headroom import measures_of, nodes_short
from services.decider.scale_up.bursts import is_gathering
from services.decider.scale_up.estimator import NodeEstimator
from services.decider.scale_up.options import ExpansionOption, ExpansionOptionCache
from services.decider.scale_up.simulation import ScaleUpSimulation
from services.scheduling.pod_classes import PodClass

MOST_VERDICTS = 200
"""In one event, which has to fit a message. The rest follow in the next decision."""


def raise_to_minimums(cluster: ClusterState) -> list[FloorRaised]:
    raises, limits = [], None
    for group in cluster.groups:
        floor = group.intent.floor
        least = min(group.minimum.min_size, group.spec.max_size - group.intent.claimed)
        is_enforced = (
            group.settings.enforce_node_group_min_size or group.minimum.set_by is not Bound.GROUP
        )
        if (
            floor < least
            and is_enforced
            and not (
                is_backing_off(group.record.back_off, cluster.clock)
                or is_contested(group.intent, cluster.clock)
            )
        ):
            limits = limits or RemainingLimits.upward(cluster.state.settings, cluster.totals())
            if bought := limits.take_up_to(group.footprint, least - floor):
                raises.append(FloorRaised(group.name, floor, floor + bought, (group.minimum,)))
    return raises


class ScaleUpPlan:
    """One plan for all demand, across all groups."""

    def __init__(
        self, cluster: ClusterState, demand: Demand, option_cache: ExpansionOptionCache
    ) -> None:
        self._cluster, self._demand = cluster, demand
        self._estimator: NodeEstimator | None = None
        self.is_gathering = False
        self._headroom = {
            group: each for group in cluster.groups if (each := measures_of(cluster.state, group))
        }
        if (
            demand.pod_counts
            or self._headroom
            or not all(cluster.snapshot.node_infos[node].is_empty for node in demand.vacated)
        ):
            self._options = option_cache.options(cluster)
            self._upcoming_cluster = ScaleUpSimulation(cluster, demand, self._options)
            unmet = self._upcoming_cluster.pod_counts
            self.is_gathering = is_gathering(cluster, demand, self._options, unmet)
            if unmet and not self.is_gathering:
                self._estimator = NodeEstimator(
                    cluster, self._upcoming_cluster.simulation, self._options
                )
                self._estimator.provide(unmet)

    def raises(self) -> list[FloorRaised]:
        if self._estimator is None or not self._estimator.rows:
            return []
        new, awaited = self._placed(self._estimator)
        newest, raises = self._upcoming_cluster.newest, list[FloorRaised]()
        for option in new:
            reasons: tuple[GrowthReason, ...] = (
                *self._expected_among(new[option]),
                PodsPending(dict(new[option]), dict(awaited[option]), newest),
                *(() if raises else self._passed_over(self._estimator)),
            )
            floor = option.group.intent.floor
            raises.append(FloorRaised(option.group.name, floor, floor + option.bought, reasons))
        return raises

    def raises_for_headroom(self) -> list[FloorRaised]:
        """Asked once no pod needs a raise, so that at a limit pods come first."""
        if not self._headroom:
            return []
        cluster, grid, raises = self._cluster, self._upcoming_cluster.simulation.grid, []
        limits = RemainingLimits.upward(cluster.state.settings, cluster.totals())
        for option in self._options:
            if measures := self._headroom.get(group := option.group):
                rows = grid.open_among(self._upcoming_cluster.rows_of(option))
                short = nodes_short(measures, grid, rows, option.template_node.room)
                if bought := limits.take_up_to(group.footprint, min(short, option.stock)):
                    floor, why = group.intent.floor, HeadroomShort(short)
                    raises.append(FloorRaised(group.name, floor, floor + bought, (why,)))
        return raises

    @property
    def left(self) -> Mapping[PodClass, int]:
        """How many pods of each kind no group takes."""
        return self._estimator.left if self._estimator else {}

    def verdicts(self) -> list[PodsJudged]:
        unplaceable = {
            each.subject: each for each in (*self._demand.hopeless, *self._unplaceable())
        }
        logged = self._cluster.state.verdicts.unplaceable
        changed = [each for each in unplaceable.values() if logged.get(each.subject) != each]
        relieved = tuple(subject for subject in logged if subject not in unplaceable)
        return [PodsJudged(tuple(changed[:MOST_VERDICTS]), relieved)] if changed or relieved else []

    def _expected_among(self, shapes: Counter[str]) -> list[GrowthReason]:
        expected = self._demand.expected.items()
        return [
            reason
            for pod_class, reasons in expected
            if pod_class.name in shapes
            for reason in reasons
        ]

    def _placed(
        self, estimator: NodeEstimator
    ) -> tuple[dict[ExpansionOption, Counter[str]], dict[ExpansionOption, Counter[str]]]:
        """For each group that grows, the pods on its new nodes, and those on any of its nodes."""
        upcoming_cluster, growing = (
            self._upcoming_cluster,
            [option for option in self._options if option.bought],
        )
        new = {option: Counter[str]() for option in growing}
        awaited = {option: Counter[str]() for option in growing}
        owners = {
            row: option for option in growing for row in upcoming_cluster.rows_of(option).tolist()
        }
        for option in growing:
            for pod_class, pods in upcoming_cluster.promised.get(
                option, Counter[PodClass]()
            ).items():
                awaited[option][pod_class.name] += pods
        for pod_class, row, pods in upcoming_cluster.simulation.moves[
            upcoming_cluster.mark.moves :
        ]:
            if row in estimator.rows:
                new[estimator.rows[row]][pod_class.name] += pods
            if owner := estimator.rows.get(row) or owners.get(row):
                awaited[owner][pod_class.name] += pods
        return new, {option: +pods for option, pods in awaited.items()}

    def _passed_over(self, estimator: NodeEstimator) -> tuple[PassedOver, ...]:
        pod_classes = list(self._upcoming_cluster.pod_counts)
        rejections = _grouped(
            (option, _why_not(estimator, option, pod_classes))
            for option in self._options
            if not option.bought
        )
        return (PassedOver(rejections),) if rejections else ()

    def _unplaceable(self) -> Iterable[Unplaceable]:
        if (estimator := self._estimator) is None:
            return
        for pod_class in estimator.left:
            if pods := self._demand.pods.get(pod_class):
                reasons = (
                    (option, estimator.refusal(option, pod_class)) for option in self._options
                )
                rejections = _grouped(reasons)
                yield from (Unplaceable(subject, rejections) for subject in subjects(pods))


def _why_not(
    estimator: NodeEstimator, option: ExpansionOption, pod_classes: list[PodClass]
) -> Mismatch | Closed | Outbid:
    if estimator.can_buy(option) and not all(map(option.objection, pod_classes)):
        return Outbid()
    return estimator.refusal(option, pod_classes[0])


def _grouped(
    reasons: Iterable[tuple[ExpansionOption, Mismatch | Closed | Outbid]],
) -> tuple[Rejection, ...]:
    groups: dict[Mismatch | Closed | Outbid, list[str]] = {}
    for option, reason in reasons:
        groups.setdefault(reason, []).append(option.group.name)
    return tuple(Rejection(reason, tuple(names)) for reason, names in groups.items())

"""Translates pods and expansion options into a packing problem, and its answer into batches."""

from typing import NamedTuple

import numpy as np

from events.settings import Settings
from services.cluster.limits import RemainingLimits
from services.cluster.prices import worth_of
from services.decider.packing.mix import cheapest_mix
from services.decider.packing.problem import PackingProblem, Reals
from services.decider.scale_up.options import ExpansionOption
from services.scheduling.node_info import amount_of
from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import PodCounts
from services.scheduling.template_nodes import TemplateNodeInfo

POD_SLOT = {"cpu": 10}
"""What a pod is worth just for being one, since even an empty one takes a slot."""
LEAST_WORTH = 1e-12
"""The packer divides by each pod's worth, which the configured rates could make zero."""


class NodeBatch(NamedTuple):
    """`times` new nodes from any of some equivalent options, each holding these pods."""

    options: list[ExpansionOption]
    pods: PodCounts
    times: int


def batches_for(
    pod_counts: PodCounts,
    options: list[ExpansionOption],
    limits: RemainingLimits,
    settings: Settings,
    thorough: bool = True,
) -> list[NodeBatch]:
    equivalents = equivalent_options(pod_counts, options)
    distinct = [same[0] for same in equivalents]
    classes = [each for each in pod_counts if not all(o.objection(each) for o in distinct)]
    resources = sorted({resource for each in classes for resource in each.requests})
    slot = max(worth_of(POD_SLOT, settings), LEAST_WORTH)
    rooms, groups = [o.template_node.room for o in distinct], [o.group for o in distinct]
    problem = PackingProblem(
        requests=_table([[each.requests.get(name, 0) for each in classes] for name in resources]),
        worths=np.array([worth_of(each.requests, settings) + slot for each in classes]),
        room=_table([[amount_of(room, name) for room in rooms] for name in resources]),
        prices=np.array([option.price for option in distinct]),
        admits=np.array([[not option.objection(each) for each in classes] for option in distinct]),
        peer_sets=np.array(_peer_sets(distinct, classes, resources), np.int64),
        max_increase=np.array([sum(o.max_increase for o in same) for same in equivalents], float),
        footprints=_table([[g.footprint.get(name, 0) for g in groups] for name in limits.left]),
        limits=np.array([max(0, left) for left in limits.left.values()], np.float64),
    )
    counts = np.array([pod_counts[each] for each in classes], np.float64)
    return [
        NodeBatch(equivalents[at], {classes[n]: int(pods[n]) for n in np.flatnonzero(pods)}, times)
        for at, pods, times in cheapest_mix(problem, counts, thorough)
    ]


def equivalent_options(
    pod_counts: PodCounts, options: list[ExpansionOption], by_max_increase: bool = False
) -> list[list[ExpansionOption]]:
    """Splits the options into sets within which these pods would see no difference."""
    resources = {resource for pod_class in pod_counts for resource in pod_class.requests}
    sets: dict[object, list[ExpansionOption]] = {}
    for option in options:
        room = tuple(amount_of(option.template_node.room, resource) for resource in resources)
        suits = tuple(not option.objection(pod_class) for pod_class in pod_counts)
        footprint = frozenset(option.group.footprint.items())
        most = option.max_increase if by_max_increase else 0
        sets.setdefault((option.price, room, suits, footprint, most), []).append(option)
    return list(sets.values())


def _peer_sets(
    options: list[ExpansionOption], pod_classes: list[PodClass], resources: list[str]
) -> list[int]:
    placements = dict.fromkeys(pod_class.placement for pod_class in pod_classes)
    numbers: dict[object, int] = {}

    def number_of(template_node: TemplateNodeInfo) -> int:
        excluded = tuple(template_node.mismatch(each) is not None for each in placements)
        lacking = tuple(not amount_of(template_node.room, name) for name in resources)
        return numbers.setdefault((excluded, lacking), len(numbers))

    return [number_of(option.template_node) for option in options]


def _table(rows: list[list[int]]) -> Reals:
    return np.array(rows, np.float64)

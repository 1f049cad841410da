"""Puts pods and offers to the packer as numbers, and its answer back into words."""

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
"""The packer divides by worths, whatever rates were stated."""


class NodeBatch(NamedTuple):
    options: list[ExpansionOption]
    pods: PodCounts
    """On each node."""
    times: int


def batches_for(
    pod_counts: PodCounts,
    options: list[ExpansionOption],
    limits: RemainingLimits,
    settings: Settings,
    thorough: bool = True,
) -> list[NodeBatch]:
    classes = alike(pod_counts, options)
    firsts = [same[0] for same in classes]
    pod_classes = [
        pod_class
        for pod_class in pod_counts
        if not all(option.objection(pod_class) for option in firsts)
    ]
    resources = sorted({resource for pod_class in pod_classes for resource in pod_class.requests})
    slot = max(worth_of(POD_SLOT, settings), LEAST_WORTH)
    problem = PackingProblem(
        needs=_table(
            [[pod_class.requests.get(name, 0) for pod_class in pod_classes] for name in resources]
        ),
        worths=np.array(
            [worth_of(pod_class.requests, settings) + slot for pod_class in pod_classes]
        ),
        room=_table(
            [[amount_of(o.template_node.room, name) for o in firsts] for name in resources]
        ),
        prices=np.array([option.price for option in firsts]),
        admits=np.array(
            [[not option.objection(pod_class) for pod_class in pod_classes] for option in firsts]
        ),
        leagues=np.array(_leagues(firsts, pod_classes, resources), np.int64),
        stock=np.array([sum(option.stock for option in same) for same in classes], np.float64),
        footprints=_table(
            [[o.group.footprint.get(name, 0) for o in firsts] for name in limits.left]
        ),
        limits=np.array([max(0, left) for left in limits.left.values()], np.float64),
    )
    counts = np.array([pod_counts[pod_class] for pod_class in pod_classes], np.float64)
    return [
        NodeBatch(
            classes[candidate], {pod_classes[n]: int(pods[n]) for n in np.flatnonzero(pods)}, times
        )
        for candidate, pods, times in cheapest_mix(problem, counts, thorough)
    ]


def alike(
    pod_counts: PodCounts, options: list[ExpansionOption], by_stock: bool = False
) -> list[list[ExpansionOption]]:
    """The offers, in classes within which these pods would see no difference."""
    resources = {resource for pod_class in pod_counts for resource in pod_class.requests}
    classes: dict[object, list[ExpansionOption]] = {}
    for option in options:
        room = tuple(amount_of(option.template_node.room, resource) for resource in resources)
        suits = tuple(not option.objection(pod_class) for pod_class in pod_counts)
        size = frozenset(option.group.footprint.items()), option.stock if by_stock else 0
        classes.setdefault((option.price, room, suits, size), []).append(option)
    return list(classes.values())


def _leagues(
    options: list[ExpansionOption], pod_classes: list[PodClass], resources: list[str]
) -> list[int]:
    placements = dict.fromkeys(pod_class.placement for pod_class in pod_classes)
    numbers: dict[object, int] = {}

    def league_of(template_node: TemplateNodeInfo) -> int:
        barred = tuple(template_node.mismatch(each) is not None for each in placements)
        lacking = tuple(not amount_of(template_node.room, name) for name in resources)
        return numbers.setdefault((barred, lacking), len(numbers))

    return [league_of(option.template_node) for option in options]


def _table(rows: list[list[int]]) -> Reals:
    return np.array(rows, np.float64)

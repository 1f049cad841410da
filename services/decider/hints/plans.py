"""Which of a scale-up's nodes are worth a hint, and what each of them is to hold."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from events.cluster import Pod
from events.hints import MOST_HINTED, NodesPlanned
from events.state import State
from services.decider.scale_up.options import ExpansionOption
from services.decider.scale_up.suitability import Suitability
from services.scheduling.pod_classes import PodClass


class NewNode(NamedTuple):
    """A node that a scale-up adds, with the pods that were packed onto it."""

    option: ExpansionOption
    pods: list[tuple[PodClass, Pod]]


def is_hinting(state: State, pods: int = 0) -> bool:
    """Whether the scheduler can be told of a plan, for that many pods."""
    is_on = state.hints.allowed and state.settings.scheduler_hints and not state.settings.shadow
    return is_on and max(pods, len(state.pods_on[""])) <= MOST_HINTED


def plans(nodes: Sequence[NewNode], suitability: Suitability) -> list[NodesPlanned]:
    contested = _contested(nodes, suitability)
    by_group: dict[str, list[dict[str, int]]] = {}
    for option, pods in nodes:
        if contested[option] and pods:
            subjects = Counter(pod.subject for _, pod in pods)
            by_group.setdefault(option.group.name, []).append(dict(subjects))
    return [NodesPlanned(group, tuple(planned)) for group, planned in by_group.items()]


def _contested(
    nodes: Sequence[NewNode], suitability: Suitability
) -> Mapping[ExpansionOption, bool]:
    """Whether the order in which the scheduler takes the pods could leave one of them out.

    It cannot if the pods that suit an option are all alike, or were all packed onto one node.
    """
    homes: dict[PodClass, set[int]] = {}
    for number, node in enumerate(nodes):
        for pod_class, _ in node.pods:
            homes.setdefault(pod_class, set()).add(number)
    options = list(dict.fromkeys(node.option for node in nodes))
    suits = suitability.suits(homes, in_any_zone=True)[suitability.rows(options)]

    def is_contested(row: list[bool]) -> bool:
        rivals = [each for each, is_suited in zip(homes, row, strict=True) if is_suited]
        kinds = {(each.placement, each.claims, *each.requests.items()) for each in rivals}
        return len(kinds) > 1 and len(set().union(*map(homes.__getitem__, rivals))) > 1

    return dict(zip(options, map(is_contested, suits.tolist()), strict=True))

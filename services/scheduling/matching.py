"""The scheduler's filters that need only a pod and a node: selectors, taints and volumes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from events.cluster import Node
from events.reasons import DeviceCause, DeviceMisfit, Filter, Mismatch
from events.shapes import NODE_NAME, Requirement, Selector, Taint, Toleration

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
CORDON = Taint("node.kubernetes.io/unschedulable")
TOLERATES_ALL = (Toleration(operator="Exists"),)

Terms = tuple[Selector, ...]
"""Node selector terms. A node matches if it matches any one of them."""

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")

Label = tuple[str, str] | None
"""A label's key and value, as the key of an index. None holds what no one label can find."""


@dataclass(frozen=True, eq=False, slots=True)
class Placement:
    """A pod's constraints on a node's labels and taints. `PodClasses` makes equal ones once."""

    selector: Selector
    terms: Terms | None
    tolerations: tuple[Toleration, ...]
    volume_terms: tuple[Terms, ...]
    pins: tuple[tuple[str, Terms], ...] = ()
    """For each device claim that is allocated already, the nodes that reach its devices."""

    @property
    def size(self) -> int:
        """How many expressions a node is tested against."""
        alternatives = ((self.selector,), self.terms or (), *self.volume_terms)
        return sum(len(term) for terms in alternatives for term in terms)


def meets(requirement: Requirement, value: str | None) -> bool:
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case operator:
            return len(requirement.values) == 1 and _compares(value, operator, *requirement.values)


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(meets(each, labels.get(each.key)) for each in selector)


def labels_for(selector: Selector | None) -> Iterable[Label]:
    """The index keys to look under. Whatever the selector matches is under exactly one."""
    if selector is None:
        return ()
    for requirement in selector:
        if requirement.operator == "In":
            return [(requirement.key, value) for value in dict.fromkeys(requirement.values)]
    return (None,)


def label_of(node: Node, key: str) -> str | None:
    return node.name if key == NODE_NAME else node.labels.get(key)


def hard_taints(node: Node) -> tuple[Taint, ...]:
    taints = tuple(taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    return (*taints, CORDON) if node.cordoned else taints


def untolerated(tolerations: tuple[Toleration, ...], taints: Iterable[Taint]) -> Taint | None:
    for taint in taints:
        if not any(_tolerates(toleration, taint) for toleration in tolerations):
            return taint
    return None


def mismatch(placement: Placement, node: Node) -> Mismatch | None:
    for terms in ((placement.selector,), placement.terms):
        if terms is not None and (key := _unmet_by_all(terms, node)) is not None:
            return Mismatch(Filter.SELECTOR, key)
    if taint := untolerated(placement.tolerations, hard_taints(node)):
        return Mismatch(Filter.TAINT, taint.key)
    for terms in placement.volume_terms:
        if (key := _unmet_by_all(terms, node)) is not None:
            return Mismatch(Filter.VOLUME, key)
    for claim, terms in placement.pins:
        if not selects(terms, node):
            return Mismatch(Filter.DEVICE, devices=DeviceMisfit(DeviceCause.ELSEWHERE, claim))
    return None


def selects(terms: Terms, node: Node) -> bool:
    return _unmet_by_all(terms, node) is None


def _unmet_by_all(terms: Terms, node: Node) -> str | None:
    """None if a term matches the node, or else a label key on which the last term fails."""
    key: str | None = ""
    for term in terms:
        key = next((each.key for each in term if not meets(each, label_of(node, each.key))), None)
        if key is None:
            break
    return key


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    if toleration.operator == "Equal":
        return toleration.value == taint.value
    operator = toleration.operator
    return operator == "Exists" or _compares(taint.value, operator, toleration.value)


def _compares(value: str | None, operator: str, bound: str) -> bool:
    if value is None or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound)):
        return False
    return {"Gt": int(value) > int(bound), "Lt": int(value) < int(bound)}.get(operator, False)

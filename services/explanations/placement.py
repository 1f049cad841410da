"""Every filter that a group's next node would fail for a pod, each by name and with its fix.

A decision logs only the first for each group. That does not tell which group is nearest to taking
the pod, so the rest is worked out here, when someone asks.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from difflib import SequenceMatcher
from enum import IntEnum
from typing import NamedTuple

from events.cluster import Node, Pod
from events.reasons import Closed, Closure, DeviceCause, Filter, Mismatch, Outbid
from events.shapes import NODE_NAME, Requirement, Selector, Taint, Toleration
from events.wording import listed
from services.cluster.state import ClusterState
from services.explanations.advice import Action, Advice, Diagnosis, Fix
from services.explanations.limits import as_quantity, in_words
from services.explanations.pods import diagnose_refusal
from services.explanations.selectors import spell, spell_requirement, spell_taint
from services.scheduling.matching import (
    HOSTNAME,
    TOLERATES_ALL,
    ZONE,
    Placement,
    Terms,
    hard_taints,
    label_of,
    meets,
    untolerated,
)
from services.scheduling.node_info import amount_of
from services.scheduling.node_labels import UNNAMED
from services.scheduling.template_nodes import TemplateNodeInfo
from services.scheduling.volumes import storage_of

MOST_VALUES = 8
TYPO, NAME_TYPO = 0.7, 0.85
"""How alike two values, or two names, must be for one to pass as a slip for the other."""


class Distance(IntEnum):
    """How far a failed filter puts a group from being the one that the pod was written for."""

    CLOSED = 0
    NEIGHBOURS = 1
    SIZE = 2
    TAINT = 3
    SELECTOR = 4
    HARDWARE = 5
    """The node lacks a kind of resource or device altogether, or cannot reach a volume."""


class FailedFilter(NamedTuple):
    """One thing that keeps a group from adding a node for a pod."""

    distance: Distance
    reason: Mismatch | Closed | Outbid
    diagnosis: Diagnosis
    gap: float = 0.5
    """From 0 to 1: by how much it fails, to tell apart groups that fail in the same way."""


def from_reason(reason: Mismatch | Closed | Outbid, group: str) -> FailedFilter:
    gap = 0 if reason == Closed(Closure.AT_MAXIMUM) else 0.5
    return FailedFilter(distance_of(reason), reason, diagnose_refusal(reason, group), gap)


def distance_of(reason: Mismatch | Closed | Outbid) -> Distance:
    if not isinstance(reason, Mismatch):
        return Distance.CLOSED
    if reason.devices and reason.devices.cause is not DeviceCause.NO_DEVICES:
        return Distance.SIZE
    return {
        Filter.NEIGHBOURS: Distance.NEIGHBOURS,
        Filter.RESOURCE: Distance.SIZE,
        Filter.TAINT: Distance.TAINT,
        Filter.SELECTOR: Distance.SELECTOR,
    }.get(reason.filter, Distance.HARDWARE)


def rank_of(failed: list[FailedFilter]) -> list[float]:
    """Lower is nearer. Any number of lesser faults is nearer than one greater fault."""
    return [sum(1 + f.gap for f in failed if f.distance is each) for each in reversed(Distance)]


class PodFilters:
    """The filters that need no other pod, for one pod and the next node of each group."""

    def __init__(
        self, cluster: ClusterState, pod: Pod, template_nodes: Mapping[str, TemplateNodeInfo]
    ) -> None:
        state, snapshot = cluster.state, cluster.snapshot
        self._template_nodes = template_nodes
        self._pod_class = snapshot.class_of(state, pod)
        self._volumes = {
            claim: Placement((), None, TOLERATES_ALL, terms)
            for claim in pod.volume_claims
            if (terms := storage_of(state, [claim], snapshot.pools).terms)
        }
        self._nodes = [node for each in template_nodes.values() for node in each.zones.values()]
        self._causes: dict[Requirement | str, str] = {}
        self._meant: dict[str, str] = {}
        self._resources = _resources_of(template_nodes.values())

    def failed_by(self, group: str) -> list[FailedFilter]:
        """In the group's best zone, the greatest fault first."""
        by_zone = (list(self._in_zone(group, zone)) for zone in self._template_nodes[group].zones)
        failed = [*min(by_zone, key=rank_of), *self._shortages(group)]
        return sorted(failed, key=lambda each: -each.distance)

    def _in_zone(self, group: str, zone: str) -> Iterator[FailedFilter]:
        template_node, placement = self._template_nodes[group], self._pod_class.placement
        node = template_node.zones[zone]
        yield from self._unmet(placement.selector, group, node)
        if placement.terms is not None:
            terms = (self._unmet(term, group, node) for term in placement.terms)
            yield from min(terms, key=rank_of, default=[_no_terms()])
        for taint in hard_taints(node):
            if untolerated(placement.tolerations, [taint]):
                yield _untolerated(taint, placement.tolerations, group)
        for claim, volume in self._volumes.items():
            if zone not in template_node.zones_for(volume):
                yield _out_of_reach(claim, volume.volume_terms, group, node)

    def _unmet(self, selector: Selector, group: str, node: Node) -> list[FailedFilter]:
        unmet = (each for each in selector if not meets(each, label_of(node, each.key)))
        return [self._selector(each, group, node) for each in unmet]

    def _selector(self, requirement: Requirement, group: str, node: Node) -> FailedFilter:
        key, value = requirement.key, label_of(node, requirement.key)
        if requirement not in self._causes:
            self._causes[requirement] = explain_selector(requirement, self._nodes)
        fix, gap = Advice(Action.UNSELECT, group, key), 0.6
        if requirement.operator == "In" and value and value != UNNAMED:
            alike = max((_likeness(value, v) for v in requirement.values[:MOST_VALUES]), default=0)
            # A pod is less likely to be right about its zone than about its kind of node.
            gap = 1 - alike if alike > TYPO else 0.4 if key == ZONE else 0.5
            fix = Advice(Action.SELECT, group, key, value)
        elif (meant := self._meant_label(key)) in node.labels:
            fix = Advice(Action.CORRECT, group, key, meant)
            gap = 0 if meets(requirement, node.labels[meant]) else 0.5
        diagnosis = Diagnosis(self._causes[requirement], fix)
        return FailedFilter(Distance.SELECTOR, Mismatch(Filter.SELECTOR, key), diagnosis, gap)

    def _meant_label(self, key: str) -> str:
        if key not in self._meant:
            self._meant[key] = _meant(key, {each for node in self._nodes for each in node.labels})
        return self._meant[key]

    def _shortages(self, group: str) -> Iterator[FailedFilter]:
        template_node = self._template_nodes[group]
        for resource, asked in self._pod_class.requests.items():
            if asked <= (room := amount_of(template_node.room, resource)):
                continue
            if whole := template_node.allocatable.get(resource):
                yield _too_small(group, resource, asked, room, whole)
            else:
                yield self._lacking(group, resource)
        if self._pod_class.claims:
            only_claims = replace(self._pod_class, requests={"pods": 1})
            if (found := template_node.shortage(only_claims, in_any_zone=True)) and found.devices:
                yield from_reason(found, group)

    def _lacking(self, group: str, resource: str) -> FailedFilter:
        if resource not in self._causes:
            self._causes[resource] = explain_lack(resource, self._template_nodes.values())
        fix, gap = Advice(Action.DECLARE, group, resource), 0.5
        if self._template_nodes[group].room.get(meant := _meant(resource, self._resources)):
            fix, gap = Advice(Action.CORRECT, group, resource, meant), 0
        reason = Mismatch(Filter.UNDECLARED, resource)
        return FailedFilter(Distance.HARDWARE, reason, Diagnosis(self._causes[resource], fix), gap)


def _resources_of(template_nodes: Iterable[TemplateNodeInfo]) -> set[str]:
    return {name for each in template_nodes for name, amount in each.room.items() if amount}


def explain_lack(resource: str, template_nodes: Iterable[TemplateNodeInfo]) -> str:
    """For a group without the resource. Only if all lack it may a declaration be missing."""
    if resource in (known := _resources_of(template_nodes)):
        return f"a new node has no {resource}"
    return f"no group declares {resource}{_slip_for(resource, known)}"


def explain_selector(requirement: Requirement, nodes: list[Node]) -> str:
    """`nodes` are the groups' next ones. The words are the same for each group that fails."""
    key, wanted = requirement.key, spell_requirement(requirement)
    values = dict.fromkeys(label_of(node, key) for node in nodes)
    if any(meets(requirement, value) for value in values):
        return f"a new node would not meet the pod's selector {wanted}"
    if UNNAMED in values:
        return f"the pod selects {wanted}, which no new node can be"
    if known := sorted(value for value in values if value is not None):
        only = listed(known, MOST_VALUES)
        return f"the pod selects {wanted}, and the groups have only {key}={only}"
    keys = {each for node in nodes for each in node.labels}
    return f"the pod selects {wanted}, and no group has that label{_slip_for(key, keys)}"


def _slip_for(name: str, known: set[str]) -> str:
    meant = _meant(name, known)
    return meant and f" (did you mean {meant}?)"


def _meant(name: str, known: set[str]) -> str:
    """The known name that an unknown one is probably a slip for. Empty if there is none."""
    if name in known:
        return ""
    closest = max(sorted(known), key=lambda each: _likeness(name, each), default="")
    return closest if _likeness(name, closest) >= NAME_TYPO else ""


def _likeness(one: str, other: str) -> float:
    """Half of it ignores the letters' order, or two swapped ones would part short words."""
    matcher = SequenceMatcher(None, one.lower(), other.lower())
    return (matcher.ratio() + matcher.quick_ratio()) / 2


def _no_terms() -> FailedFilter:
    cause = "the pod's node affinity has no term that a node could meet"
    diagnosis = Diagnosis(cause, "Give its nodeSelectorTerms a valid term, or remove them.")
    return FailedFilter(Distance.SELECTOR, Mismatch(Filter.SELECTOR), diagnosis)


def _untolerated(taint: Taint, tolerations: Iterable[Toleration], group: str) -> FailedFilter:
    failed = from_reason(Mismatch(Filter.TAINT, taint.key), group)
    cause, gap = failed.diagnosis.cause, failed.gap
    if near := next((each for each in tolerations if each.key == taint.key), None):
        own = spell_taint(Taint(near.key, near.value, near.effect)).removesuffix(":")
        cause, gap = f"{cause} (it is {spell_taint(taint)}, and the pod tolerates {own})", 0.25
    fix = Advice(Action.TOLERATE, group, spell_taint(taint))
    return failed._replace(diagnosis=Diagnosis(cause, fix), gap=gap)


def _too_small(group: str, resource: str, asked: int, room: int, whole: int) -> FailedFilter:
    failed = from_reason(Mismatch(Filter.RESOURCE, resource), group)
    has = in_words(resource, room) + " beside its DaemonSets" * (room < whole)
    figures = f"the pod asks for {in_words(resource, asked)}, and it has {has}"
    fix: Fix = Advice(Action.LOWER_REQUEST, group, resource, as_quantity(resource, room))
    if not room:
        fix = f"Have the DaemonSets of {group} take less, or add a group of larger machines."
    diagnosis = Diagnosis(f"{failed.diagnosis.cause} ({figures})", fix)
    return failed._replace(diagnosis=diagnosis, gap=1 - room / asked)


def _out_of_reach(
    claim: str, volume_terms: tuple[Terms, ...], group: str, node: Node
) -> FailedFilter:
    def unmet(term: Selector) -> Selector:
        return tuple(each for each in term if not meets(each, label_of(node, each.key)))

    closest = (min(map(unmet, terms), key=len, default=()) for terms in volume_terms)
    needed = next(filter(None, closest), ())
    first = needed[0] if needed else Requirement("", "")
    cause = f"the volume of the claim {claim} needs a node with {spell(needed)}"
    fix: Fix = f"Add a group whose nodes reach the volume of {claim}, or free storage for it."
    if first.key in (HOSTNAME, NODE_NAME) and first.operator == "In":
        cause = f"the volume of the claim {claim} is tied to node {listed(first.values)}"
        fix = "Make room on that node. If it is gone and the data may be lost, delete the claim."
    elif first.operator == "In" and first.values:
        fix = Advice(Action.ADD_GROUP, group, first.key, first.values[0])
    elif not needed:
        cause = f"no node can reach the volume of the claim {claim}"
    reason = Mismatch(Filter.VOLUME, first.key)
    return FailedFilter(Distance.HARDWARE, reason, Diagnosis(cause, fix))

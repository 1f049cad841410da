"""Why a pod that runs would fit on no other node."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from events.cluster import Node, Pod
from events.wording import counted, listed
from services.cluster.baseline import baseline
from services.cluster.state import ClusterState
from services.explanations.limits import in_words
from services.explanations.neighbours import diagnose_rule
from services.explanations.selectors import spell, spell_taint
from services.explanations.volumes import diagnose_claim
from services.scheduling.matching import (
    TOLERATES_ALL,
    Placement,
    hard_taints,
    mismatch,
    untolerated,
)
from services.scheduling.pod_classes import PodClass


class NoRoomCause(NamedTuple):
    """The first filter that leaves a pod no node, were it to move alone."""

    sentence: str
    resource: str = ""
    """Set if a lower request for this resource would get the pod past that filter."""


def explain_no_room(cluster: ClusterState, pod: Pod) -> NoRoomCause:
    state, snapshot = cluster.state, cluster.snapshot
    pod_class = snapshot.replacement_of(state, pod, snapshot.class_of(state, pod), ())
    if claim := pod_class.storage.unavailable:
        return NoRoomCause(f"It could not start again: {diagnose_claim(state, claim).cause}.")
    simulation = baseline(cluster, excluding=pod.node, new_classes=[pod_class])
    if pod.node in snapshot.node_infos:
        simulation.drain(pod.node)
    grid, nodes = simulation.grid, snapshot.table.nodes
    if not (left := grid.preference > 0).any():
        return NoRoomCause("No other node takes pods.")
    staying = [nodes[row] for row in np.flatnonzero(left).tolist()]
    for resource, asked in pod_class.requests.items():
        if asked and not any(node.allocatable.get(resource) for node in staying):
            return NoRoomCause(f"No other node that stays has any {resource}.")
    if not (left := left & grid.admits(pod_class.placement, slice(None))).any():
        return NoRoomCause(_unsuited(pod, pod_class, staying))
    # A device is what the pod is there for, so its shortage is told before that of cores.
    for resource, asked in sorted(pod_class.requests.items(), key=lambda r: "/" not in r[0]):
        free = grid.free(resource)
        if (most := max(0, int(free[left].max()))) < asked:
            return NoRoomCause(
                f"It asks for {in_words(resource, asked)} of {resource}, and the most that is free "
                f"on {counted(int(left.sum()), 'other node')} that it could use is "
                f"{in_words(resource, most)}.",
                resource if most else "",
            )
        left &= free >= asked
    if simulation.fits(pod_class).any():
        return NoRoomCause(
            "It would fit alone, but other pods that have to move need the same room."
        )
    row = int(left.argmax())
    if (rule := simulation.inter_pod.failed_rule(pod_class, row)) is None:
        return NoRoomCause("No node that has room for it could give it the devices that it claims.")
    cause = diagnose_rule(cluster, pod, rule, nodes[row], []).cause
    return NoRoomCause(f"Node {nodes[row].name} has room, but {cause}.")


def _unsuited(pod: Pod, pod_class: PodClass, nodes: list[Node]) -> str:
    own = pod_class.placement
    by_labels = Placement(own.selector, None, TOLERATES_ALL, ())
    if not (nodes := [node for node in nodes if not mismatch(by_labels, node)]):
        return f"No other node that stays meets its selector {spell(own.selector)}."
    by_labels = replace(by_labels, terms=own.terms)
    if not (nodes := [node for node in nodes if not mismatch(by_labels, node)]):
        terms = " or ".join(map(spell, (own.terms or ())[:3]))
        return f"No other node that stays meets its node affinity {terms}."
    taints = [untolerated(own.tolerations, hard_taints(node)) for node in nodes]
    if (taint := taints[0]) and all(taints):
        name = nodes[0].name
        return f"It tolerates no other node that it selects: {name} has {spell_taint(taint)}."
    if own.volume_terms:
        return f"No other node that suits it reaches the volumes of {listed(pod.volume_claims)}."
    return "No other node that suits it reaches the devices that are allocated to it."

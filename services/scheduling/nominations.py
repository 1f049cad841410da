"""Whether a node can take the pods that are nominated for it."""

from collections.abc import Mapping, Sequence
from functools import partial

from events.cluster import Node, Pod, PodPhase
from events.shapes import Shape
from services.scheduling.matching import matches, mismatch
from services.scheduling.node_info import UNLIMITED, amount_of, total_requests
from services.scheduling.pod_classes import PodClass
from services.scheduling.room import DevicesOf, Room


def refused_nominees(
    node: Node,
    is_up: bool,
    allocatable: Mapping[str, int],
    pods: Sequence[tuple[Pod, PodClass]],
    devices: DevicesOf,
) -> frozenset[str]:
    """The nominated pods that would not fit, even once every pod that they may preempt has gone."""
    staying = [each for pod, each in pods if pod.phase is PodPhase.BOUND]
    nominees = [(pod, each) for pod, each in pods if pod.phase is PodPhase.NOMINATED]
    refused: list[str] = []
    # Preemption frees no devices, so every nominee draws on the same ones.
    unallocated = Room(lambda _: UNLIMITED, devices)
    for pod, pod_class in sorted(nominees, key=lambda each: -each[1].shape.priority):
        shape = pod_class.shape
        rivals = [o for o in staying if not shape.preempts or o.shape.priority >= shape.priority]
        taken = total_requests((rival, 1) for rival in rivals)
        has_room = not Room(partial(_left, allocatable, taken), devices).misfit(pod_class)
        is_open = is_up and not (node.deleting or mismatch(pod_class.placement, node))
        clashes = (_clash(shape, each.shape, node) for each in rivals)
        if is_open and has_room and not any(clashes) and unallocated.reserve(pod_class):
            staying.append(pod_class)
        else:
            refused.append(pod.name)
    return frozenset(refused)


def _left(allocatable: Mapping[str, int], taken: Mapping[str, int], resource: str) -> int:
    return amount_of(allocatable, resource) - taken.get(resource, 0)


def _clash(one: Shape, other: Shape, node: Node) -> bool:
    shares_a_port = any(
        (a.port, a.protocol) == (b.port, b.protocol) and (a.ip == b.ip or not (a.ip and b.ip))
        for a in one.host_ports
        for b in other.host_ports
    )
    return shares_a_port or _repels(one, other, node) or _repels(other, one, node)


def _repels(one: Shape, other: Shape, node: Node) -> bool:
    return any(
        term.topology_key in node.labels
        and (other.namespace in term.namespaces or term.namespace_selector == ())
        and matches(term.selector, other.labels)
        for term in one.anti_affinity
    )

"""Evacuations in words: what one asks for, why it is refused, and what keeps its nodes."""

from collections.abc import Iterator

from events.cluster import Maintenance, Pod
from events.evacuations import Evacuation, Source
from events.reasons import Need, Needed, NoRoom, UnremovableReason, Verb
from events.state import State
from events.wording import listed
from services.cluster.state import ClusterState
from services.disruption.breadth import Breadth, Mistake, breadth_of, known_values
from services.disruption.order_requests import order_requests, recurs, target_of
from services.explanations.advice import Diagnosis
from services.explanations.groups import diagnose_pause
from services.explanations.nodes import Explanation, diagnose_reason
from services.kube.selectors import format_selector
from services.policies.evacuations import (
    FORCE_EVACUATE,
    MOST_ANNOTATIONS,
    NODE_KEYS,
    PREFIX,
    is_malformed,
)
from services.scheduling.matching import HOSTNAME, ZONE

SELECTOR_EXAMPLE = "topology.kubernetes.io/zone=eu-west-1a"


def subject_of(order: Evacuation) -> str:
    """The order's nodes, selector or group."""
    if order.nodes:
        return listed(list(order.nodes))
    return order.group or format_selector(order.selector)


def describe_order(order: Evacuation) -> str:
    why = f" ({order.why})" if order.why else ""
    return f"{order.who} ordered `{order.verb} {subject_of(order)}`{why}"


def how_to_cancel(order: Evacuation) -> str:
    key = order.who.rpartition(" ")[2]
    if order.source is Source.COMMAND:
        return f"Cancel it with `tidemark cancel {order.id}`."
    if order.source is Source.MAINTENANCE:
        return (
            f"To cancel it, clear the node's condition {Maintenance.PLANNED}, or set the group's "
            "`replace-for-maintenance` to false."
        )
    if order.verb is Verb.RETIRE:
        return f"To cancel it, take {key} off {order.group}."
    target = f"node {subject_of(order)}" if order.nodes else "namespace kube-system"
    return f"Cancel it with `kubectl annotate {target} {key}-`."


def diagnose_closure(order: Evacuation) -> Diagnosis:
    return Diagnosis(f"closed to growth, since {describe_order(order)}", how_to_cancel(order))


def what_keeps(cluster: ClusterState, node: str) -> UnremovableReason | None:
    """The logged obstacle of a node that an order covers."""
    return cluster.state.evacuations.standing[cluster.evacuating[node].id].kept.get(node)


def diagnose_kept(state: State, reason: UnremovableReason, group: str) -> Diagnosis:
    """Why a node of that group stays although it is ordered away."""
    match reason:
        case NoRoom(pod=name) if name in state.pods:
            return Diagnosis(*_no_room(state, state.pods[name]))
        case Needed(why=Need.ZONE_BALANCE):
            return Diagnosis(
                "its group keeps its zones even, so the provider would launch there again and end "
                "other machines undrained",
                f"Take the zone out of {group} at the provider.",
            )
        case Needed(why=Need.HELD) if group in state.groups:
            return diagnose_pause(state, state.groups[group]) or diagnose_reason(reason, group)
    return diagnose_reason(reason, group)


def explain_kept(state: State, reason: UnremovableReason, group: str = "its group") -> Explanation:
    cause, fix = diagnose_kept(state, reason, group)
    return Explanation(cause, str(fix))


def _no_room(state: State, pod: Pod) -> Explanation:
    shape, node = state.shape_of(pod), state.nodes.get(pod.node)
    for name in pod.volume_claims:
        claim = state.volume_claims.get(name)
        volume = state.volumes.get(claim.volume) if claim and not claim.ephemeral else None
        if volume and volume.node_terms:
            return Explanation(
                f"pod {pod.name} has no room on any node that reaches its volume {name}",
                "Restore the volume elsewhere, or let a group that reaches it grow.",
            )
    for key in (each.topology_key for each in shape.spread if each.topology_key != HOSTNAME):
        place = f"{key}={node.labels.get(key, '')}" if node else key
        return Explanation(
            f"pod {pod.name} has no room elsewhere, with {place} still counting in its spread",
            "Set that constraint's whenUnsatisfiable to ScheduleAnyway until the nodes have gone.",
        )
    terms = (*shape.node_selector, *(each for term in shape.node_terms or () for each in term))
    if keys := list(dict.fromkeys(each.key for each in terms)):
        return Explanation(
            f"pod {pod.name} selects nodes by {listed(keys)}, and none has room or can be added",
            "Change the pod's selector, or let a group with such nodes grow.",
        )
    return Explanation(
        f"pod {pod.name} fits on no node that stays, and no group can add one for it",
        "Raise the maximum of a group whose nodes suit the pod, or add such a group.",
    )


def explain_mistake(cluster: ClusterState, order: Evacuation, breadth: Breadth) -> Explanation:
    what = subject_of(order)
    force = "pass --force" if order.source is Source.COMMAND else f"use {FORCE_EVACUATE} instead"
    if order.verb is Verb.RETIRE and order.source is not Source.COMMAND:
        force = "run `tidemark retire --force`"
    match breadth.mistake:
        case Mistake.MATCHES_NOTHING:
            cause = f"{what} matches no node or group that Tidemark sizes"
            return Explanation(cause, _known_labels(cluster, order))
        case Mistake.MATCHES_EVERYTHING:
            cause = f"{what} matches every node and leaves no group open, so no pod could move"
            return Explanation(cause, _known_labels(cluster, order))
        case Mistake.SPARES_NOTHING:
            cause = f"{what} makes an exception for a label that no node or group has"
            return Explanation(cause, f"{_known_labels(cluster, order)} If it is meant, {force}.")
        case Mistake.CLOSES_EVERY_GROUP:
            return Explanation(
                f"without {what}, no group could add a node for any pod",
                f"Add a group elsewhere first. To stop all growth, {force}.",
            )
    return Explanation(
        f"with {what}, {breadth.nodes} of {breadth.of} nodes would be ordered away, over half",
        f"Narrow it, or let other orders finish. If it is meant, {force}.",
    )


def _known_labels(cluster: ClusterState, order: Evacuation) -> str:
    state, word = cluster.state, subject_of(order)
    if word in state.nodes:
        return f"That is a node. To remove it, run `tidemark remove {word}`."
    if word in known_values(state, ZONE):
        return f"That is a zone. Write {ZONE}={word}."
    values = {each.key: sorted(known_values(state, each.key)) for each in order.selector}
    told = [
        f"{key} is one of {listed(found, 8)}" if found else f"no node has the label {key}"
        for key, found in values.items()
    ]
    return f"Check its spelling: {'; '.join(told)}."


def ignored_annotations(cluster: ClusterState) -> Iterator[tuple[str, Explanation]]:
    """Each object whose annotation asks for an evacuation and gets none, and why."""
    state, write_true = cluster.state, "Write `true`, or `true: REASON`."
    for each in state.evacuations.annotated:
        if not each.selector:
            cause = f"{each.key} is no label selector, or is one of over {MOST_ANNOTATIONS}"
            yield "kube-system", Explanation(cause, f"Write it as `{SELECTOR_EXAMPLE}: REASON`.")
    for name, group in state.groups.items():
        if is_malformed(group.tags.get(Verb.RETIRE, "false")):
            yield name, Explanation(f"{PREFIX}{Verb.RETIRE} cannot be read", write_true)
    for node in cluster.marked_nodes:
        for key in filter(node.annotations.__contains__, NODE_KEYS):
            if is_malformed(node.annotations[key]):
                yield node.name, Explanation(f"{key} cannot be read", write_true)
            elif cluster.group_of.get(node.name) not in state.intents:
                cause = f"{key} is on a node of no group that Tidemark sizes"
                yield node.name, Explanation(cause, "Drain and delete the node yourself.")
    standing = set(map(target_of, state.evacuations.orders()))
    for order, forced in order_requests(cluster):
        if target_of(order) in standing:
            continue
        if order.nodes:
            if recurs(cluster, order):
                yield subject_of(order), _explain_recurrence(order)
        elif (breadth := breadth_of(cluster, order)).is_refused(forced=forced):
            yield order.group or "kube-system", explain_mistake(cluster, order, breadth)


def _explain_recurrence(order: Evacuation) -> Explanation:
    return Explanation(
        f"{Maintenance.PLANNED} waits until the node is an hour old, since the node may itself "
        "have replaced one that had that condition",
        f"To remove it now, run `tidemark remove {subject_of(order)}`.",
    )

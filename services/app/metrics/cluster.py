"""Cluster-wide gauges: nodes, unschedulable pods, open removals, pauses and malformed input."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import Metric

from events.cluster import Node, PodPhase
from events.groups import MachinePhase
from events.ledger import Stage
from events.state import State
from events.wording import code_of
from services.app.metrics.families import gauge, gauges
from services.cluster.ownership import node_of
from services.cluster.readiness import is_starting, is_tolerable, unregistered_since
from services.cluster.timers import running_delays
from services.common.clock import Clock
from services.explanations.groups import set_aside
from services.policies import policy_errors
from services.scheduling.node_info import is_up

STATES = ("ready", "unready", "notStarted", "unregistered", "longUnregistered")


def cluster_gauges(state: State, now: datetime) -> Iterator[Metric]:
    yield from _demand(state)
    yield from _hints(state)
    yield from _removals(state, Clock(now))
    yield from _malformed(state)
    meaning = "Other autoscalers that are live on Tidemark's groups."
    yield gauge("tidemark_other_autoscalers", meaning, len(state.orders.other_autoscalers))
    is_paused = bool(state.orders.operators_pauses_on())
    yield gauge("tidemark_paused", "1 while the whole cluster is paused.", is_paused)
    rewound_s = state.rewound_at.timestamp() if state.rewound_at else 0
    meaning = "When the database was last found restored or emptied, or 0."
    yield gauge("tidemark_log_rewound_timestamp_seconds", meaning, rewound_s)


def _demand(state: State) -> Iterator[Metric]:
    pending = [pod for pod in state.pods_on[""].values() if pod.phase is PodPhase.UNSCHEDULABLE]
    judged = state.verdicts.unplaceable
    unplaceable = sum(pod.subject in judged for pod in pending)
    meaning = "Pods that the scheduler cannot place."
    yield gauge("tidemark_unschedulable_pods", meaning, len(pending))
    by_type = {"unschedulable": len(pending)}
    yield gauges("cluster_autoscaler_unschedulable_pods_count", meaning, ["type"], by_type)
    yield gauge(
        "tidemark_unplaceable_pods", "Unschedulable pods that no group can take.", unplaceable
    )


def _hints(state: State) -> Iterator[Metric]:
    is_on = state.hints.allowed and state.settings.scheduler_hints
    yield gauge("tidemark_scheduler_hints", "1 if hints are on, and may be written.", is_on)
    hinted = sum(len(hint.pods) for hint in state.hints.nodes.values() if not hint.ready_at)
    yield gauge("tidemark_hinted_pods", "Pods that are meant for a node which is starting.", hinted)


def _removals(state: State, clock: Clock) -> Iterator[Metric]:
    removals = state.removals()
    yield gauge("tidemark_open_removals", "Machines that are being removed.", len(removals))
    waits = dict.fromkeys(Stage, 0.0)
    for each in removals:
        waits[each.stage] = max(waits[each.stage], (clock.now - each.since).total_seconds())
    yield gauges(
        "tidemark_removal_stage_seconds",
        "The longest that an open removal has been at each stage.",
        ["stage"],
        {stage.name.lower(): seconds for stage, seconds in waits.items()},
    )
    meaning = "1 while a delay after growth, a removal or a failure is running."
    is_cooling = any(running_delays(state, state.groups, clock))
    yield gauge("cluster_autoscaler_scale_down_in_cooldown", meaning, is_cooling)


def _malformed(state: State) -> Iterator[Metric]:
    meaning = "Objects that are malformed, and groups that may serve another cluster."
    yield gauge("tidemark_set_aside", meaning, len(set_aside(state)))
    is_refused = bool(state.policies.error)
    yield gauge("tidemark_config_error", "1 if --config is malformed.", is_refused)
    errors = Counter(group for group, _ in policy_errors(state))
    yield gauges(
        "tidemark_group_policy_errors",
        "The group's policies that a malformed tag has switched off.",
        ["group"],
        {group: errors[group] for group in state.groups},
    )


def node_gauges(state: State, now: datetime) -> Iterator[Metric]:
    yield from _health(state, now)
    yield from _capacity(state)
    unneeded = len(state.verdicts.unneeded_since)
    yield gauge("cluster_autoscaler_unneeded_nodes_count", "Nodes that could go.", unneeded)
    kept = Counter(map(code_of, state.verdicts.kept.values()))
    yield gauges("tidemark_kept_nodes", "Nodes that stay, by what keeps them.", ["reason"], kept)


def _health(state: State, now: datetime) -> Iterator[Metric]:
    counts = Counter(dict.fromkeys(STATES, 0))
    nodes = [node for node in state.nodes.values() if not node.virtual]
    counts.update(_node_state(state, node, now) for node in nodes)
    counts.update(_unregistered(state, now))
    meaning = "Nodes, and machines that have none yet."
    yield gauges("cluster_autoscaler_nodes_count", meaning, ["state"], counts)
    is_safe = is_tolerable(counts["unready"], len(nodes), state.settings)
    for name in ("cluster_autoscaler_cluster_safe_to_autoscale", "tidemark_cluster_healthy"):
        yield gauge(name, "0 while too many nodes are unready to scale.", is_safe)


def _node_state(state: State, node: Node, now: datetime) -> str:
    if is_up(node, state.settings):
        return "ready"
    allowed = state.settings.max_node_startup_time
    return "notStarted" if is_starting(state, node, allowed, Clock(now)) else "unready"


def _unregistered(state: State, now: datetime) -> Iterator[str]:
    for machine in state.machines.values():
        if machine.phase is not MachinePhase.GOING and node_of(state, machine) is None:
            since = unregistered_since(state, machine)
            is_late = now - since >= state.settings.max_node_provision_time
            yield "longUnregistered" if is_late else "unregistered"


def _capacity(state: State) -> Iterator[Metric]:
    def total(resource: str) -> int:
        nodes = (node for node in state.nodes.values() if not node.virtual)
        return sum(node.allocatable.get(resource, 0) for node in nodes)

    # Cluster Autoscaler's gauges report capacity. The log has only allocatable, so names differ.
    yield gauge("tidemark_allocatable_cores", "Of all nodes.", total("cpu") / 1000)
    yield gauge("tidemark_allocatable_memory_bytes", "Of all nodes.", total("memory"))
    most = sum(group.max_size for group in state.groups.values())
    most = min(most, state.settings.max_nodes_total or most)
    meaning = "The sum of the groups' maximums, or --max-nodes-total if that is less."
    yield gauge("cluster_autoscaler_max_nodes_count", meaning, most)

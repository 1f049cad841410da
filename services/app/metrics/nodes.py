"""The cluster's nodes, as Cluster Autoscaler counts them."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from prometheus_client import Metric

from events.cluster import Node
from events.groups import MachinePhase
from events.state import State
from events.wording import code_of
from services.app.metrics.families import gauge, gauges
from services.cluster.ownership import node_of
from services.cluster.readiness import is_starting, is_tolerable, unregistered_since
from services.common.clock import Clock
from services.scheduling.readiness import is_up

STATES = ("ready", "unready", "notStarted", "unregistered", "longUnregistered")


def node_gauges(state: State, now: datetime) -> Iterator[Metric]:
    yield from _health(state, now)
    yield from _capacity(state)
    unneeded = len(state.verdicts.unneeded_since)
    yield gauge("cluster_autoscaler_unneeded_nodes_count", "Nodes that could go.", unneeded)
    kept = Counter(map(code_of, state.verdicts.kept.values()))
    yield gauges("tidemark_kept_nodes", "Nodes that stay, by what keeps them.", ["reason"], kept)


def _health(state: State, now: datetime) -> Iterator[Metric]:
    counts = Counter(dict.fromkeys(STATES, 0))
    counts.update(_node_state(state, node, now) for node in state.nodes.values())
    counts.update(_unregistered(state, now))
    meaning = "Nodes, and machines that have none yet."
    yield gauges("cluster_autoscaler_nodes_count", meaning, ["state"], counts)
    is_safe = is_tolerable(counts["unready"], len(state.nodes), state.settings)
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
        return sum(node.allocatable.get(resource, 0) for node in state.nodes.values())

    # Cluster Autoscaler's gauges report capacity. The log has only allocatable, so names differ.
    yield gauge("tidemark_allocatable_cores", "Of all nodes.", total("cpu") / 1000)
    yield gauge("tidemark_allocatable_memory_bytes", "Of all nodes.", total("memory"))
    most = sum(group.max_size for group in state.groups.values())
    most = min(most, state.settings.max_nodes_total or most)
    meaning = "The sum of the groups' maximums, or --max-nodes-total if that is less."
    yield gauge("cluster_autoscaler_max_nodes_count", meaning, most)

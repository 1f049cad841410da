"""Cluster-wide limits. Others' writes can pass them, so each decision is held to what it saw."""

from events.intents import FloorRaised, RemovalRequested
from events.ledger import Stage
from tests.sim.checks.violation import Rule, Violation


def check_allowances(state, logged):
    settings = state.settings
    added = sum(each.after - each.before for each in logged if isinstance(each, FloorRaised))
    desired = added + sum(
        state.intents[name].desired for name in state.groups if name in state.intents
    )
    if added and desired > (settings.max_nodes_total or desired):
        _fail(state, f"{desired} nodes were desired, of at most {settings.max_nodes_total}")

    requested = [each for each in logged if isinstance(each, RemovalRequested)]
    undrained = [each.request for each in state.removals() if each.stage < Stage.DRAINED]
    drains = sum(_has_workloads(state, each) for each in (*requested, *undrained))
    if (
        any(_has_workloads(state, each) for each in requested)
        and drains > settings.max_drain_parallelism
    ):
        _fail(state, f"{drains} drains ran, of at most {settings.max_drain_parallelism}")


def _has_workloads(state, request):
    pods = state.pods_on[request.node].values() if request.node else ()
    return any(state.shape_of(pod).controller != "DaemonSet" for pod in pods)


def _fail(state, detail):
    raise Violation(Rule.LIMITS, f"after position {state.position}, {detail}")

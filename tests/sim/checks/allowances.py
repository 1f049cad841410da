"""Cluster-wide limits. Others' writes can pass them, so each decision is held to what it saw."""

from collections import Counter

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
    drains = Counter(app for each in (*requested, *undrained) for app in _apps_on(state, each))
    for app in (app for each in requested for app in _apps_on(state, each)):
        if drains[app] > (most := settings.max_drain_parallelism):
            _fail(state, f"{drains[app]} nodes of {app} were drained, of at most {most}")


def _apps_on(state, request):
    pods = state.pods_on[request.node].values() if request.node else ()
    shapes = [shape for shape in map(state.shape_of, pods) if shape.controller != "DaemonSet"]
    is_apart = state.settings.drain_parallelism_per_workload
    return {f"{each.namespace}/{each.labels.get('app')}" if is_apart else "any" for each in shapes}


def _fail(state, detail):
    raise Violation(Rule.LIMITS, f"after position {state.position}, {detail}")

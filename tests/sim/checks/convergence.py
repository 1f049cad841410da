"""What must be so once the faults have stopped for long enough."""

from math import inf

from events.observations import ViewConfirmed
from tests.sim.checks.violation import Rule, Violation
from tests.sim.demand import DAEMON_MILLICORES
from tests.sim.kube.pods import accepts, cpu_of, is_serving, workloads_on

QUIET_S = 240


def check_convergence(sim):
    if fault := next(_faults(sim), None):
        raise Violation(*fault)


def _faults(sim):
    groups = sim.world.groups()
    has_room = sum(group.count for group in groups) < (sim.fleet.settings.max_nodes_total or inf)
    if has_room:
        yield from ((Rule.CONVERGES, why) for why in _unplaceable_pods(sim.cluster.storage, groups))
    for group in groups:
        intent = sim.auditor.state.intents.get(group.name)
        if has_room and group.count < group.min_size:
            yield Rule.CONVERGES, f"{group.name} is below its minimum of {group.min_size}"
        yield from ((Rule.CONVERGES, why) for why in _unmet(sim, group, intent))
    for feature in sim.features:
        yield from feature.unmet()
    yield from ((Rule.TIDY, f"{mark} is left over") for mark in _leftovers(sim))
    yield from ((Rule.QUIET, why) for why in _noise(sim))


def _unplaceable_pods(storage, groups):
    overhead = DAEMON_MILLICORES * len(storage["daemonsets"])
    for key, pod in storage["pods"].items():
        for group in () if is_serving(pod) else groups:
            fits = cpu_of(pod) <= group.millicores - overhead
            if fits and accepts(group.labels, group.taints, pod) and group.count < group.max_size:
                yield f"{key} does not run, though {group.name} could grow for it"


def _unmet(sim, group, intent):
    if intent is None:
        yield f"{group.name} has no intent"
        return
    if not intent.desired == group.count == len(group.nodes):
        yield f"{group.name} should have {intent.desired}, not {group.count}: {group.nodes}"
    if group.shrinks and group.count > group.min_size:
        for node in group.nodes:
            is_spare = node and any(each.keeps_empty(group, node) for each in sim.features)
            if not (is_spare or (node and workloads_on(sim.cluster.storage, node))):
                yield f"{group.name} keeps {node or 'a machine with no node'}, which runs nothing"


def _leftovers(sim):
    yield from sim.world.leftovers()
    yield from sim.referee.marks_left()
    for name, intent in sim.auditor.state.intents.items():
        for kind in ("claims", "removals", "unsettled"):
            if getattr(intent, kind):
                yield f"in the intent of {name}, {getattr(intent, kind)}"


def _noise(sim):
    since = sim.loop.now - QUIET_S
    at, what = sim.referee.last_write
    if at > since:
        yield f"at {at:.0f} s, {what}"
    for kind, at in sim.auditor.appended_at.items():
        if at > since and kind is not ViewConfirmed:
            yield f"at {at:.0f} s, {kind.__name__} was appended"

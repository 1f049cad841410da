"""Scale-down: logs what keeps each node, and removes those that have long been unneeded."""

from datetime import timedelta

from events.entries import Event
from events.intents import FLOOR, RemovalRequested
from events.reasons import Keeper, Unneeded
from events.verdicts import Kept, NodesJudged
from services.cluster.state import Census
from services.cluster.timers import unneeded_setting, unneeded_since
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Candidate
from services.decider.scale_down.requests import Requests, is_backed_off, that_may_shrink
from services.decider.scale_down.unneeded import Survey, Trial

SMALL_CLUSTER = 200
REST_PER_NODE = timedelta(milliseconds=2)
"""A larger cluster rests between surveys, or its pods' churn would keep a core busy."""
VERDICTS_AN_EVENT = 1000


def shrink(census: Census, demand: Demand) -> list[Event]:
    state = census.state
    rest = REST_PER_NODE * len(state.nodes) if len(state.nodes) > SMALL_CLUSTER else timedelta(0)
    # A verdict from the future, after the clock was set back, is no reason to rest.
    judged_at = state.verdicts.judged_at
    if judged_at and judged_at - census.clock.now < rest and census.clock.within(rest, judged_at):
        return []
    survey = Survey(census, demand)
    verdicts = _changed_verdicts(census, survey)
    if rest and state.verdicts.has_changed and not verdicts:
        verdicts = [NodesJudged()]  # The rest, like every timer, runs from the log.
    return [*verdicts, *_removals(census, demand, survey)]


def _changed_verdicts(census: Census, survey: Survey) -> list[NodesJudged]:
    logged = census.state.verdicts
    unneeded = (candidate.node.name for candidate in survey.unneeded)
    changes: list[tuple[str, Keeper | None]] = [
        *((node, None) for node in unneeded if node not in logged.unneeded_since),
        *((node, why) for node, why in survey.kept.items() if logged.kept.get(node) != why),
    ]
    starts = range(0, len(changes), VERDICTS_AN_EVENT)
    return [_judged(changes[start : start + VERDICTS_AN_EVENT]) for start in starts]


def _judged(changes: list[tuple[str, Keeper | None]]) -> NodesJudged:
    nodes: dict[Keeper | None, list[str]] = {}
    for node, keeper in changes:
        nodes.setdefault(keeper, []).append(node)
    kept = tuple(Kept(keeper, tuple(names)) for keeper, names in nodes.items() if keeper)
    return NodesJudged(tuple(nodes.get(None, ())), kept)


def _removals(census: Census, demand: Demand, survey: Survey) -> list[RemovalRequested]:
    requests = Requests(census.state)
    fleets = dict.fromkeys(candidate.fleet for candidate in survey.unneeded)
    free = set(that_may_shrink(census, fleets))
    ripe = [each for each in survey.unneeded if each.fleet in free and _is_ripe(census, each)]
    if not any(requests.parallelism.allows(candidate.node.name) for candidate in ripe):
        return []
    # The survey had all unneeded nodes going. These go alone, as the actuator will see it.
    trial = Trial(census, demand, survey.on_loan, last_resorts=[each.node.name for each in ripe])
    for candidate in ripe:
        node = candidate.node.name
        if requests.parallelism.allows(node) and trial.remove(candidate) is None:
            requests.make(candidate.machine, node, FLOOR, _reason(census, candidate))
    return requests.made


def _is_ripe(census: Census, candidate: Candidate) -> bool:
    since = unneeded_since(census.state, candidate.node.name)
    wait = unneeded_setting(candidate.is_ready)
    return not (
        since is None
        or census.clock.within(candidate.fleet.option(wait), since)
        or is_backed_off(census, candidate.machine)
    )


def _reason(census: Census, candidate: Candidate) -> Unneeded:
    fleet = candidate.fleet
    return Unneeded(
        round(candidate.utilization * 1000),
        unneeded_since(census.state, candidate.node.name),
        candidate.is_ready,
        above_maximum=fleet.lasting_floor > fleet.group.max_size,
    )

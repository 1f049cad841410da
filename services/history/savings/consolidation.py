"""The nodes that only the scale-down threshold keeps, in groups that do not consolidate.

Their pods are placed for real, all together and after those of every node that is to go anyway,
within every budget, minimum and headroom. Replacing nodes by cheaper ones could free more.
"""

import dataclasses
from collections.abc import Iterator

from msgspec.structs import replace

from events.reasons import Need, Needed
from services.cluster.groups import Fleet
from services.cluster.state import Census
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Shortlist
from services.decider.scale_down.unneeded import Trial
from services.policies.moves import MOVES


def freed_by_consolidation(census: Census) -> Iterator[str]:
    state = census.state
    eager = dataclasses.replace(census, fleets=[_opted_in(census, each) for each in census.fleets])
    shortlist = Shortlist(eager)
    busy = {name for name, keeper in state.verdicts.kept.items() if keeper == Needed(Need.BUSY)}
    candidates = sorted(shortlist.candidates, key=lambda each: each.node.name in busy)
    names = [candidate.node.name for candidate in candidates]
    if busy.isdisjoint(names):
        return
    trial = Trial(eager, Demand(eager), shortlist.on_loan, last_resorts=names)
    for name, candidate in zip(names, candidates, strict=True):
        if not (trial.receives_pods(candidate) or trial.remove(candidate)) and name in busy:
            yield name


def _opted_in(census: Census, fleet: Fleet) -> Fleet:
    if MOVES.or_default(fleet.group, census.state.policies).consolidate:
        return fleet
    options = replace(
        fleet.group.options,
        scale_down_utilization_threshold=1.0,
        scale_down_gpu_utilization_threshold=1.0,
    )
    return dataclasses.replace(fleet, group=replace(fleet.group, options=options))

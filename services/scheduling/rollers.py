"""Telling from the log that someone else is rolling a group, or fighting over its count."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from events.cluster import Node
from events.groups import Machine, MachinePhase, Veto, VetoKind
from events.intents import ClaimKind
from events.ledger import Intent
from events.state import State
from services.scheduling.clock import Clock

HANDLER = "aws-eks-asg-rolling-update-handler"
STARTED_AT = f"{HANDLER}.twin.sh/started-at"
DRAINED_AT = f"{HANDLER}.twin.sh/drained-at"

RUNAWAY = "a roller that only adds"
RUNAWAY_STEPS = 3

REVERSALS = 3
CONTEST_WINDOW = timedelta(minutes=30)
CONTEST_PAUSE = timedelta(minutes=10)


def is_contested(intent: Intent, clock: Clock) -> bool:
    """Whether another writer keeps undoing Tidemark's writes, and did so again just now."""
    latest = intent.reversed_at[-REVERSALS:]
    if len(latest) < REVERSALS or latest[-1] - latest[0] > CONTEST_WINDOW:
        return False
    return clock.within(CONTEST_PAUSE, latest[-1])


def foreign_rolls(state: State, group: str) -> Iterator[Veto]:
    """Those that the provider reports, then those that show only on nodes or in the count."""
    if group not in state.groups:
        return
    yield from (veto for veto in state.groups[group].vetoes if veto.kind is VetoKind.ROLLOUT)
    outdated = [each for each in state.machines_in[group].values() if each.outdated]
    # The annotation outlives a template that is reverted, so it counts on outdated nodes only.
    if marked := [node for node in _nodes(state, outdated) if STARTED_AT in node.annotations]:
        yield Veto(VetoKind.ROLLOUT, f"it has marked node {marked[0].name}", HANDLER)
    elif outdated and state.groups[group].foreign_roller is None and _added_singly(state, group):
        detail = (
            "someone keeps adding one machine while outdated ones stay. If it is aws-asg-roller, "
            "set ROLLER_ORIGINAL_DESIRED_ON_TAG=true: without that it never finishes"
        )
        yield Veto(VetoKind.ROLLOUT, detail, RUNAWAY)


def is_rolled_by_others(state: State, group: str) -> bool:
    return any(True for _ in foreign_rolls(state, group))


def drained_by_others(state: State, group: str, machines: Sequence[Machine]) -> bool:
    """Whether a machine that has just left had been drained by a roller."""
    alive = {each.name for each in machines if each.phase is not MachinePhase.GOING}
    left = [each for each in state.machines_in[group].values() if each.name not in alive]
    return any(DRAINED_AT in node.annotations for node in _nodes(state, left))


def _nodes(state: State, machines: Sequence[Machine]) -> list[Node]:
    return [node for node in map(state.node_of, machines) if node]


def _added_singly(state: State, group: str) -> bool:
    # The claim keeps this true once the roller has reached the maximum and fallen silent.
    intent = state.intents.get(group)
    return (
        intent is not None
        and len(intent.raised_by_one_at) >= RUNAWAY_STEPS
        and any(each.kind is ClaimKind.FOREIGN for each in intent.claims.values())
    )

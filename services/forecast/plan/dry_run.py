"""Runs the real decider on what was observed, with every timer run out, until it is done.

A plan stops at intent: no machine is launched or deleted, so a group's count stays as observed.
"""

from collections.abc import Collection
from datetime import datetime, timedelta

import numpy as np
from msgspec.structs import replace

from events import observations as seen
from events.cluster import Pod
from events.entries import Decision, Entry
from events.groups import Group
from events.intents import GroupAdopted, RemovalRequested
from events.observations import NamedShape
from events.reasons import Unneeded
from events.settings import Policies, PoliciesChanged, Settings, SettingsChanged
from events.state import State
from events.verdicts import GroupPriced, PodsJudged
from services.cluster.membership import machines_without_nodes_here
from services.common.clock import LONG_AGO
from services.common.errors import SetupError
from services.decider import Decider
from services.decider.decider import NEEDED_TO_GROW
from services.decider.steps import UNBOUNDED
from services.forecast.plan.observed import Observed
from services.forecast.world import World, lasting_vetoes
from services.roller_coordinator.holds import review_holds
from services.scheduling.simulation import Simulation
from services.scheduling.snapshot import Snapshot

MOST_DECISIONS = 1000
ALL_AT_ONCE = 10**6
TIMERS = (
    "scale_down_unneeded_time",
    "scale_down_unready_time",
    "scale_down_delay_after_add",
    "scale_down_delay_after_delete",
    "new_pod_scale_up_delay",
    "scale_up_batch_time",
)
TIME_STEP = timedelta(seconds=25)
"""Longer than the decider's pause between two searches for unneeded nodes in a large cluster."""


def dry_run(
    observed: Observed,
    new_daemon_sets: Collection[str],
    settings: Settings,
    policies: Policies,
    now: datetime,
) -> tuple[World, list[Entry]]:
    """The world once nothing is left to decide, and its log."""
    log = list[Entry]()
    world = World(State(), now, log.append)
    state = world.state
    world.append(SettingsChanged(_without_waits(settings)), seen.WatcherStarted(NEEDED_TO_GROW))
    world.append(PoliciesChanged(policies), *observed.events())
    world.append(seen.GroupsChanged(tuple(map(_settled, state.groups.values()))))
    world.confirm_view()
    elsewhere = machines_without_nodes_here(state)
    for name, group in state.groups.items():
        if name not in elsewhere:
            world.append(GroupAdopted(name, group.count))
            world.append(*review_holds(state, name, is_fresh=True))
    running = {named.shape.daemon_set for named in state.shapes.values()}
    for name, daemon_set in state.daemon_sets.items():
        if name in new_daemon_sets and name not in running:
            shape = NamedShape(daemon_set.shape.name, daemon_set.shape)
            if not _start_daemon_set(world, name, shape):
                observed.starts_no_pod(
                    f"DaemonSet/{name}", "no node of today suits it and has room"
                )
    _decide(world)
    return world, log


class _Planner:
    """The decider, without the decisions that would only repeat or undo its last."""

    def __init__(self) -> None:
        self._decider = Decider(UNBOUNDED)
        self._last, self._at = Decision(), LONG_AGO

    def decide(self, state: State, now: datetime) -> Decision:
        events = self._last.events
        # Packed afresh, the pods of many drains at once may seem to need a node that they do not.
        if any(isinstance(e, RemovalRequested) and isinstance(e.reason, Unneeded) for e in events):
            return Decision()
        is_news = not all(isinstance(each, PodsJudged | GroupPriced) for each in events)
        if events and not is_news and now == self._at:
            return Decision((), self._last.wake_at)
        self._last, self._at = self._decider.decide(state, now), now
        return self._last


def _decide(world: World) -> None:
    deciders = [_Planner().decide]
    for _ in range(MOST_DECISIONS):
        if (wake_at := world.settle(deciders, MOST_DECISIONS)) == world.now:
            break
        has_just_judged = world.state.verdicts.judged_at == world.now
        if not (has_just_judged and wake_at and wake_at <= world.now + TIME_STEP):
            return
        world.now += TIME_STEP
        world.confirm_view()
    raise SetupError(f"The plan did not settle in {MOST_DECISIONS} steps. Please report this.")


def _start_daemon_set(world: World, name: str, shape: NamedShape) -> int:
    """A new DaemonSet takes room on each node that it suits and fits. Returns on how many."""
    snapshot = Snapshot().refresh(world.state)
    pod_class = snapshot.classes.pod_class(shape.name, shape.shape)
    fits = Simulation(world.state, snapshot, (pod_class,)).fits(pod_class)
    rows = set(np.flatnonzero(fits).tolist())
    nodes = (node for node, row in snapshot.table.row_of.items() if row in rows)
    pods = tuple(Pod(f"{name}-{node}", shape.name, world.now, node) for node in nodes)
    world.append(seen.ShapesChanged((shape,)), seen.PodsChanged(pods))
    return len(pods)


def _settled(group: Group) -> Group:
    """The group with no timers of its own."""
    return replace(
        group,
        options=replace(group.options, scale_down_unneeded_time=None, scale_down_unready_time=None),
        vetoes=lasting_vetoes(group),
    )


def _without_waits(settings: Settings) -> Settings:
    return replace(
        settings,
        max_nodes_per_scaleup=0,
        max_scale_down_parallelism=ALL_AT_ONCE,
        max_drain_parallelism=ALL_AT_ONCE,
        **dict.fromkeys(TIMERS, timedelta(0)),
    )

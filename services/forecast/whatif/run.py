"""One run of a recording, with the real decider and roller and a simulated world."""

from collections import deque
from collections.abc import Callable
from datetime import datetime, timedelta

from events.cluster import PodPhase
from events.entries import Event
from events.observations import (
    FRESH_FOR,
    GroupsChanged,
    NodesChanged,
    PodsChanged,
    ResourceSlicesChanged,
)
from events.settings import PoliciesChanged, SettingsChanged
from services.common.clock import Clock
from services.decider import Decider
from services.forecast.whatif.actuator import Actuator
from services.forecast.whatif.cloud import Cloud
from services.forecast.whatif.devices import beside, unallocated
from services.forecast.whatif.recording import Recording
from services.forecast.whatif.scheduler import Scheduler
from services.forecast.whatif.tally import Measures, Tally
from services.forecast.whatif.variant import Variant
from services.forecast.world import World
from services.roller_coordinator import Roller

MOST_TICKS = 2000
LONGEST_TICK = timedelta(seconds=10)
MOST_ROUNDS = 200
"""Rounds of decisions at one moment. What is left is decided a tick later."""


def tick_of(recording: Recording) -> timedelta:
    """Changes this close together are played as one, or a busy day would take hours."""
    tick = (recording.end - recording.start) / MOST_TICKS
    return min(LONGEST_TICK, max(tick, timedelta(milliseconds=1)))


class WhatIfRun:
    """Plays the recorded demand into a simulated world, under one variant of the settings."""

    def __init__(self, recording: Recording, variant: Variant) -> None:
        self._recording, self._variant = recording, variant
        state = recording.first_state()
        self._tally = Tally(state, recording.start)
        self._world = world = World(state, recording.start, self._tally.note)
        self._scheduler = Scheduler(world)
        self._cloud = Cloud(world, recording.machines, self._scheduler)
        self._actuator = Actuator(
            world, self._cloud, self._scheduler, recording.machines.usual_teardown
        )
        self._deciders = (Decider().decide, Roller().decide)
        runs = recording.demand.all
        self._starts = deque(runs)
        self._ends = deque(sorted((s for s in runs if s.end), key=lambda s: s.end or s.start))
        self._context = deque(recording.context)

    def run(self, progress: Callable[[float], None]) -> Measures:
        world, start, end = self._world, self._recording.start, self._recording.end
        tick = tick_of(self._recording)
        self._take_over()
        while world.now < end:
            world.confirm_view()
            self._play_the_recording()
            wake_at = world.settle(self._deciders, MOST_ROUNDS, self._act)
            soonest = min(filter(None, (wake_at, self._next_recorded(), world.now + FRESH_FOR)))
            own = min(world.next_at or end, end)
            world.now = min(own, max(soonest, world.now + tick))
            progress((world.now - start) / (end - start))
        self._tally.run_to(end)
        return self._tally.measures

    def _take_over(self) -> None:
        state = self._world.state
        self._play(SettingsChanged(state.settings))
        self._play(PoliciesChanged(state.policies))
        if state.resource_claims:
            self._world.append(unallocated(state.resource_claims.values()))
        bound = []
        while self._starts and state.pods.get(self._starts[0].pod.name) == self._starts[0].pod:
            bound.append(self._starts.popleft())
        self._scheduler.start(bound, in_place=True)
        passing = (PodPhase.GATED, PodPhase.WAITING, PodPhase.NOMINATED, PodPhase.TERMINATING)
        self._scheduler.unbind(pod.name for pod in state.pods.values() if pod.phase in passing)
        self._cloud.take_over()
        self._play(GroupsChanged(tuple(state.groups.values())))

    def _play_the_recording(self) -> None:
        now, started, ended = self._world.now, [], []
        while self._context and self._context[0][0] <= now:
            self._play(self._context.popleft()[1])
        while self._starts and self._starts[0].start <= now:
            started.append(self._starts.popleft())
        while self._ends and (self._ends[0].end or now) <= now:
            ended.append(self._ends.popleft())
        self._scheduler.stop(ended)
        self._scheduler.start([run for run in started if not run.end or run.end > now])

    def _next_recorded(self) -> datetime | None:
        moments = (
            self._context[0][0] if self._context else None,
            self._starts[0].start if self._starts else None,
            self._ends[0].end if self._ends else None,
        )
        return min(filter(None, moments), default=None)

    def _play(self, event: Event) -> None:
        """Plays a recorded event, less the groups' nodes and their pods, which are simulated."""
        world, own = self._world, self._recording.machines.nodes
        match event:
            case GroupsChanged():
                self._cloud.declare(event)
            case NodesChanged():
                gone = tuple(name for name in event.gone if name not in own)
                self._scheduler.unbind(pod for name in gone for pod in world.state.pods_on[name])
                if (seen := tuple(node for node in event.seen if node.name not in own)) or gone:
                    world.append(NodesChanged(seen, gone))
            case ResourceSlicesChanged():
                world.append(beside(event, world.state, own))
            case PodsChanged():
                known = filter(None, map(world.state.pods.get, event.gone))
                gone = tuple(pod.name for pod in known if pod.node not in own)
                if (pods := tuple(pod for pod in event.seen if pod.node not in own)) or gone:
                    world.append(PodsChanged(pods, gone))
            case _:
                world.append(self._variant.applied_to(event))

    def _act(self, clock: Clock) -> None:
        self._actuator.act(clock)
        self._scheduler.schedule()

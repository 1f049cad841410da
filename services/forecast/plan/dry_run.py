"""Runs the real decider on what was observed, with every timer run out, until it is done."""

from collections.abc import Collection
from datetime import datetime, timedelta

import numpy as np
from msgspec.structs import replace

from events import observations as seen
from events.cluster import Pod
from events.entries import Entry, Event
from events.groups import Group, VetoKind
from events.intents import GroupAdopted
from events.observations import NamedShape
from events.policies import Policies, PoliciesChanged
from events.settings import Settings, SettingsChanged
from events.state import State
from services.cluster.membership import strangers_by_group
from services.cluster.ownership import node_of
from services.cluster.readiness import is_lasting
from services.common.errors import SetupError
from services.decider import Decider
from services.decider.decider import NEEDED_TO_GROW
from services.forecast.instant_groups import provisioned
from services.forecast.plan.observed import Observed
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
REST = timedelta(seconds=25)
"""A large cluster rests between surveys. This is longer, and leaves the view fresh."""


class DryRun:
    def __init__(
        self, observed: Observed, settings: Settings, policies: Policies, now: datetime
    ) -> None:
        self.state, self.now = State(), now
        self._append(SettingsChanged(_without_waits(settings)), seen.WatcherStarted(NEEDED_TO_GROW))
        self._append(PoliciesChanged(policies), *observed.events())
        self._append(seen.GroupsChanged(tuple(map(self._settled, self.state.groups.values()))))
        self._confirm()
        elsewhere = strangers_by_group(self.state)
        for name, group in self.state.groups.items():
            if name not in elsewhere:
                self._append(GroupAdopted(name, group.count))
                self._append(*review_holds(self.state, name, is_fresh=True))

    def start_daemons(self, names: Collection[str]) -> None:
        """A new DaemonSet takes room on each node that it suits and fits."""
        running = {named.shape.daemon_set for named in self.state.shapes.values()}
        for name, daemon_set in self.state.daemon_sets.items():
            if name in names and name not in running:
                self._start_everywhere(name, NamedShape(daemon_set.shape.name, daemon_set.shape))

    def decide(self) -> list[Event]:
        decider, said = Decider(), list[Event]()
        for _ in range(MOST_DECISIONS):
            decision = decider.decide(self.state, self.now)
            if decision.events:
                self._append(*decision.events)
                self._append(*provisioned(self.state))
                said += decision.events
            elif self._is_resting(decision.wake_at):
                self.now += REST
                self._confirm()
            else:
                return said
        raise SetupError(f"The plan did not settle in {MOST_DECISIONS} steps. Please report this.")

    def _is_resting(self, wake_at: datetime | None) -> bool:
        return self.state.verdicts.judged_at == self.now and (
            wake_at is not None and wake_at <= self.now + REST
        )

    def _start_everywhere(self, name: str, shape: NamedShape) -> None:
        snapshot = Snapshot().refresh(self.state)
        kind = snapshot.catalog.pod_class(shape.name, shape.shape)
        rows = set(np.flatnonzero(Simulation(self.state, snapshot, (kind,)).fits(kind)).tolist())
        nodes = (node for node, row in snapshot.table.row_of.items() if row in rows)
        pods = tuple(Pod(f"{name}-{node}", shape.name, self.now, node) for node in nodes)
        self._append(seen.ShapesChanged((shape,)), seen.PodsChanged(pods))

    def _settled(self, group: Group) -> Group:
        """With no timers of its own, and with the taints that Tidemark would have learned.

        It learns those from nodes that it sees register. Here, all that the nodes share must do.
        """
        machines = self.state.machines_in[group.name].values()
        current = (node_of(self.state, each) for each in machines if not each.outdated)
        nodes = [node for node in current if node]
        shared = [
            taint
            for taint in (nodes[0].taints if nodes else ())
            if is_lasting(taint, self.state.settings) and all(taint in n.taints for n in nodes)
        ]
        taints = tuple(dict.fromkeys((*group.template.taints, *shared)))
        return replace(
            group,
            template=replace(group.template, taints=taints),
            options=replace(
                group.options, scale_down_unneeded_time=None, scale_down_unready_time=None
            ),
            vetoes=tuple(veto for veto in group.vetoes if veto.kind is not VetoKind.SETTLING),
        )

    def _confirm(self) -> None:
        self._append(seen.ViewConfirmed(dict.fromkeys(NEEDED_TO_GROW, self.now)))

    def _append(self, *events: Event) -> None:
        for event in events:
            state, position = self.state, self.state.position + 1
            state.apply(Entry(position, str(position), state.token, self.now, "plan", event))


def _without_waits(settings: Settings) -> Settings:
    return replace(
        settings,
        max_scale_down_parallelism=ALL_AT_ONCE,
        max_drain_parallelism=ALL_AT_ONCE,
        **dict.fromkeys(TIMERS, timedelta(0)),
    )

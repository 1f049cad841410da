"""Takes a stretch of the log apart: what the world asked for, and what Tidemark made of it."""

from collections.abc import Callable
from datetime import datetime

from msgspec.structs import replace

from events import observations as seen
from events import outcomes
from events.base import GroupFact
from events.entries import Entry, Event
from events.pod_roles import must_move
from events.settings import PoliciesChanged, SettingsChanged
from events.state import State
from events.verdicts import GroupBackedOff
from services.common.errors import SetupError
from services.common.roles import Role
from services.forecast.whatif.demand import RecordedDemand
from services.forecast.whatif.devices import unallocated
from services.forecast.whatif.machines import RecordedMachines
from services.forecast.whatif.tally import Tally
from store import checkpoints, past
from store.log import Log

_ROLES = frozenset(Role)


class Recording:
    """A stretch of the log, split into demand, machines, other events and what it all cost."""

    def __init__(self, state: State, at: datetime) -> None:
        self.first, self.start, self.end = state.position, at, at
        self._packed = checkpoints.pack(state)
        self._state = state
        self.demand = RecordedDemand(state, at)
        self.machines = RecordedMachines(state, at)
        self.tally = Tally(state, at)
        self.context: list[tuple[datetime, Event]] = []
        """The other events, which other settings would not have changed."""
        self.foreign_writes = self.failures = 0
        self.groups = dict(state.groups)
        self._node_pods = {n for n, pod in state.pods.items() if not must_move(state.shape_of(pod))}

    def first_state(self) -> State:
        return checkpoints.unpack(self.first, self._packed)

    def add(self, entry: Entry) -> None:
        at = self.end = max(self.end, entry.at)
        self._follow_removal(entry.event, at)
        past.fold(self._state, entry)
        self.tally.note(entry)
        match event := entry.event:
            case seen.PodsChanged():
                self.demand.note(event, at)
                self.machines.note(event)
                self._keep_node_pods(event, at)
            case seen.MachinesChanged():
                self.machines.look(at)
            case seen.NodesChanged():
                self.machines.look(at)
                self.context.append((at, event))
            case seen.ResourceSlicesChanged():
                self.machines.look(at)
                self.machines.note_slices(event)
                self.context.append((at, event))
            case seen.ResourceClaimsChanged():
                self.context.append((at, replace(unallocated(event.seen), gone=())))
            case (
                seen.ShapesChanged()
                | seen.DeviceSetsChanged()
                | seen.ClaimSpecsChanged()
                | seen.ClaimTemplatesChanged()
            ):
                # A simulated pod or node may outlive the last real one that referred to these.
                self.context.append((at, replace(event, gone=())))
            case seen.GroupsChanged():
                self.groups |= {group.name: group for group in event.seen}
                self.context.append((at, event))
            case seen.Changes() | SettingsChanged() | PoliciesChanged():
                self.context.append((at, event))
            case outcomes.ForeignWriteSeen():
                self.foreign_writes += 1
            case GroupBackedOff():
                self.failures += 1
            case GroupFact() if entry.author not in _ROLES:
                self.context.append((at, event))

    def _follow_removal(self, event: Event, at: datetime) -> None:
        if isinstance(event, outcomes.DrainStarted | outcomes.RemovalAborted):
            intent = self._state.intents.get(event.group)
            if not intent or not (removal := intent.removals.get(event.id)):
                return
            if isinstance(event, outcomes.DrainStarted):
                self.demand.evict(event.pods, at)
                self.machines.drain(removal.request.machine, at)
            else:
                self.demand.spare(self._state.pods_on[removal.request.node])
                self.machines.spare(removal.request.machine)

    def _keep_node_pods(self, changes: seen.PodsChanged, at: datetime) -> None:
        """DaemonSet and mirror pods are no demand, but they take room on nodes of no group."""
        gone = tuple(self._node_pods.intersection(changes.gone))
        pods = tuple(p for p in changes.seen if p.node and not must_move(self._state.shape_of(p)))
        self._node_pods.difference_update(gone)
        self._node_pods.update(pod.name for pod in pods)
        if pods or gone:
            self.context.append((at, seen.PodsChanged(pods, tuple(sorted(gone)))))


async def record(log: Log, first: int, last: int, progress: Callable[[float], None]) -> Recording:
    """The recording starts at the first moment at which the whole cluster is known."""
    state = await past.state_at(log, first)
    recording = None
    async for entry in past.entries(log, first, last, state.token):
        if recording is None and state.at and state.view.synced:
            recording = Recording(state, state.at)
        if recording:
            recording.add(entry)
        else:
            past.fold(state, entry)
        progress((entry.position - first) / (last - first))
    if recording is None or recording.end == recording.start:
        raise SetupError(
            f"Between positions {first} and {last} no time passes with the cluster in view, so "
            "there is no demand to run again. Choose a longer stretch with --from and --to."
        )
    return recording

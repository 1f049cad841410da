"""What a what-if compares. The same code measures the real log and a simulated one."""

from datetime import datetime

import msgspec

from events.cluster import PodPhase
from events.entries import Entry
from events.observations import GroupsChanged, MachinesChanged, PodsChanged
from events.outcomes import DrainStarted
from events.pod_roles import must_move
from events.settings import PoliciesChanged, SettingsChanged
from events.state import State
from events.verdicts import TemplateLearned
from services.cluster.commitments import Commitments
from services.cluster.groups import unclassified_groups
from services.cluster.prices import machine_price

_PRICED = (MachinesChanged, GroupsChanged, SettingsChanged, PoliciesChanged, TemplateLearned)


class Measures(msgspec.Struct):
    """What a stretch of time cost, in machines, money, waiting and evictions."""

    node_hours: float = 0
    cost: float = 0
    pod_waiting_seconds: float = 0
    evictions: int = 0


class Tally:
    """Adds up the measures, entry by entry."""

    def __init__(self, state: State, since: datetime) -> None:
        self.measures = Measures()
        self.estimated: set[str] = set()
        """The groups whose price was at some time only an estimate."""
        self._state, self._since = state, since
        self._price()
        self._count_waiting()

    def note(self, entry: Entry) -> None:
        """Call it once the entry has been applied to the state."""
        self.run_to(entry.at)
        state, event = self._state, entry.event
        if isinstance(event, PodsChanged):
            self._count_waiting()
        elif isinstance(event, _PRICED):
            self._price()
        elif isinstance(event, DrainStarted):
            pods = filter(None, map(state.pods.get, event.pods))
            self.measures.evictions += sum(must_move(state.shape_of(pod)) for pod in pods)

    def run_to(self, at: datetime) -> None:
        seconds = max(0, (at - self._since).total_seconds())
        self._since = max(at, self._since)
        self.measures.node_hours += self._machines * seconds / 3600
        self.measures.cost += self._hourly * seconds / 3600
        self.measures.pod_waiting_seconds += self._waiting * seconds

    def _price(self) -> None:
        state = self._state
        self._machines, self._hourly = 0, 0.0
        groups = unclassified_groups(state)
        paid = Commitments(groups, state.policies, lambda each: len(state.machines_in[each.name]))
        for group in groups:
            machines, price = len(state.machines_in[group.name]), machine_price(group)
            self._machines += machines
            self._hourly += machines * price.amount * paid.unpaid_share(group.name)
            if price.is_estimated:
                self.estimated.add(group.name)

    def _count_waiting(self) -> None:
        unbound = self._state.pods_on[""].values()
        self._waiting = sum(pod.phase is PodPhase.UNSCHEDULABLE for pod in unbound)

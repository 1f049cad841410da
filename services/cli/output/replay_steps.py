"""`tidemark replay --step` and `--group`: each event, with the state that it leaves."""

import sys
from dataclasses import dataclass

import msgspec
import typer

from events.cluster import PodPhase
from events.entries import Entry, Event
from events.observations import GroupsChanged, MachinesChanged, ViewConfirmed
from events.state import State
from services.cli.output.entries import say_entry
from services.cli.output.terminal import say, say_json
from services.common.errors import SetupError
from services.history.why.records import Records
from store.log import Log


class GroupSummary(msgspec.Struct):
    """One group's intent and machines, after an event."""

    name: str
    floor: int
    claimed: int
    count: int
    machines: int
    removals: int
    holds: list[str]


class ReplayStep(msgspec.Struct):
    """One event of a replay, with the counts that it leaves."""

    entry: Entry
    nodes: int
    pods: int
    unschedulable_pods: int
    group: GroupSummary | None


@dataclass
class StepPrinter:
    """Prints each event of a replay, or only those of one group, and may wait for Enter."""

    only: str | None
    pause: bool
    as_json: bool
    machines: set[str] | None = None

    def show(self, entry: Entry, state: State) -> None:
        if isinstance(entry.event, ViewConfirmed) or not self._concerns(entry.event, state):
            return
        waiting = sum(pod.phase is PodPhase.UNSCHEDULABLE for pod in state.pods_on[""].values())
        group = _group_summary(state, self.only or getattr(entry.event, "group", ""))
        step = ReplayStep(entry, len(state.nodes), len(state.pods), waiting, group)
        (say_json if self.as_json else _say_step)(step)
        if self.pause:
            self._wait()

    def _concerns(self, event: Event, state: State) -> bool:
        if self.only is None:
            return True
        before = self.machines
        if before is None or isinstance(event, MachinesChanged):
            self.machines = set(state.machines_in[self.only])
        if isinstance(event, MachinesChanged):
            touched = (*event.gone, *(machine.name for machine in event.seen))
            return not {*(before or ()), *(self.machines or ())}.isdisjoint(touched)
        if isinstance(event, GroupsChanged):
            return self.only in (*event.gone, *(group.name for group in event.seen))
        return getattr(event, "group", None) == self.only

    def _wait(self) -> None:
        print("Enter: next, c: to the end, q: quit > ", end="", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
        if answer.strip() == "q":
            raise typer.Exit
        self.pause = bool(answer) and answer.strip() != "c"


async def steps_for(
    log: Log, last: int, group: str | None, *, pause: bool, as_json: bool
) -> StepPrinter:
    only = await Records(log, last).find_group(group) if group else None
    if group and only is None:
        raise SetupError(f"The log has no group {group!r}. `tidemark status` lists them.")
    return StepPrinter(only, pause and sys.stdin.isatty() and sys.stdout.isatty(), as_json)


def _group_summary(state: State, name: str) -> GroupSummary | None:
    if (intent := state.intents.get(name)) is None:
        return None
    machines, removals = len(state.machines_in[name]), len(intent.removals)
    return GroupSummary(
        name, intent.floor, intent.claimed, intent.count, machines, removals, list(intent.holds)
    )


def _say_step(step: ReplayStep) -> None:
    say_entry(step.entry)
    line = f"nodes {step.nodes}, pods {step.pods}, unschedulable {step.unschedulable_pods}"
    if group := step.group:
        line += f" | floor {group.floor}, claimed {group.claimed}, count {group.count}"
        line += f", machines {group.machines}, removals {group.removals}"
        line += f", held: {', '.join(group.holds)}" if group.holds else ""
    say(f"{'':>6}  = {line}")

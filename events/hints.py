"""Hints: which pods each new node was planned for, so that the scheduler can be told."""

from datetime import datetime

import msgspec
from msgspec.structs import replace

from events.base import Fact, Value
from events.intents import GroupReleased, LogRewound

MOST_HINTED = 2000
"""With more pods waiting than this, the scheduler would clear hints faster than they are made."""


class NominationRightChecked(Fact, frozen=True, tag="nomination_right_checked"):
    """The actuator learned whether it may nominate pods for nodes."""

    allowed: bool


class NodesPlanned(Fact, frozen=True, tag="nodes_planned"):
    """What each machine of a scale-up is to hold, until its node registers."""

    group: str
    nodes: tuple[dict[str, int], ...]
    """For each, the number of pods by shape. A pod with a volume claim goes by its name."""


class PodsHinted(Fact, frozen=True, tag="pods_hinted"):
    """These pending pods, and no others, are to be nominated for a new node."""

    node: str
    pods: tuple[str, ...]
    group: str = ""
    planned: int | None = None
    """The first time: which of the group's planned nodes this one is."""
    is_ready: bool = False
    """The node takes pods, so each of these is nominated at most once more."""


class HintsEnded(Fact, frozen=True, tag="hints_ended"):
    """These nodes' nominations are to be withdrawn, and these groups' plans are void."""

    nodes: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


HintEvent = NominationRightChecked | NodesPlanned | PodsHinted | HintsEnded


class Hint(Value, frozen=True):
    """One registered node, with what it was planned for and the pods that were chosen."""

    group: str
    planned: dict[str, int]
    since: datetime
    pods: tuple[str, ...] = ()
    ready_at: datetime | None = None


class Hints(msgspec.Struct):
    """The plans of the scale-ups that are under way."""

    allowed: bool = False
    planned: dict[str, tuple[dict[str, int], ...]] = {}
    """By group, the nodes that have yet to register."""
    nodes: dict[str, Hint] = {}

    @property
    def is_active(self) -> bool:
        return bool(self.planned or self.nodes)

    def node_of(self, pod: str) -> str | None:
        return next((node for node, hint in self.nodes.items() if pod in hint.pods), None)

    def apply(self, event: Fact, at: datetime) -> None:
        match event:
            case NominationRightChecked():
                self.allowed = event.allowed
            case NodesPlanned():
                self.planned[event.group] = (*self.planned.get(event.group, ()), *event.nodes)
            case PodsHinted():
                hint = self.nodes.get(event.node) or Hint(event.group, self._take(event), at)
                ready_at = hint.ready_at or (at if event.is_ready else None)
                self.nodes[event.node] = replace(hint, pods=event.pods, ready_at=ready_at)
            case HintsEnded():
                for node in event.nodes:
                    self.nodes.pop(node, None)
                for group in event.groups:
                    self.planned.pop(group, None)
            case GroupReleased():
                self.planned.pop(event.group, None)
            case LogRewound():
                self.planned, self.nodes = {}, {}

    def _take(self, event: PodsHinted) -> dict[str, int]:
        nodes = list(self.planned.get(event.group, ()))
        if event.planned is None or event.planned >= len(nodes):
            return {}
        taken = nodes.pop(event.planned)
        self.planned[event.group] = tuple(nodes)
        if not nodes:
            del self.planned[event.group]
        return taken

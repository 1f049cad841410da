"""How a group's nodes are drained."""

from dataclasses import dataclass
from datetime import timedelta

from events.state import State
from services.common.parsing import parse_switch
from services.common.times import parse_duration
from services.policies.schema import Schema


@dataclass(frozen=True)
class DrainPolicy:
    """A group's settings for the pods on its nodes that are to go."""

    move_only_ready_pods: bool = False
    start_first: bool = False
    roll_drain_deadline: timedelta = timedelta(0)
    """When a roll's drain deletes the pods that a budget keeps. Zero for never."""


DRAINS = Schema(
    DrainPolicy,
    {
        "move-only-ready-pods": parse_switch,
        "start-first": parse_switch,
        "roll-drain-deadline": parse_duration,
    },
)


def drain_policy(state: State, group: str) -> DrainPolicy:
    spec = state.groups.get(group)
    return DRAINS.or_default(spec, state.policies) if spec else DrainPolicy()

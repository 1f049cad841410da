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
    job_wait: timedelta = timedelta(hours=1)
    """The age up to which a Job's pod is expected to end, so that its node may wait for it."""
    roll_drain_deadline: timedelta = timedelta(0)
    """When a roll's drain deletes the pods that a budget keeps. Zero for never."""


DRAINS = Schema(
    DrainPolicy,
    {
        "move-only-ready-pods": parse_switch,
        "start-first": parse_switch,
        "job-wait": parse_duration,
        "roll-drain-deadline": parse_duration,
    },
    are_independent=True,
)


def drain_policy(state: State, group: str) -> DrainPolicy:
    spec = state.groups.get(group)
    return DRAINS.or_default(spec, state.policies) if spec else DrainPolicy()

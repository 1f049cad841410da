"""Whether a group's interrupted and unready machines are replaced."""

from dataclasses import dataclass
from datetime import timedelta

from services.common.switches import parse_switch
from services.policies.schema import Schema
from services.policies.values import Share, parse_share, parse_wait


@dataclass(frozen=True)
class RepairPolicy:
    """A group's settings for repair and for interruptions."""

    replace_interrupted: bool = False
    repair: bool = False
    repair_after: timedelta = timedelta(minutes=10)
    repair_max_unready: Share = Share(20, is_percent=True)


REPAIRS = Schema(
    RepairPolicy,
    {
        "replace-interrupted": parse_switch,
        "repair": parse_switch,
        "repair-after": parse_wait,
        "repair-max-unready": parse_share,
    },
)

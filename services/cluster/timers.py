"""The waits before a node may go. The decider goes by them, and `why` and a metric show them."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from events.groups import Group
from events.settings import Settings
from events.state import State
from services.common.clock import Clock


class Timer(NamedTuple):
    """A scale-down delay that one group has set off."""

    setting: str
    """The name of the setting that gives the delay's length."""
    group: str
    since: datetime
    until: datetime


def group_setting(state: State, group: str, name: str) -> Any:
    return setting_of(state.groups.get(group), state.settings, name)


def setting_of(group: Group | None, settings: Settings, name: str) -> Any:
    """The group's own value for a setting, or else the global one."""
    own = getattr(group.options, name) if group else None
    return getattr(settings, name) if own is None else own


def unneeded_since(state: State, node: str) -> datetime | None:
    """The timer restarts after a gap in the view, and when the node's readiness changes."""
    if (since := state.verdicts.unneeded_since.get(node)) is None:
        return None
    return max(since, state.view.unbroken_since or since, state.node_lives[node].readiness_since)


def unneeded_setting(is_ready: bool) -> str:
    return "scale_down_unneeded_time" if is_ready else "scale_down_unready_time"


def running_delays(
    state: State, groups: Iterable[str], clock: Clock, *, after_add: bool = True
) -> Iterator[Timer]:
    """The scale-down delays that these groups have set off, and that have yet to end."""
    for group in groups:
        record = state.verdicts.of(group)
        for setting, since in (
            ("scale_down_delay_after_add", record.raised_at if after_add else None),
            ("scale_down_delay_after_delete", record.deleted_at),
        ):
            if since and clock.within(length := getattr(state.settings, setting), since):
                yield Timer(setting, group, since, since + length)

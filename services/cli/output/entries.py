"""Events and their reasons, each as one line."""

from datetime import datetime, timedelta
from enum import Enum

import msgspec

from events import intents, outcomes
from events.base import Fact, Reason, kind_of
from events.entries import Entry
from events.observations import Changes, ViewConfirmed
from events.settings import SettingsChanged
from services.cli.output.terminal import say
from services.common.times import format_duration, moment

MOST_ITEMS = 4


def say_entry(entry: Entry) -> None:
    note = f" ({entry.note})" if entry.note else ""
    say(
        f"{entry.position:>6}  {moment(entry.at)}  {entry.author:<8}  {describe(entry.event)}{note}"
    )


def describe(event: Fact) -> str:
    return f"{kind_of(event)}  {_details(event)}".rstrip()


def _details(event: Fact) -> str:
    match event:
        case Changes():
            seen = [each.name for each in event.seen]
            return word([*seen, *(f"{name} gone" for name in event.gone)])
        case ViewConfirmed():
            return f"{len(event.current_at)} sources"
        case SettingsChanged():
            return _fields(event.settings)
        case intents.FloorRaised() | intents.FloorLowered() | outcomes.ResizeSent():
            rest = _fields(event, but=("group", "before", "after"))
            return f"{event.group} {event.before} -> {event.after}  {rest}"
    return f"{getattr(event, 'group', '')}  {_fields(event, but=('group',))}".strip()


def word(value: object) -> str:
    match value:
        case Reason():
            fields = _fields(value)
            return f"{kind_of(value)}({fields})" if fields else kind_of(value)
        case msgspec.Struct():
            return f"({_fields(value)})"
        case dict():
            return word([f"{key}: {word(each)}" for key, each in value.items()])
        case list() | tuple():
            more = f" and {len(value) - MOST_ITEMS} more" if len(value) > MOST_ITEMS else ""
            return ", ".join(map(word, value[:MOST_ITEMS])) + more
        case datetime():
            return moment(value)
        case timedelta():
            return format_duration(value)
        case Enum():
            return value.name.lower()
    return str(value).lower() if isinstance(value, bool) else str(value)


def _fields(struct: msgspec.Struct, but: tuple[str, ...] = ()) -> str:
    """The struct's fields as name=value, without defaults and empty values."""
    return " ".join(
        f"{field.name}={word(value)}"
        for field in msgspec.structs.fields(struct)
        if field.name not in but
        and (value := getattr(struct, field.name)) not in (field.default, "", (), {})
    )

"""Moments as people type them: `2h ago`, `03:10`, ISO 8601, or a position in the log."""

import re
from datetime import UTC, datetime, time, timedelta
from typing import TYPE_CHECKING, Annotated, Any

import typer

from services.cli.flags.options import checked, typed_flag
from services.cli.output.terminal import know_groups
from services.common.errors import SetupError
from services.common.times import When, moment, parse_duration

if TYPE_CHECKING:
    from services.history.why.inquiry import Inquiry
    from store.log import Log

EXAMPLES = "'2h ago', 03:10, 2026-03-01T03:10Z or a position"

_CLOCK = re.compile(r"(?:(today|yesterday) )?([0-9]{1,2}):([0-9]{2}(?::[0-9]{2})?\S*)")
_SPELLED_UNIT = re.compile(r"(?<=[0-9]) ?(second|sec|minute|min|hour|hr|day)s?\b")
_ZONE_NAME = re.compile(r"(?<=[0-9]) ([A-Za-z]{2,5}|[+-][0-9]{2,4})$")


def parse_when(text: str, now: datetime | None = None) -> When:
    """A time without a zone is local, and one without a date is the latest that has passed."""
    text = " ".join(text.split())
    if re.fullmatch(r"[0-9]{1,18}", text):
        return When(position=int(text))
    try:
        return When(_parse_time(text, now or datetime.now(UTC)).astimezone(UTC))
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"{text[:40]!r} is not a time such as {EXAMPLES}") from None


AS_WHEN: dict[str, Any] = {"parser": checked(parse_when), "metavar": "TIME"}

At = Annotated[When | None, typer.Option("--at", help=f"Such as {EXAMPLES}.", **AS_WHEN)]
From = Annotated[When | None, typer.Option("--from", help=f"Such as {EXAMPLES}.", **AS_WHEN)]
To = Annotated[When | None, typer.Option("--to", help="By default, the log's end.", **AS_WHEN)]
Since = Annotated[When | None, typed_flag("from", "From this moment on.", **AS_WHEN)]
Until = Annotated[When | None, typed_flag("to", "Up to this moment.", **AS_WHEN)]


async def resolve(log: "Log", when: When, *, clamp: bool = False) -> int:
    """The position of the last event by then. With `clamp`, too early means the log's start."""
    from store import past

    known = await past.extent(log)
    position = await past.position_at(log, when.at) if when.at else when.position
    if position is not None and position > known.head:
        raise SetupError(f"There is no position {position}: the log ends at {known.head}.")
    if position is not None and position >= known.first:
        return position
    if clamp or known.first_at is None:
        return known.first
    asked = moment(when.at) if when.at else f"Position {position}"
    fix = "Ask for a later moment." if when.at else "Ask for a later one, or try a time instead."
    raise SetupError(
        f"{asked} is before this log begins, at {moment(known.first_at)} "
        f"(position {known.first}). {fix}"
    )


async def resolve_range(log: "Log", start: When | None, end: When | None) -> tuple[int, int]:
    """The positions of --from and --to. By default, all that the log still has."""
    from store import past

    known = await past.extent(log)
    first = await resolve(log, start, clamp=True) if start else known.first
    last = await resolve(log, end) if end else known.head
    if last < first:
        raise SetupError(f"--from (position {first}) is after --to (position {last}). Swap them.")
    return first, last


async def inquiry_at(log: "Log", at: When | None) -> "Inquiry":
    """The log as of --at, or as of its end."""
    from services.history.why import inquire

    position = await resolve(log, at) if at and at.position is not None else None
    inquiry = await inquire(log, at.at if at else None, position)
    know_groups(inquiry.state.groups)
    return inquiry


def _parse_time(text: str, now: datetime) -> datetime:
    lowered = text.lower()
    if lowered == "now":
        return now
    if lowered.endswith(" ago"):
        short = _SPELLED_UNIT.sub(lambda unit: unit[1][0], lowered.removesuffix(" ago"))
        return now - parse_duration(short.replace(" ", ""))
    text = _ZONE_NAME.sub(lambda zone: _offset(zone[1], now), text)
    if clock := _CLOCK.fullmatch(text.lower()):
        return _on_a_day(time.fromisoformat(f"{clock[2]:0>2}:{clock[3].upper()}"), clock[1], now)
    return datetime.fromisoformat(text.upper())


def _offset(zone: str, now: datetime) -> str:
    """A zone's name as an offset, so that a time that Tidemark printed can be pasted back."""
    if zone.upper() in ("UTC", "GMT"):
        return "Z"
    for months in (0, 3, 6, 9):
        local = (now - timedelta(days=30 * months)).astimezone()
        if local.tzname() == zone.upper():
            return local.strftime("%z")
    if zone[0] in "+-":
        return zone
    raise ValueError(zone)


def _on_a_day(clock: time, day: str | None, now: datetime) -> datetime:
    today = now.astimezone(clock.tzinfo).date()
    on_today, on_yesterday = (
        datetime.combine(today - timedelta(days=back), clock).astimezone() for back in (0, 1)
    )
    return on_yesterday if day == "yesterday" or (not day and on_today > now) else on_today

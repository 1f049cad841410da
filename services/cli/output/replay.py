"""What a replay or a what-if found, in words."""

from collections.abc import Callable
from datetime import timedelta
from itertools import zip_longest

from events.entries import Event, encode
from services.cli.output.entries import describe
from services.cli.output.terminal import say, say_table
from services.common.times import format_duration, moment
from services.forecast.whatif.comparison import Comparison, change
from services.history.replay import Overdue, ReplayDifference, ReplayReport

MOST_EVENTS = 10
CONTEXT = 70
"""Characters of JSON on each side of the first that differs."""


def _duration(seconds: float) -> str:
    return format_duration(timedelta(seconds=round(seconds)))


_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "node_hours": ("node-hours", "{:,.2f}".format),
    "cost": ("cost", lambda cost: f"{cost:,.{2 if cost >= 1 else 4}f}"),
    "pod_waiting_seconds": ("pod waiting time", _duration),
    "evictions": ("evictions", "{:,}".format),
}


def say_report(report: ReplayReport) -> None:
    if report.start is None or report.end is None:
        say(report.broken or "The log is empty, so there is nothing to replay.")
        return
    if report.from_checkpoint:
        say(f"This log is cut before position {report.after}, and starts from a checkpoint.")
    say(
        f"Replayed positions {report.after} to {report.last}, "
        f"from {moment(report.start)} to {moment(report.end)}."
    )
    say(f"Decisions that came out the same: {report.same}. Different: {len(report.differences)}.")
    if report.by_other_logic:
        say(f"Of the same, {report.by_other_logic} were made by another version of the logic.")
    if report.partly_refused:
        say(f"Of the same, {report.partly_refused} had only their growth logged.")
    for overdue in report.overdue:
        _say_overdue(overdue)
    for difference in report.differences:
        _say_difference(difference)
    if report.broken:
        say(report.broken)


def _say_overdue(overdue: Overdue) -> None:
    say()
    say(
        f"OVERDUE: the {overdue.role} made no decision from {moment(overdue.since)} (position "
        f"{overdue.position}) to at least {moment(overdue.until)}, while this was due:"
    )
    _say_events("due", overdue.due)
    if overdue.other_logic:
        say("Another version of the logic ran then, and may have seen nothing to do.")
    else:
        say(f"Check whether the {overdue.role} was running then. If it was, this is a bug.")


def _say_difference(difference: ReplayDifference) -> None:
    basis = difference.basis
    say()
    say(
        f"{'OTHER LOGIC' if difference.other_logic else 'DIFFERENT'} at position "
        f"{difference.position}: the {difference.role}'s decision of {moment(basis.at)}, "
        f"which saw position {basis.position}."
    )
    pairs = list(zip_longest(difference.logged, difference.replayed))
    first = next(number for number, (one, other) in enumerate(pairs) if one != other)
    if first:
        say(f"  Its first {first} of {len(pairs)} events are the same.")
    _say_events("logged", difference.logged[first:])
    _say_events("replayed", difference.replayed[first:])
    if all(pairs[first]):
        _say_detail(*(encode(event).decode() for event in pairs[first]))
    if difference.other_logic:
        say(
            f"Version {basis.logic} of the logic made it, and this is version {difference.logic}. "
            "Replay with the Tidemark that ran then, or pass --keep-going."
        )
    else:
        say(
            "The same logic made it, so the log was edited or this is a bug. "
            "Report it with a file from `tidemark export`."
        )


def _say_events(label: str, events: list[Event]) -> None:
    lines = [describe(event) for event in events[:MOST_EVENTS]] or ["nothing"]
    lines += [f"and {len(events) - MOST_EVENTS} more"] if len(events) > MOST_EVENTS else []
    for heading, line in zip_longest([f"{label}:"], lines, fillvalue=""):
        say(f"  {heading:<10}{line}")


def _say_detail(logged: str, replayed: str) -> None:
    """An event's line is shortened, and can hide the field that differs."""
    at = next((n for n, (a, b) in enumerate(zip(logged, replayed, strict=False)) if a != b), 0)
    say("  Their JSON first differs here:")
    for text in (logged, replayed):
        say(f"    {text[max(0, at - CONTEXT) : at + CONTEXT]}")


def say_comparison(comparison: Comparison) -> None:
    say(f"What if, from {moment(comparison.start)} to {moment(comparison.end)}:")
    say()
    rows = []
    for name, (label, form) in _MEASURES.items():
        runs = (comparison.recorded, comparison.unchanged, comparison.changed)
        real, same, other = (getattr(run, name) for run in runs)
        error, effect = _share(comparison.error[name]), _share(change(same, other))
        rows.append((label, form(real), form(same), error, form(other), effect))
    say_table(("", "REAL", "UNCHANGED", "ERROR", "CHANGED", "EFFECT"), rows)
    say()
    say("UNCHANGED simulates the settings as they were, and ERROR is how far that is from REAL.")
    say("EFFECT compares CHANGED with UNCHANGED. Do not trust one that is smaller than its ERROR.")
    say()
    say("It assumes:")
    for assumption in comparison.assumptions:
        say(f"  - {assumption}")


def _share(share: float | None) -> str:
    return "from 0" if share is None else f"{share:+.1%}"

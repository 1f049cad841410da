"""The charts of the view Timeline: each group's sizes, with what held it, and workloads' sleeps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate, groupby, pairwise
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sa

from events import rolls
from events.wording import code_of
from services.web.verdicts import Stretch, VerdictHistory
from services.web.views import records
from services.web.views.parts import Link, label_of, unix
from services.web.window import Window
from store.history import timelines
from store.history.costs.amounts import HOUR
from store.history.sleeps import Sleep
from store.history.steps import SizeChange
from store.history.timelines import Series, Span, Timeline
from store.tables import history, intents

T = TypeVar("T")

COLUMNS = 400
"""A chart is sent in this many slices of time, however much happened."""
MOST_STEPS = 100_000
MOST_WORKLOADS = 50
UNNEEDED = "unneeded"
_STOPS: dict[type, str] = {rolls.RollPaused: "paused", rolls.RollHalted: "halted"}


class Mark(msgspec.Struct):
    """The changes of size in one slice of time."""

    at: float
    size: int
    count: int
    ink: str
    label: str
    first: int
    last: int


class Bar(msgspec.Struct):
    """A stretch of time in a lane."""

    start: float
    end: float
    ink: str
    label: str
    link: Link


class Lane(msgspec.Struct):
    """A row of bars: a group's rolls, one of its holds, or one cause that kept its nodes."""

    label: str
    bars: list[Bar]


class Chart(msgspec.Struct):
    """One group. Each series is a list of (time, value) steps."""

    name: str
    floor: list[tuple[float, int]]
    desired: list[tuple[float, int]]
    machines: list[tuple[float, int]]
    ready: list[tuple[float, int]]
    marks: list[Mark]
    lanes: list[Lane]


class Sleeper(msgspec.Struct):
    """One workload's sleeps, and what they saved within the range."""

    name: str
    saved: float
    bars: list[Bar]


class Charts(msgspec.Struct):
    """The charts that are shown, and how many more there are."""

    is_cut: bool
    groups: list[Chart]
    more_groups: int
    sleepers: list[Sleeper]
    more_sleepers: int


def groups_in(connection: sa.Connection, cluster: str, window: Window, wanted: str) -> list[str]:
    """Those whose names have `wanted` in them, or the one that it names. The busiest come first."""
    row = history.c
    changes = sa.select(row.group_name, sa.func.count()).where(
        row.cluster == cluster, row.who.is_not(None), row.at.between(*window)
    )
    managed = sa.select(intents.c.group_name, sa.literal(0)).where(intents.c.cluster == cluster)
    counts = {
        name: count
        for query in (managed, changes.group_by(row.group_name))
        for name, count in connection.execute(query)
    }
    if wanted in counts:
        return [wanted]
    found = (name for name in counts if wanted.lower() in name.lower())
    return sorted(found, key=lambda name: (-counts[name], name))


def charts(
    connection: sa.Connection,
    cluster: str,
    window: Window,
    names: Sequence[str],
    most: int,
    wanted: str,
    verdicts: VerdictHistory,
) -> Charts:
    read = timelines.read(connection, cluster, *window, only=names[:most], most=MOST_STEPS)
    kept = kept_in(connection, cluster, window, names[:most], verdicts)
    stops = {g.name: list(_roll_stops(connection, cluster, window, g)) for g in read.groups}
    groups = [_chart(group, window, kept[group.name], stops[group.name]) for group in read.groups]
    groups.sort(key=lambda chart: names.index(chart.name))
    sleepers = _sleepers([s for s in read.sleeps if wanted.lower() in s.workload.lower()], window)
    more = max(0, len(names) - most), max(0, len(sleepers) - MOST_WORKLOADS)
    return Charts(read.is_cut, groups, more[0], sleepers[:MOST_WORKLOADS], more[1])


def kept_in(
    connection: sa.Connection,
    cluster: str,
    window: Window,
    groups: Sequence[str],
    verdicts: VerdictHistory,
) -> dict[str, dict[str, list[Stretch]]]:
    """By group and by the code of the cause, the stretches for which nodes were kept."""
    found: dict[str, dict[str, list[Stretch]]] = defaultdict(lambda: defaultdict(list))
    for life in records.lives_in(connection, cluster, window, groups):
        end = min(life.gone_at or window.end, window.end)
        for each in verdicts.of(life.node, life.seen_at, window.start, end):
            found[life.group_name][code_of(each.reason) if each.reason else UNNEEDED].append(each)
    return found


def ink_of(step: SizeChange) -> str:
    if step.reason.startswith("foreign_"):
        return "foreign"
    return "claims" if "claim" in step.reason or step.reason == "outdated" else "floor"


def cause_of(step: SizeChange) -> str:
    """A foreign write's cause does not name its writer."""
    why = step.why or step.reason
    return f"{step.who} {why}" if step.reason.startswith("foreign_") else why


def sizes_of(step: SizeChange) -> str:
    if step.from_size is None:
        return f"found at {step.to_size or 0}"
    return f"{step.from_size} \N{RIGHTWARDS ARROW} {step.to_size or 0}"


def _chart(
    group: Timeline, window: Window, kept: dict[str, list[Stretch]], stops: list[Bar]
) -> Chart:
    steps = group.steps
    floor = [(window.start, group.floor), *((each.at, each.floor or 0) for each in steps)]
    desired = [(window.start, group.floor + group.claimed)]
    desired += [(each.at, each.to_size or 0) for each in steps]
    marks = [_mark(alike) for alike in _sliced(steps, lambda step: step.at, window)]
    lanes: dict[str, list[Bar]] = defaultdict(list)
    for span in sorted(group.spans, key=lambda span: span.kind != "roll"):
        label = "roll" if span.kind == "roll" else f"hold: {span.name}"
        lanes[label].append(_span_bar(group.name, span, window))
    if stops:
        lanes = {"roll": lanes.pop("roll"), "roll stands": stops, **lanes}
    for code in sorted(kept):
        label = code if code == UNNEEDED else f"kept: {label_of(code)}"
        lanes[label] = list(_kept_bars(group.name, code, kept[code], window))
    return Chart(
        group.name,
        _thinned(floor, window),
        _thinned(desired, window),
        _thinned(group.machines, window),
        _thinned(group.ready, window),
        marks,
        [Lane(label, bars) for label, bars in lanes.items()],
    )


def _sliced(items: Iterable[T], time: Callable[[T], datetime], window: Window) -> Iterator[list[T]]:
    width = _slice_of(window)
    for _, alike in groupby(items, lambda item: (time(item) - window.start) // width):
        yield list(alike)


def _slice_of(window: Window) -> timedelta:
    return max((window.end - window.start) / COLUMNS, timedelta(microseconds=1))


def _thinned(series: Series, window: Window) -> list[tuple[float, int]]:
    """Each slice keeps its lowest, its highest and its last value, so that no spike is lost."""
    kept: Series = []
    for points in _sliced(series, lambda point: point[0], window):
        places = range(len(points))
        low, high = (pick(places, key=[n for _, n in points].__getitem__) for pick in (min, max))
        kept += [points[place] for place in sorted({low, high, places[-1]})]
    return [(unix(at), value) for at, value in kept]


def _mark(steps: list[SizeChange]) -> Mark:
    last, inks = steps[-1], set(map(ink_of, steps))
    ink = "foreign" if "foreign" in inks else ink_of(last)
    label = f"{sizes_of(last)}, {cause_of(last)}"
    positions = [step.position for step in steps]
    size = last.to_size or 0
    return Mark(unix(last.at), size, len(steps), ink, label, min(positions), max(positions))


def _bar(
    start: datetime, end: datetime | None, window: Window, ink: str, label: str, link: Link
) -> Bar:
    start, end = max(start, window.start), min(end or window.end, window.end)
    return Bar(unix(start), unix(end), ink, label, link)


def _span_bar(group: str, span: Span, window: Window) -> Bar:
    label = f"{span.replaced} replaced" if span.kind == "roll" else span.why or span.name
    link = Link(span.kind, span.name, group, span.position)
    return _bar(span.started_at, span.ended_at, window, span.kind, label, link)


def _roll_stops(
    connection: sa.Connection, cluster: str, window: Window, group: Timeline
) -> Iterator[Bar]:
    """The stretches for which a roll stood paused or halted."""
    kinds: Any = (*_STOPS, rolls.RollResumed, rolls.RollRetargeted)
    for span in (each for each in group.spans if each.kind == "roll"):
        link = Link("roll", span.name, group.name, span.position)
        life = Window(span.started_at, min(span.ended_at or window.end, window.end))
        turns: list[tuple[datetime, str]] = []
        for record in records.of(connection, cluster, [group.name], kinds, life):
            # A new template ends a halt, but not a pause.
            stays_paused = turns and turns[-1][1] == "paused"
            if not (stays_paused and isinstance(record.event, rolls.RollRetargeted)):
                turns.append((record.at, _STOPS.get(type(record.event), "")))
        for (start, stop), (end, _) in pairwise([*turns, (life.end, "")]):
            if stop and end > window.start:
                yield _bar(start, end, window, "stop", stop, link)


def _kept_bars(group: str, code: str, stretches: list[Stretch], window: Window) -> Iterator[Bar]:
    """Stretches that overlap, or nearly touch, make one bar."""
    gap, runs = _slice_of(window), list[tuple[datetime, datetime, list[Stretch]]]()
    for each in sorted(stretches, key=lambda each: each.start):
        start, end, alike = each.start, each.end, list[Stretch]()
        if runs and each.start - runs[-1][1] <= gap:
            start, end, alike = runs.pop()
        alike.append(each)
        runs.append((start, max(end, each.end), alike))
    ink = {UNNEEDED: "unneeded", "busy": "needed", "receives_pods": "needed"}.get(code, "kept")
    for start, end, alike in runs:
        yield _bar(start, end, window, ink, _how_many(alike), Link("kept", code, group))


def _how_many(stretches: list[Stretch]) -> str:
    """The most nodes that were kept at one time."""
    turns = sorted(turn for each in stretches for turn in ((each.start, 1), (each.end, -1)))
    most = max(1, *accumulate(by for _, by in turns))
    return f"up to {most} nodes" if most > 1 else "1 node"


def _sleepers(sleeps: list[Sleep], window: Window) -> list[Sleeper]:
    found: dict[str, Sleeper] = {}
    for each in sleeps:
        link = Link("sleep", each.workload, position=each.position)
        bar = _bar(each.slept_at, each.woke_at, window, "sleep", "asleep", link)
        sleeper = found.setdefault(each.workload, Sleeper(each.workload, 0, []))
        sleeper.bars.append(bar)
        sleeper.saved += each.hourly_saving * (bar.end - bar.start) / HOUR.total_seconds()
    return sorted(found.values(), key=lambda each: (-each.saved, each.name))

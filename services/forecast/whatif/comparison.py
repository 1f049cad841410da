"""What really happened, beside two simulations: one with the settings unchanged, and one not."""

from collections.abc import Callable, Iterator
from datetime import datetime

import msgspec
from msgspec.structs import asdict

from events.wording import listed
from services.common.times import format_duration
from services.forecast.whatif.recording import Recording, record
from services.forecast.whatif.run import WhatIfRun, tick_of
from services.forecast.whatif.tally import Measures
from services.forecast.whatif.variant import Variant
from store.log import Log


class Comparison(msgspec.Struct):
    """The result of a what-if, and its JSON."""

    start: datetime
    end: datetime
    recorded: Measures
    unchanged: Measures
    changed: Measures
    error: dict[str, float | None]
    """How far `unchanged` is from `recorded`, as a share. None if only `recorded` is zero."""
    assumptions: list[str]
    price_is_estimated: bool


async def what_if(
    log: Log,
    first: int,
    last: int,
    variant: Variant,
    progress: Callable[[float], None] = lambda share: None,
) -> Comparison:
    recording = await record(log, first, last, lambda share: progress(share / 3))
    unchanged = WhatIfRun(recording, Variant()).run(lambda share: progress((1 + share) / 3))
    changed = WhatIfRun(recording, variant).run(lambda share: progress((2 + share) / 3))
    recorded = recording.tally.measures
    error = {
        name: change(real, getattr(unchanged, name)) for name, real in asdict(recorded).items()
    }
    assumptions = [*_caveats(recording, variant), *_assumptions(recording)]
    return Comparison(
        recording.start,
        recording.end,
        recorded,
        unchanged,
        changed,
        error,
        assumptions,
        bool(recording.tally.estimated),
    )


def change(before: float, after: float) -> float | None:
    if not before:
        return None if after else 0
    return after / before - 1


def _caveats(recording: Recording, variant: Variant) -> Iterator[str]:
    for name in variant.settings:
        groups = recording.groups.values()
        if own := [each.name for each in groups if getattr(each.options, name, None) is not None]:
            yield f"These groups keep their own {name.replace('_', '-')}: {', '.join(own)}."
    if estimated := sorted(recording.tally.estimated):
        yield f"The cost is an estimate, as are the prices of {listed(estimated)}."
    if count := recording.foreign_writes:
        yield f"Counts that other programs wrote are left out. The recording has {count}."
    if count := recording.failures:
        yield f"Failures to deliver a machine are left out. The recording has {count}."


def _assumptions(recording: Recording) -> Iterator[str]:
    recorded = recording.machines
    boot, boots = format_duration(recorded.usual_boot), len(recorded.boots)
    yield (
        "Pods come and go when they really did, however long they waited for a node. "
        f"Changes within {format_duration(tick_of(recording))} of one another are taken together."
    )
    yield (
        "A pod runs on its real node if that exists and has room, and otherwise on the one with "
        "the largest share of its CPU and memory left free. None is preempted."
    )
    yield (
        f"A new machine copies one that its group really made, and boots as quickly "
        f"(median of {boots}: {boot}). None fails."
        if boots
        else f"The recording shows no machine start, so each takes {boot}. None fails."
    )
    yield (
        "An evicted pod is made again at once, and its machine is gone "
        f"{format_duration(recorded.usual_teardown)} after the drain begins."
    )
    yield (
        "Other programs' rollouts hold scale-down as recorded, but add and replace no machine. "
        "Tidemark is never down."
    )
    yield (
        "A machine is paid for from when it is first seen until it is gone, at its group's price. "
        "What a commitment covers costs nothing."
    )

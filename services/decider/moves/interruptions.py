"""Logging a cloud's notices, and saying so when they are why a group grows."""

from collections.abc import Sequence

from msgspec.structs import replace

from events.entries import Event
from events.intents import FloorRaised
from events.reasons import NodesInterrupted, PodsPending
from events.verdicts import InterruptionNoticed
from services.decider.fleets.census import Census


def new_notices(census: Census) -> list[InterruptionNoticed]:
    logged = census.state.verdicts.notices
    standing = {node: notice for fleet in census.fleets for node, notice in fleet.doomed.items()}
    going = {node for fleet in census.fleets for node in fleet.departing} if logged else set()
    lifted = {node: "" for node in logged if node not in standing and node not in going}
    return [
        InterruptionNoticed(node, notice)
        for node, notice in (standing | lifted).items()
        if node not in logged or logged[node].notice != notice
    ]


def with_interruptions(census: Census, events: Sequence[Event]) -> list[Event]:
    return [_explained(census, e) if isinstance(e, FloorRaised) else e for e in events]


def _explained(census: Census, event: FloorRaised) -> FloorRaised:
    shapes = {shape for r in event.reasons if isinstance(r, PodsPending) for shape in r.pods}
    nodes = tuple(
        node
        for fleet in census.fleets
        for node in fleet.doomed
        if any(pod.shape in shapes for pod in census.state.pods_on[node].values())
    )
    return replace(event, reasons=(NodesInterrupted(nodes), *event.reasons)) if nodes else event

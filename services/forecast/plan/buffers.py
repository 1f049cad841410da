"""Sizes the CapacityBuffers for a plan, as the watcher would once the manifests are applied."""

from events.observations import CapacityBuffersChanged, PodsChanged, ShapesChanged
from events.settings import Settings
from events.state import State
from services.forecast.plan.observed import Observed, listed
from services.kube.capacity import WireBuffer
from services.kube.client import Kube, decode
from services.kube.optional import CAPACITY_BUFFERS
from services.kube.workloads.rest_mapper import RestMapper
from services.watcher.buffer_sizes import BufferSizer, is_active, oldest_first


async def look_at_buffers(observed: Observed, kube: Kube, settings: Settings) -> None:
    if not (settings.reads_buffers and (version := await CAPACITY_BUFFERS.served_version(kube))):
        return
    path, facts = CAPACITY_BUFFERS.at(version).path(), observed.facts
    wires = await listed(observed, kube, path, lambda raw: decode(raw, WireBuffer), None, True)
    state = State(settings=settings, shapes=facts[ShapesChanged], pods=facts[PodsChanged])
    sizer = BufferSizer(kube, RestMapper(kube), state)
    for wire in oldest_first(filter(is_active, wires)):
        observed.put(CapacityBuffersChanged, buffer := await sizer.size(wire))
        if buffer.error:
            observed.note(f"The CapacityBuffer {buffer.name} holds no room: {buffer.error}.")

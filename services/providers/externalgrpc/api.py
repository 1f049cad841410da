"""The server's calls, with their messages in plain types."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from services.common.errors import Unavailable
from services.providers.cloud.calls import LONGEST_MESSAGE, clock
from services.providers.externalgrpc.messages import reply_class, request_class
from services.providers.externalgrpc.transport import Transport

HOUR_S = 3600


class Bounds(NamedTuple):
    """A group's minimum and maximum size."""

    least: int
    most: int


class InstanceState(IntEnum):
    """An instance's state. Many servers tell none."""

    UNSPECIFIED = 0
    RUNNING = 1
    CREATING = 2
    DELETING = 3


class Instance(NamedTuple):
    """One entry of a group's list. `id` is its node's provider ID."""

    id: str
    state: InstanceState = InstanceState.UNSPECIFIED
    error: str = ""


class NodeRef(NamedTuple):
    """As much of a Node as the protocol carries."""

    provider_id: str
    name: str
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}


class Server:
    """Makes one read at a time: servers are written for a client that does, and take no locks."""

    def __init__(self, transport: Transport, refresh_every_s: float) -> None:
        self.refresh_every_s = refresh_every_s
        self._transport = transport
        self._reading, self._refreshing = asyncio.Lock(), asyncio.Lock()
        self._refreshed_at = -math.inf

    async def refresh(self) -> None:
        """Some servers list their whole cloud at each `Refresh`, so callers share a recent one."""
        async with self._refreshing:
            if clock() >= self._refreshed_at + self.refresh_every_s:
                await self.read("Refresh")
                self._refreshed_at = clock()

    async def groups(self) -> dict[str, Bounds]:
        listed = (await self.read("NodeGroups")).groups
        return {each.id: Bounds(each.min_size, each.max_size) for each in listed if each.id}

    async def size(self, group: str) -> int:
        return int((await self.read("NodeGroupTargetSize", id=group)).size)

    async def instances(self, group: str) -> tuple[Instance, ...]:
        return tuple(map(_instance, (await self.read("NodeGroupNodes", id=group)).instances))

    async def group_of(self, node: NodeRef) -> str:
        """Empty if the node is of no group."""
        return str((await self.read("NodeGroupForNode", node=_node(node))).group.id)

    async def gpu_label(self) -> str:
        return str((await self.read("GPULabel")).text)

    async def hourly_price(self, node: NodeRef, now: datetime) -> float:
        start, end = ({"seconds": int(now.timestamp()) + after_s} for after_s in (0, HOUR_S))
        span = {"start": start, "old_start": start, "end": end, "old_end": end}
        return float((await self.read("PricingNodePrice", node=_node(node), **span)).price)

    async def resize(self, group: str, delta: int, *, by: float) -> None:
        call = "NodeGroupIncreaseSize" if delta > 0 else "NodeGroupDecreaseTargetSize"
        await self._transport.write(call, _encode(call, id=group, delta=delta), by=by)

    async def delete(self, group: str, nodes: Sequence[NodeRef], *, by: float) -> None:
        call = "NodeGroupDeleteNodes"
        request = _encode(call, id=group, nodes=[_node(each) for each in nodes])
        await self._transport.write(call, request, by=by)

    async def read(self, call: str, **fields: object) -> Any:
        async with self._reading:
            reply = await self._transport.read(call, _encode(call, **fields))
        try:
            return reply_class(call).FromString(reply)
        except DecodeError:
            raise Unavailable(f"the gRPC server's reply to {call} cannot be decoded") from None


def _encode(call: str, **fields: object) -> bytes:
    return bytes(request_class(call)(**fields).SerializeToString())


def _node(node: NodeRef) -> dict[str, object]:
    return node._asdict() | {
        "labels": [{"key": key, "value": text} for key, text in node.labels.items()],
        "annotations": [{"key": key, "value": text} for key, text in node.annotations.items()],
    }


def _instance(wire: Any) -> Instance:
    status, error = wire.status, wire.status.error
    state = (
        InstanceState(status.state)
        if 0 <= status.state < len(InstanceState)
        else InstanceState.UNSPECIFIED
    )
    # As in Cluster Autoscaler, only an error in making an instance says that it has failed.
    if not (error.code and state is InstanceState.CREATING):
        return Instance(wire.id, state)
    words = f"{error.code}: {error.message}" if error.message else error.code
    return Instance(wire.id, state, words[:LONGEST_MESSAGE])

import asyncio

import pytest

from events.entries import Entry
from events.observations import ViewConfirmed
from services.common.errors import Unavailable
from services.common.lease_deadline import LeaseDeadline
from services.kube.client import Kube, Response
from services.runtime.follower import Follower
from tests.unit.builders import NOON


class Recording(list):
    async def request(self, method, *_):
        self.append(method)
        return Response(200, b"{}")


async def test_past_its_lease_a_task_may_read_but_sends_no_write():
    kube, lease_deadline = Kube(Recording()), LeaseDeadline(float("inf"))

    async def work():
        await kube.delete("/thing")
        lease_deadline.until = 0
        await kube.get("/thing", dict)
        await asyncio.create_task(kube.delete("/thing"))

    with pytest.raises(Unavailable, match="lease has run out"):
        await asyncio.create_task(lease_deadline.cover(work))

    assert kube.transport == ["DELETE", "GET"]


async def test_a_task_that_a_listener_starts_runs_under_its_lease_and_not_the_appenders():
    follower, kube, writes = Follower(None, None, None), Kube(Recording()), []
    follower.is_loaded = True
    actuator, decider, listening = LeaseDeadline(float("inf")), LeaseDeadline(0), asyncio.Event()

    async def listen():
        with follower.listening(lambda _: writes.append(asyncio.create_task(kube.delete("/it")))):
            listening.set()
            await asyncio.Event().wait()

    async def offer():
        state = follower.state
        follower._receive(Entry(state.position + 1, "t", state.token, NOON, "", ViewConfirmed({})))

    listener = asyncio.create_task(actuator.cover(listen))
    await listening.wait()
    await asyncio.create_task(decider.cover(offer))
    await writes.pop()

    actuator.until = 0
    await offer()
    with pytest.raises(Unavailable, match="lease has run out"):
        await writes.pop()
    listener.cancel()
    assert kube.transport == ["DELETE"]

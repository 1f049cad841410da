import asyncio

import pytest

from services.errors import Unavailable
from services.kube.client import Kube, Response
from services.tenure import Tenure


class Recording(list):
    async def request(self, method, *_):
        self.append(method)
        return Response(200, b"{}")


async def test_past_its_lease_a_task_may_read_but_sends_no_write():
    kube, tenure = Kube(Recording()), Tenure(float("inf"))

    async def work():
        await kube.delete("/thing")
        tenure.until = 0
        await kube.get("/thing", dict)
        await asyncio.create_task(kube.delete("/thing"))

    with pytest.raises(Unavailable, match="lease has run out"):
        await asyncio.create_task(tenure.cover(work))

    assert kube.transport == ["DELETE", "GET"]

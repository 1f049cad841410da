"""The copy of the state that a decision reads in its thread."""

import asyncio
import threading

from events.entries import Entry, encode
from events.observations import PodsChanged
from services.common.caching import cached_property
from services.runtime.replica import Replica
from tests.unit.builders import Cluster


async def test_the_loop_goes_on_during_a_read_and_the_reader_sees_none_of_that():
    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    pods = tuple(cluster.pods(count=2, on=node))
    state, before = cluster.state, encode(cluster.state)
    replica, has_begun, may_end = Replica(state), threading.Event(), threading.Event()

    def read_slowly(copy):
        has_begun.set()
        assert may_end.wait(30)
        return encode(copy), len(copy.pods_on[node])

    reading = asyncio.create_task(replica.read(read_slowly))
    await asyncio.to_thread(has_begun.wait, 30)
    entry = Entry(
        state.position + 1, "next", state.token, cluster.now, "test", PodsChanged((), pods)
    )
    state.apply(entry)
    replica.follow(entry)
    may_end.set()

    assert await reading == (before, 2)
    assert await replica.read(encode) == encode(state) != before


async def test_the_loop_does_not_wait_for_what_a_thread_is_caching_on_another_object():
    has_begun, may_end = threading.Event(), threading.Event()

    class View:
        @cached_property
        def was_let_go(self):
            if has_begun.is_set():
                return may_end.set()
            has_begun.set()
            return may_end.wait(5)

    in_thread = asyncio.create_task(asyncio.to_thread(lambda: View().was_let_go))
    await asyncio.to_thread(has_begun.wait, 30)

    assert (View().was_let_go, await in_thread) == (None, True)

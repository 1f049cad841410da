"""List-and-watch against a server that follows a script, on a virtual clock."""

import asyncio
import json
import random

import pytest

from services.common.errors import Unavailable
from services.common.tasks import race
from services.kube.client import Kube, Response
from services.kube.objects import Object
from services.kube.watch import Cache, Watch
from tests.sim.loop import VirtualLoop

SPAN_S = 8


def item(name, version, **meta):
    return {"metadata": {"name": name, "resourceVersion": str(version), **meta}}


def page(version, *items, more=""):
    body = {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}
    return Response(200, json.dumps(body).encode())


def stream(*events, lasts_s=SPAN_S):
    return [json.dumps({"type": kind, "object": body}).encode() for kind, body in events], lasts_s


class Scripted:
    def __init__(self, *script):
        self.script, self.asked, self.cache = list(script), [], Cache(lambda _: None)
        self.asked_at = []
        self.watcher = Watch(Kube(self), "/things", Object, self.cache, random.Random(0), SPAN_S)
        loop = VirtualLoop()
        ran = loop.create_task(self._run())
        loop.run_until(3600)
        ran.result()

    async def _run(self):
        self.done = asyncio.Event()
        await race(self.watcher.run(), self.done.wait())

    async def request(self, method, path, query, body):
        verb = "version" if query["limit"] == "1" else "list"
        return await self._next(f"{verb} {query.get('continue', '')}".strip())

    async def watch(self, path, query, on_line):
        step = await self._next(f"watch {query['resourceVersion']}")
        if isinstance(step, Response):
            return step
        for line in step[0]:
            on_line(line)
        await asyncio.sleep(step[1])
        return Response(200)

    async def _next(self, asked):
        self.asked.append(asked)
        self.asked_at.append(asyncio.get_running_loop().time())
        if not self.script:
            self.done.set()
            await asyncio.Event().wait()
        if isinstance(step := self.script.pop(0), Exception):
            raise step
        return step


def test_a_list_is_paged_and_a_watch_resumes_from_its_last_event_or_bookmark():
    server = Scripted(
        page(5, item("a", 1), more="next"),
        page(5, item("b", 2)),
        stream(("DELETED", item("a", 6)), ("ADDED", item("c", 7))),
        stream(("BOOKMARK", item("", 9))),
    )

    assert server.asked == ["list", "list next", "watch 5", "watch 7", "watch 9"]
    assert list(server.cache.items) == ["b", "c"]


@pytest.mark.parametrize("expiry", [Response(410), stream(("ERROR", {"code": 410}))])
def test_an_expired_watch_lists_again_and_drops_what_went_meanwhile(expiry):
    server = Scripted(page(5, item("a", 1), item("b", 2)), expiry, page(9, item("b", 2)))

    assert server.asked == ["list", "watch 5", "list", "watch 9"]
    assert list(server.cache.items) == ["b"]


@pytest.mark.parametrize(
    "trouble",
    [
        pytest.param(Unavailable("reset"), id="cut"),
        pytest.param(stream(lasts_s=10**6), id="silent"),
        pytest.param(stream(lasts_s=1), id="shed"),
        pytest.param(([b'{"type": "ADD'], SPAN_S), id="garbled"),
    ],
)
def test_a_watch_that_fails_resumes_and_confirms_nothing(trouble):
    listed_at = Scripted(page(5)).watcher.current_at
    server = Scripted(page(5), trouble, page(8))

    assert server.asked == ["list", "watch 5", "version", "watch 5"]
    assert server.watcher.current_at == listed_at


def test_a_server_whose_etcd_was_restored_is_listed_again():
    server = Scripted(page(50, item("lost", 40)), Unavailable("reset"), page(9), page(9))

    assert server.asked == ["list", "watch 50", "version", "list", "watch 9"]
    assert not server.cache.items


@pytest.mark.parametrize(
    ("refusal", "wait_s"), [(Response(429, b"", 4), 4), (stream(("ERROR", {"code": 429})), 0)]
)
def test_a_throttled_watch_waits_as_told_and_asks_for_no_list(refusal, wait_s):
    server = Scripted(page(5), refusal)

    assert server.asked == ["list", "watch 5", "watch 5"]
    assert server.asked_at[2] - server.asked_at[1] > wait_s


@pytest.mark.parametrize("status", [429, 503])
def test_a_list_that_is_told_to_wait_goes_on_from_its_page(status):
    server = Scripted(page(5, more="next"), Response(status, b"Try later.", 2), page(5))

    assert server.asked == ["list", "list next", "list next", "watch 5"]
    assert server.asked_at[2] - server.asked_at[1] == pytest.approx(2, abs=0.01)


def test_a_list_whose_continue_token_expires_starts_again_and_keeps_nothing_of_the_first():
    server = Scripted(page(5, item("a", 1), more="next"), Response(410), page(9, item("b", 8)))

    assert server.asked == ["list", "list next", "list", "watch 9"]
    assert list(server.cache.items) == ["b"]


def test_a_page_with_null_for_its_items_does_not_end_a_list():
    empty = Response(200, b'{"metadata": {"continue": "next"}, "items": null}')

    assert list(Scripted(empty, page(5, item("a", 1))).cache.items) == ["a"]


def test_a_watch_that_runs_its_course_confirms_the_view():
    listed_at = Scripted(page(5)).watcher.current_at

    assert Scripted(page(5), stream()).watcher.current_at == pytest.approx(listed_at + SPAN_S)


def test_one_unreadable_object_does_not_stop_the_rest():
    server = Scripted(page(5, item("bad", 1, labels=7), item("good", 2)))

    assert (list(server.cache.items), list(server.cache.rejected)) == (["good"], ["bad"])

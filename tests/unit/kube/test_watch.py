"""List-and-watch against a server that follows a script, on a virtual clock."""

import asyncio
import json
import random

import pytest

from services.common.errors import Unavailable
from services.common.tasks import race
from services.kube.client import Kube, Response
from services.kube.objects import Object
from services.kube.watch import BUSY_EVENTS, Cache, Watch
from tests.sim.loop import VirtualLoop

SPAN_S = 8


def item(name, version, **meta):
    return {"metadata": {"name": name, "resourceVersion": str(version), **meta}}


def page(version, *items, more=""):
    body = {"metadata": {"resourceVersion": str(version), "continue": more}, "items": items}
    return Response(200, json.dumps(body).encode())


def stream(*events, lasts_s=SPAN_S):
    return [json.dumps({"type": kind, "object": body}).encode() for kind, body in events], lasts_s


def after(delay_s, response):
    return delay_s, response


def compacted(token):
    return Response(410, json.dumps({"code": 410, "metadata": {"continue": token}}).encode())


class Scripted:
    """Watches that begin while a list has pages to come follow `beside`, and then stay calm."""

    def __init__(self, *script, beside=()):
        self.beside, self.asked_beside, self.is_listing = list(beside), [], False
        self.confirmed = []
        """The watch's `current_at` at each request."""
        self.script, self.asked, self.cache = list(script), [], Cache(lambda _: None)
        self.asked_at = []
        self.watcher = Watch(Kube(self), "/things", Object, self.cache, random.Random(0), SPAN_S)
        loop = VirtualLoop()
        ran = loop.create_task(self._run())
        loop.run_until(3600)
        ran.result()

    @property
    def versions(self):
        return {key: int(it.metadata.resource_version) for key, it in self.cache.items.items()}

    async def _run(self):
        self.done = asyncio.Event()
        await race(self.watcher.run(), self.done.wait())

    async def request(self, method, path, query, body):
        verb = "version" if query["limit"] == "1" else "list"
        step = await self._next(f"{verb} {query.get('continue', '')}".strip())
        if not isinstance(step, Response):
            delay_s, step = step
            await asyncio.sleep(delay_s)
        if verb == "list" and step.status == 200:
            self.is_listing = bool(json.loads(step.body)["metadata"]["continue"])
        return step

    async def watch(self, path, query, on_line):
        if self.is_listing:
            self.asked_beside.append(f"watch {query['resourceVersion']}")
            step = self.beside.pop(0) if self.beside else stream()
        else:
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
        self.confirmed.append(self.watcher.current_at)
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
    meta = {"resourceVersion": "5", "continue": "next"}
    empty = Response(200, json.dumps({"metadata": meta, "items": None}).encode())

    assert list(Scripted(empty, page(5, item("a", 1))).cache.items) == ["a"]


def test_a_watch_that_runs_its_course_confirms_the_view():
    listed_at = Scripted(page(5)).watcher.current_at

    assert Scripted(page(5), stream()).watcher.current_at == pytest.approx(listed_at + SPAN_S)


def test_one_unreadable_object_does_not_stop_the_rest():
    server = Scripted(page(5, item("bad", 1, labels=7), item("good", 2)))

    assert (list(server.cache.items), list(server.cache.rejected)) == (["good"], ["bad"])


def test_a_long_list_is_watched_from_its_first_page_and_later_pages_undo_no_change():
    changes = ("DELETED", item("a", 6)), ("MODIFIED", item("b", 7)), ("DELETED", item("c", 8))
    server = Scripted(
        page(5, item("a", 1), more="next"),
        after(12, page(5, item("b", 2), item("c", 3, labels=7), item("d", 4))),
        beside=[stream(*changes), stream(("ADDED", item("e", 9)))],
    )

    assert server.asked_beside == ["watch 5", "watch 8"]
    assert server.asked == ["list", "list next", "watch 9"]
    assert (server.versions, server.cache.rejected) == ({"b": 7, "d": 4, "e": 9}, {})
    assert server.confirmed == [None, None, pytest.approx(SPAN_S, abs=0.01)]


def test_a_compacted_list_goes_on_and_is_confirmed_only_once_the_watch_has_caught_up():
    server = Scripted(
        page(5, item("a", 1), more="next"),
        after(12, compacted("latest")),
        page(9, item("b", 9)),
        stream(("DELETED", item("a", 7)), lasts_s=1),
        stream(("MODIFIED", item("b", 9))),
    )

    assert server.asked == ["list", "list next", "list latest", "watch 5", "watch 7", "watch 9"]
    assert server.confirmed == [None] * 5 + [pytest.approx(13 + SPAN_S, abs=0.01)]
    assert server.versions == {"b": 9}


def test_a_compacted_list_still_drops_what_went_before_it():
    server = Scripted(
        page(2, item("old", 1)),
        Response(410),
        page(5, item("a", 3), more="next"),
        compacted("latest"),
        page(9, item("b", 4)),
        stream(),
    )

    assert server.versions == {"a": 3, "b": 4}


@pytest.mark.parametrize("loss", [Response(410), stream(("ERROR", {"code": 500}))])
def test_a_list_whose_watch_loses_its_place_starts_again_and_confirms_nothing(loss):
    server = Scripted(page(5, more="next"), after(12, page(5)), beside=[loss])

    assert server.asked == ["list", "list next", "list"]
    assert server.watcher.current_at is None


def test_a_list_goes_on_when_the_watch_beside_it_is_cut():
    cut = stream(lasts_s=1)
    server = Scripted(page(5, more="next"), after(5, page(5, item("a", 1))), page(5), beside=[cut])

    assert server.asked == ["list", "list next", "version", "watch 5"]
    assert server.versions == {"a": 1}


def busy(first, *more):
    versions = range(first, first + BUSY_EVENTS)
    return stream(*(("MODIFIED", item("a", version)) for version in versions), *more)


def test_a_watch_with_a_backlog_confirms_only_the_moment_that_it_has_reached():
    server = Scripted(page(1), busy(1000), page(3500), busy(2000), busy(3000), page(9000))

    assert server.asked[2:5] == ["version", "watch 1999", "watch 2999"]
    assert server.confirmed[1:] == pytest.approx([0, 0, 0, 0, SPAN_S, SPAN_S], abs=0.01)


def test_a_bookmark_shows_that_a_busy_watch_has_no_backlog():
    server = Scripted(page(1), busy(1000, ("BOOKMARK", item("", 2000))))

    assert server.asked == ["list", "watch 1", "watch 2000"]
    assert server.watcher.current_at == pytest.approx(SPAN_S, abs=0.01)

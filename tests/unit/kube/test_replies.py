"""What the client makes of each of the API server's replies."""

import json

import msgspec
import pytest

from services.actuator.removal.pods import evict_pod
from services.kube.client import ApiError, Denied, Kube, Response, TooManyRequests
from services.kube.discovery import api_resources, api_versions
from services.kube.objects import Meta


class Replies(list):
    """Each is given once."""

    async def request(self, *_):
        return self.pop(0)


def answering(*replies):
    return Kube(Replies(replies))


def ok(body):
    return Response(200, json.dumps(body).encode())


async def test_a_write_that_is_told_to_wait_is_not_sent_again():
    with pytest.raises(TooManyRequests):
        await answering(Response(429, b"", 1), ok({})).delete("/machine")


@pytest.mark.parametrize("reply", [Response(429), Response(429, b"", 60), Response(403, b"", 1)])
async def test_a_read_is_not_sent_again_unless_a_short_wait_may_help(reply):
    with pytest.raises(ApiError):
        await answering(reply, ok({})).get("/machine", dict)


@pytest.mark.parametrize("status", [400, 403, 405, 413, 422])
async def test_a_write_that_can_never_land_is_denied(status):
    with pytest.raises(Denied):
        await answering(Response(status)).create("/things", {})


async def evict_with(reply):
    pod = msgspec.convert({"name": "web", "namespace": "shop"}, Meta)
    return await evict_pod(answering(reply), pod, 30)


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(Response(429, b"", 10), id="a budget"),
        pytest.param(Response(404), id="gone"),
        pytest.param(Response(409), id="a namesake"),
    ],
)
async def test_an_eviction_is_asked_for_once(reply):
    with pytest.raises(ApiError, match=str(reply.status)):
        await evict_with(reply)


async def test_an_eviction_under_two_budgets_fails_in_the_servers_words():
    body = b'{"message": "This pod has more than one PodDisruptionBudget"}'

    with pytest.raises(ApiError, match="more than one"):
        await evict_with(Response(500, body))


@pytest.mark.parametrize(
    ("preferred", "first"), [({}, "v1"), ({"preferredVersion": {"version": "v2"}}, "v2")]
)
async def test_the_preferred_version_comes_first_if_one_is_named(preferred, first):
    group = {"versions": [{"version": "v1"}, {"version": "v2"}], **preferred}

    versions = await api_versions(answering(ok(group)), "x.io")

    assert (versions[0], len(versions)) == (f"x.io/{first}", 2)


async def test_an_api_that_serves_nothing_has_no_resources():
    assert await api_resources(answering(ok({"resources": None})), "x.io/v1") == ()

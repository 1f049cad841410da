"""A client of a cloud's JSON API, which retries reads, obeys throttling and repeats no write."""

import asyncio
import math
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

import msgspec

from services.common.errors import Unavailable
from services.common.lease_deadline import check_lease_deadlines
from services.common.retries import Backoff
from services.providers.cloud.calls import (
    MOST_PAGES,
    READ_TIMEOUT_S,
    WRITE_TIMEOUT_S,
    check_deadline,
    clock,
)
from services.providers.cloud.errors import CloudError

T = TypeVar("T")

READ_ATTEMPTS = 3
LONGEST_THROTTLE_S = 600
SHORT_THROTTLE_S = 5
"""A call waits out a `Retry-After` up to this. Past it, the call fails without being sent."""


@dataclass(frozen=True)
class Request:
    """One call. `url` may have a query of its own, as a link to a next page does."""

    method: str
    url: str
    query: Mapping[str, str] = field(default_factory=dict)
    body: Any = None
    """Sent as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        return f"{self.method} {urlsplit(self.url).path}"


@dataclass(frozen=True)
class Response:
    """A reply of any status. The headers' names are in lower case."""

    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


class Transport(Protocol):
    """HTTP or, in the simulator, a fake in the same process."""

    async def send(self, request: Request) -> Response:
        """Send it once. Raises `Unavailable` if there is no reply."""


class Rest:
    """Calls one API, whose quota all the calls share."""

    def __init__(
        self,
        transport: Transport,
        rng: random.Random,
        *,
        endpoints: Collection[str],
        error_of: Callable[[Request, Response], CloudError],
        token: Callable[[], Awaitable[str]] | None = None,
    ) -> None:
        """`token` raises `Unavailable` in words that hold no secret."""
        self._transport, self._rng = transport, rng
        self._origins = {_origin(each) for each in endpoints}
        self._error_of, self._token = error_of, token
        self._throttles: dict[bool, tuple[float, CloudError]] = {}
        """For reads and for writes, which have their own quotas: until when to send none."""

    async def read(self, request: Request, kind: type[T]) -> T:
        """For any call that is harmless to repeat, whatever its method."""
        backoff = Backoff(self._rng, 0.5)
        for _ in range(READ_ATTEMPTS - 1):
            try:
                return decode(request, await self._call(request, None), kind)
            except Unavailable as error:
                is_passing = not isinstance(error, CloudError) or error.is_account_wide
                if not is_passing or self._throttled_for_s(False) > SHORT_THROTTLE_S:
                    raise
            await backoff.wait()
        return decode(request, await self._call(request, None), kind)

    async def pages(
        self, request: Request, kind: type[T], after: Callable[[Request, T], Request | None]
    ) -> AsyncIterator[T]:
        """Each page of a list. Even a short or empty page may have another after it."""
        for _ in range(MOST_PAGES):
            page = await self.read(request, kind)
            yield page
            if (following := after(request, page)) is None:
                return
            request = following
        raise Unavailable(f"the reply to {request} did not end after {MOST_PAGES} pages")

    async def write(self, request: Request, *, by: float) -> Response:
        """Send it once, unless the event loop's clock is past `by`."""
        return await self._call(request, by)

    def was_throttled_within(self, seconds: float) -> bool:
        """Whether reads have been made to wait that lately."""
        return self._throttled_for_s(False) > -seconds

    async def _call(self, request: Request, by: float | None) -> Response:
        # Links come from replies, and the token must not follow one to another host.
        if _origin(request.url) not in self._origins:
            raise Unavailable(f"{request} was not sent, since it is not on the cloud's endpoint")
        is_write = by is not None
        if (wait_s := self._throttled_for_s(is_write)) > SHORT_THROTTLE_S:
            raise self._throttles[is_write][1].with_traceback(None)
        if wait_s > 0:
            await asyncio.sleep(wait_s)
        try:
            async with asyncio.timeout(READ_TIMEOUT_S):
                signed = await self._signed(request)
            if by is not None:
                check_deadline(by, str(request))
                check_lease_deadlines()
            async with asyncio.timeout(WRITE_TIMEOUT_S if is_write else READ_TIMEOUT_S):
                response = await self._transport.send(signed)
        except TimeoutError:
            raise Unavailable(f"{request} was not answered in time") from None
        if response.status < 300:
            return response
        error = self._error_of(request, response)
        if error.throttled and (asked := response.headers.get("retry-after", "")[:9]).isdecimal():
            self._throttles[is_write] = clock() + min(int(asked), LONGEST_THROTTLE_S), error
        raise error

    async def _signed(self, request: Request) -> Request:
        if self._token is None:
            return request
        bearer = {"Authorization": f"Bearer {await self._token()}"}
        return replace(request, headers={**request.headers, **bearer})

    def _throttled_for_s(self, is_write: bool) -> float:
        return self._throttles[is_write][0] - clock() if is_write in self._throttles else -math.inf


def decode(request: Request, response: Response, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(response.body, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unavailable(f"the reply to {request} is not what the cloud sends: {error}") from None


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.lower().removesuffix(":443")

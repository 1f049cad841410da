"""A small Kubernetes client that decodes raw JSON into only the fields that are asked for.

It speaks through a `Transport`, so that a simulation can stand in for the network.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from services.common.errors import Unavailable
from services.common.lease_deadline import check_lease_deadlines
from services.kube.objects import Meta, Object, Wire

T = TypeVar("T")
Query = Mapping[str, str]

REQUEST_TIMEOUT_S = 15
PAGE_SIZE = 500


class Response(NamedTuple):
    """The API server's reply, not yet decoded."""

    status: int
    body: bytes = b""
    retry_after_s: int = 0


class Transport(Protocol):
    """Carries requests. A failed connection raises `Unavailable`; the caller sets time limits."""

    async def request(self, method: str, path: str, query: Query, body: bytes | None) -> Response:
        """Send JSON; the body of a PATCH is a merge patch."""

    async def watch(self, path: str, query: Query, on_line: Callable[[bytes], None]) -> Response:
        """Hand over each line of a 200 until the server ends it; return any other reply whole."""


class PageMeta(Wire):
    """The `metadata` of a list, or of the error that ends one."""

    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class Status(Wire):
    """The `Status` object in an error reply."""

    code: int = 0
    message: str = ""
    metadata: PageMeta | None = None


class ApiError(Unavailable):
    """The API server answered with an error."""

    def __init__(self, status: int, message: str, retry_after_s: int = 0) -> None:
        super().__init__(f"the Kubernetes API answered {status}: {message}")
        self.status = status
        self.retry_after_s = retry_after_s


class NotFound(ApiError):
    """The object, or its kind, does not exist."""


class Conflict(ApiError):
    """A precondition failed, or the name is taken. The write did not land."""


class Denied(ApiError):
    """RBAC, validation or a webhook refused. The write did not land, and would not if resent."""


class Expired(ApiError):
    """The resource version, or a list's continue token, is too old to resume from."""

    next = ""
    """A continue token for the rest of the list as it is now, if the server offers one."""


class TooManyRequests(ApiError):
    """The request was throttled or, for an eviction, refused by a PodDisruptionBudget."""


_ERRORS = {
    400: Denied,
    403: Denied,
    404: NotFound,
    405: Denied,
    409: Conflict,
    410: Expired,
    413: Denied,
    422: Denied,
    429: TooManyRequests,
}


def api_error(status: int, body: bytes | msgspec.Raw, retry_after_s: int = 0) -> ApiError:
    try:
        reply = decode(body, Status)
    except msgspec.DecodeError:
        reply = Status(message=bytes(body)[:200].decode(errors="replace").strip())
    error = _ERRORS.get(status, ApiError)(status, reply.message, retry_after_s)
    if isinstance(error, Expired) and reply.metadata:
        error.next = reply.metadata.next
    return error


class Page(Wire):
    """One page of a list, with its items not yet decoded."""

    metadata: PageMeta
    items: list[msgspec.Raw] | None = None


@cache
def _decoder(kind: type) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(kind)


def decode(body: bytes | msgspec.Raw, kind: type[T]) -> T:
    decoded: T = _decoder(kind).decode(body)  # type: ignore[arg-type]
    return decoded


class Kube:
    """The Kubernetes client. It retries only reads, and writes only while its lease stands."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    async def get(self, path: str, kind: type[T]) -> T:
        return _expect(await self._send("GET", path), kind, path)

    async def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return await self.get(path, kind)
        except NotFound:
            return None

    async def page(self, path: str, query: Query | None = None, token: str = "") -> Page:
        """The first page of a list, or the one that a continue token names."""
        asked = {**(query or {}), "limit": str(PAGE_SIZE), **({"continue": token} if token else {})}
        return _expect(await self._send("GET", path, asked), Page, path)

    async def pages(self, path: str, query: Query | None = None) -> AsyncIterator[Page]:
        """A consistent list. It names no resource version, so no stale cache can answer it."""
        yield (page := await self.page(path, query))
        while page.metadata.next:
            yield (page := await self.page(path, query, page.metadata.next))

    async def list(self, path: str, kind: type[T], query: Query | None = None) -> list[T]:
        return [
            _expect(item, kind, path)
            async for page in self.pages(path, query)
            for item in page.items or ()
        ]

    async def latest_version(self, path: str, query: Query) -> str:
        """The resource version that a list would have now."""
        page = _expect(await self._send("GET", path, {**query, "limit": "1"}), Page, path)
        return page.metadata.resource_version

    async def create(self, path: str, body: object) -> Meta:
        return _expect(await self._send("POST", path, body=body), Object, path).metadata

    async def patch(
        self, path: str, change: Mapping[str, Any], *, version: str | None, manager: str = ""
    ) -> Meta:
        """Merge `change` into an object, unless it has changed since `version` was read.

        `manager` names the writer in the object's managedFields.
        """
        if version is not None:
            metadata = {**change.get("metadata", {}), "resourceVersion": version}
            change = {**change, "metadata": metadata}
        query = {"fieldManager": manager} if manager else None
        return _expect(await self._send("PATCH", path, query, change), Object, path).metadata

    async def ask(self, path: str, question: object, kind: type[T]) -> T:
        """Send a review, such as a SelfSubjectAccessReview: a create that stores nothing."""
        return _expect(await self._send("POST", path, body=question), kind, path)

    async def delete(self, path: str, options: Mapping[str, Any] | None = None) -> None:
        await self._send("DELETE", path, body=options)

    async def _send(
        self, method: str, path: str, query: Query | None = None, body: object = None
    ) -> bytes:
        if method != "GET":
            check_lease_deadlines()
        encoded = None if body is None else msgspec.json.encode(body)
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_S) as limit:
                while True:
                    response = await self.transport.request(method, path, query or {}, encoded)
                    if response.status < 300:
                        return response.body
                    # A write is never retried here, since the facts that it rests on have aged.
                    if method != "GET" or not _has_time_to_retry(response, limit):
                        raise api_error(*response)
                    await asyncio.sleep(response.retry_after_s)
        except TimeoutError:
            raise Unavailable(
                f"the Kubernetes API did not answer {method} {path} in {REQUEST_TIMEOUT_S} s"
            ) from None


def _has_time_to_retry(response: Response, limit: asyncio.Timeout) -> bool:
    """Whether the server's Retry-After ends within the request's time limit."""
    left_s = (limit.when() or 0) - asyncio.get_running_loop().time()
    is_passing = response.status == 429 or response.status >= 500
    return is_passing and 0 < response.retry_after_s < left_s - 1


def _expect(body: bytes | msgspec.Raw, kind: type[T], path: str) -> T:
    try:
        return decode(body, kind)
    except msgspec.DecodeError as error:
        raise Unavailable(f"the reply to {path} is not what Kubernetes sends: {error}") from None

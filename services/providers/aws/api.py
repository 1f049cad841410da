"""The one interface to AWS: an operation's name and parameters go in, and its reply comes out."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import msgspec

from services.common.errors import Unavailable

T = TypeVar("T")
Json = dict[str, Any]

AUTOSCALING, EC2, EKS, PRICING = "autoscaling", "ec2", "eks", "pricing"
MOST_PAGES = 1000
READ_TIMEOUT_S = 20
WRITE_TIMEOUT_S = 8

_THROTTLED = {
    "Throttling",
    "ThrottlingException",
    "RequestLimitExceeded",
    "RequestThrottled",
    "EC2ThrottledException",
    "TooManyRequestsException",
}
_BAD_CREDENTIALS = {
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "RequestExpired",
    "UnrecognizedClientException",
}
_DENIED = {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation"}


class Aws(Protocol):
    """Calls AWS, through the SDK or, in tests, a fake."""

    async def call(self, service: str, operation: str, params: Mapping[str, Any]) -> Json:
        """Raises `AwsError` for an error reply, and `Unavailable` for none.

        Anything but a read is sent at most once.
        """


def is_read(operation: str) -> bool:
    return operation.startswith(("Describe", "Get"))


class NotOffered(Unavailable):
    """The region's partition has no endpoint for the service."""


class AwsError(Unavailable):
    """An error reply from AWS."""

    def __init__(self, operation: str, code: str, message: str, status: int = 400) -> None:
        super().__init__(f"AWS answered {operation} with {code}{f': {message}' if message else ''}")
        self.code = code
        self.message = message
        self.status = status

    @property
    def throttled(self) -> bool:
        return self.code in _THROTTLED or self.status == 429

    @property
    def is_account_wide(self) -> bool:
        """Whether a call about any other group would have fared no better."""
        return self.throttled or self.status >= 500 or self.code in _BAD_CREDENTIALS

    @property
    def denied(self) -> bool:
        return self.code in _DENIED

    @property
    def is_retryable(self) -> bool:
        """Whether AWS turned a write away without acting on it, and may accept it in a moment."""
        return self.throttled or self.code == "ScalingActivityInProgress"


async def list_all(
    aws: Aws, service: str, operation: str, params: Json, key: str, kind: type[T]
) -> list[T]:
    """The items of every page. Even a short or empty page may have another after it."""
    items: list[T] = []
    for _ in range(MOST_PAGES):
        page = await aws.call(service, operation, params)
        items += [expect(item, kind, operation) for item in page.get(key, ())]
        if not page.get("NextToken"):
            return items
        params = {**params, "NextToken": page["NextToken"]}
    raise Unavailable(f"the reply to {operation} did not end after {MOST_PAGES} pages")


def expect(reply: object, kind: type[T], operation: str) -> T:
    try:
        return msgspec.convert(reply, kind)
    except msgspec.ValidationError as error:
        raise Unavailable(f"the reply to {operation} is not what AWS sends: {error}") from None


def batches(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


def clock() -> float:
    return asyncio.get_running_loop().time()


class TooLate(Unavailable):
    """A write was not sent, because the reading that it was based on had grown old."""


@dataclass(frozen=True)
class WithDeadline:
    """An `Aws` that sends nothing after `deadline`, on the event loop's clock."""

    aws: Aws
    deadline: float

    async def call(self, service: str, operation: str, params: Mapping[str, Any]) -> Json:
        if clock() > self.deadline:
            raise TooLate(f"{operation} was not sent, since the look before it has grown old")
        return await self.aws.call(service, operation, params)

"""Every call that Tidemark makes of Azure Resource Manager."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from services.providers.azure import wire
from services.providers.azure.config import Config
from services.providers.azure.wire import ScaleSet, Vm
from services.providers.cloud.calls import brief
from services.providers.cloud.errors import CloudError, Malformed
from services.providers.cloud.rest import Request, Response, Rest, Transport

T = TypeVar("T")

COMPUTE = {"api-version": "2024-11-01"}
SKUS = {"api-version": "2021-07-01"}
MONITOR = {"api-version": "2022-10-01"}
WITH_STATE = COMPUTE | {"$expand": "instanceView"}

REFILL_S = 60
"""Azure refills a throttled bucket once a minute."""

_BUSY = ("AnotherOperationInProgress", "ConflictingConcurrentWriteNotAllowed", "RetryableError")
_NO_CAPACITY = ("AllocationFailed", "AllocationRequest", "SkuNotAvailable")


class AzureError(CloudError):
    """An error reply of Azure's."""

    @property
    def throttled(self) -> bool:
        return self.status == 429 or self.code == "TooManyRequests"

    @property
    def is_retryable(self) -> bool:
        return self.throttled or self.status == 401 or self.code in _BUSY

    @property
    def is_refusal(self) -> bool:
        """A quota, a lock and a stock-out come as 409."""
        return self.status in (400, 403, 404, 409) and not self.is_retryable


class UnreadableScaleSet(ScaleSet, frozen=True):
    """A scale set whose description has a value of the wrong type."""

    why: str = ""


def error_of(request: Request, response: Response) -> AzureError:
    error = wire.ApiError()
    with suppress(msgspec.DecodeError, RecursionError):
        error = msgspec.json.decode(response.body, type=wire.ErrorReply).error
    what = in_words(error) or "no cause is given"
    text = f"Azure answered {response.status}, {what} ({request})"
    return AzureError(text, response.status, error.code, error.message)


def in_words(error: wire.ApiError) -> str:
    return brief(": ".join(filter(None, (error.code, error.message.strip()))))


def is_shortage(error: wire.ApiError) -> bool:
    """Whether Azure is out of such machines, or the subscription is out of quota."""
    is_quota = error.code == "OperationNotAllowed" and "quota" in error.message.lower()
    return is_quota or "Quota" in error.code or error.code.endswith(_NO_CAPACITY)


class Azure:
    """The scale sets of one resource group."""

    def __init__(
        self,
        transport: Transport,
        config: Config,
        rng: random.Random,
        token: Callable[[], Awaitable[str]],
    ) -> None:
        self.config = config
        self._transport, self._rng, self._token = transport, rng, token
        self._subscription = f"{config.endpoint}/subscriptions/{quote(config.subscription)}"
        group = f"{self._subscription}/resourceGroups/{quote(config.resource_group)}"
        self._compute = f"{group}/providers/Microsoft.Compute"
        self._buckets: dict[tuple[str, str], Rest] = {}

    async def scale_sets(self) -> dict[str, ScaleSet]:
        request = Request("GET", f"{self._compute}/virtualMachineScaleSets", COMPUTE)
        found = [_scale_set(each) async for each in self._list(self._bucket("sets"), request)]
        return {each.key: each for each in sorted(found, key=lambda each: each.key)}

    async def scale_set(self, name: str) -> ScaleSet | None:
        """One scale set may be asked for only 12 times a minute. Past that, the list answers."""
        bucket = self._bucket("set", name)
        # Waiting for each next token would leave no read fresh enough to base a write on.
        if bucket.was_throttled_within(REFILL_S) and name in (listed := await self.scale_sets()):
            return listed[name]
        try:
            request = Request("GET", self._url(name), COMPUTE)
            return _scale_set(await bucket.read(request, msgspec.Raw))
        except AzureError as error:
            if error.throttled and name in (listed := await self.scale_sets()):
                return listed[name]
            if error.status != 404:
                raise
            return None

    async def machines(self, scale_set: ScaleSet) -> tuple[Vm, ...]:
        name = scale_set.key
        instances = f"{self._url(name)}/virtualMachines"
        if not scale_set.is_flexible:
            return await self._vms(name, Request("GET", instances, WITH_STATE))
        query = WITH_STATE | {"$filter": f"'virtualMachineScaleSet/id' eq '{scale_set.id}'"}
        vms = await self._vms(name, Request("GET", f"{self._compute}/virtualMachines", query))
        # Only the scale set's own list has protection, and only the other has the machines' state.
        members = await self._vms(name, Request("GET", instances, COMPUTE)) if vms else ()
        policies = {each.key: each.properties.protection_policy for each in members}
        return tuple(_with_policy(vm, policies.get(vm.key, wire.ProtectionPolicy())) for vm in vms)

    async def recount(self, scale_set: ScaleSet) -> int:
        """How many machines it has, from another source than the one that `machines` rests on."""
        name = scale_set.key
        if scale_set.is_flexible:
            request = Request("GET", f"{self._url(name)}/virtualMachines", COMPUTE)
            return len(await self._vms(name, request))
        summary = (await self.instance_view(name)).virtual_machine.statuses_summary
        return sum(each.count for each in summary)

    async def instance(self, name: str, vm: Vm) -> Vm:
        request = Request("GET", f"{self._url(name)}/virtualMachines/{vm.instance_id}", COMPUTE)
        return await self._bucket("instance", name).read(request, Vm)

    async def instance_view(self, name: str) -> wire.ScaleSetView:
        """A flexible scale set has none."""
        request = Request("GET", f"{self._url(name)}/instanceView", COMPUTE)
        return await self._bucket("view", name).read(request, wire.ScaleSetView)

    async def rolling_upgrade(self, name: str) -> wire.RollingUpgrade:
        request = Request("GET", f"{self._url(name)}/rollingUpgrades/latest", COMPUTE)
        return await self._bucket("set", name).read(request, wire.RollingUpgrade)

    async def operation(self, name: str, path: str) -> wire.Operation:
        request = Request("GET", f"{self.config.endpoint}/{path}")
        return await self._bucket("operation", name).read(request, wire.Operation)

    async def skus(self, location: str) -> AsyncIterator[wire.ResourceSku]:
        url = f"{self._subscription}/providers/Microsoft.Compute/skus"
        request = Request("GET", url, SKUS | {"$filter": f"location eq '{location}'"})
        async for each in self._list(self._bucket("skus"), request):
            with suppress(msgspec.ValidationError):
                yield msgspec.json.decode(each, type=wire.ResourceSku)

    async def autoscale_settings(self) -> list[wire.AutoscaleSetting]:
        """Of the whole subscription, since a setting need not be in its target's resource group."""
        url = f"{self._subscription}/providers/Microsoft.Insights/autoscalesettings"
        found = []
        async for each in self._list(self._bucket("monitor"), Request("GET", url, MONITOR)):
            with suppress(msgspec.ValidationError):
                found.append(msgspec.json.decode(each, type=wire.AutoscaleSetting))
        return found

    async def set_capacity(self, scale_set: ScaleSet, capacity: int, *, by: float) -> bool:
        """False if the scale set has changed since it was read."""
        if not scale_set.etag:
            return False
        body, guard = {"sku": {"capacity": capacity}}, {"If-Match": scale_set.etag}
        request = Request("PATCH", self._url(scale_set.key), COMPUTE, body, guard)
        try:
            await self._bucket("update", scale_set.key).write(request, by=by)
        except AzureError as error:
            if error.status != 412:
                raise
            return False
        return True

    async def delete(self, name: str, vms: Sequence[Vm], *, by: float) -> str:
        """Returns the operation's path and query. Azure takes no precondition on a deletion."""
        body = {"instanceIds": [vm.instance_id for vm in vms]}
        request = Request("POST", f"{self._url(name)}/delete", COMPUTE, body)
        response = await self._bucket("delete", name).write(request, by=by)
        return "".join(response.headers.get("azure-asyncoperation", "").split("/", 3)[3:])

    def _url(self, name: str) -> str:
        return f"{self._compute}/virtualMachineScaleSets/{quote(name, safe='')}"

    def _bucket(self, policy: str, name: str = "") -> Rest:
        """Azure throttles each kind of call for each scale set, and one must not stop another."""
        if (policy, name) not in self._buckets:
            self._buckets[policy, name] = Rest(
                self._transport,
                self._rng,
                endpoints=[self.config.endpoint],
                error_of=error_of,
                token=self._token,
            )
        return self._buckets[policy, name]

    async def _vms(self, name: str, request: Request) -> tuple[Vm, ...]:
        try:
            listed = self._list(self._bucket("machines", name), request)
            vms = [msgspec.json.decode(each, type=Vm) async for each in listed]
        except msgspec.ValidationError as error:
            raise Malformed(f"Azure's description of a machine is unreadable: {error}.") from None
        # A machine can be on two pages, if another was made between them.
        return tuple(vm for _, vm in sorted({vm.key: vm for vm in vms}.items()))

    async def _list(self, rest: Rest, request: Request) -> AsyncIterator[msgspec.Raw]:
        async for page in rest.pages(request, wire.Page[msgspec.Raw], _next_page):
            for each in page.value:
                yield each


def _next_page(_: Request, page: wire.Page[Any]) -> Request | None:
    return Request("GET", page.next_link) if page.next_link else None


def _with_policy(vm: Vm, policy: wire.ProtectionPolicy) -> Vm:
    return replace(vm, properties=replace(vm.properties, protection_policy=policy))


def _scale_set(described: msgspec.Raw) -> ScaleSet:
    try:
        return msgspec.json.decode(described, type=ScaleSet)
    except msgspec.ValidationError as error:
        loose = msgspec.json.decode(described)
        loose = loose if isinstance(loose, dict) else {}
        tags = loose["tags"] if isinstance(loose.get("tags"), dict) else {}
        texts = {key: str(value) for key, value in tags.items()}
        return UnreadableScaleSet(str(loose.get("name")), tags=texts, why=str(error))

"""How scale sets behave. Where Azure's behaviour is not documented, each way is a group's field."""

import json
import uuid
from collections import defaultdict, deque
from contextlib import asynccontextmanager
from copy import copy
from dataclasses import replace

from services.providers.azure.api import Azure
from services.providers.azure.config import Config
from services.providers.azure.prices import RetailPrices
from services.providers.azure.provider import AzureProvider
from tests.fakes.azure import describe
from tests.fakes.azure.manager import TOKEN, ResourceManager
from tests.fakes.azure.model import (
    DISCOVERY,
    LOCATION,
    RESOURCE_GROUP,
    SUBSCRIPTION,
    ScaleSet,
    Shortage,
    Vm,
)
from tests.fakes.cloud import Cause, FakeCloud, Launches
from tests.fakes.cloud.http import serve

DISCOVERY_FLAG = "label:" + ",".join(map("=".join, DISCOVERY.items()))


class FakeAzure(FakeCloud):
    writes = ("update", "delete")
    counts_excess = True
    disk_zone = "topology.disk.csi.azure.com/zone"
    zones = tuple(f"{LOCATION}-{number}" for number in (1, 2, 3))

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.manager = ResourceManager(self)
        self.operations = []
        self.prices = {f"Standard_D{cores}s_v5": 0.05 * cores for cores in (2, 4, 8, 16)}
        self.defaults = {}
        """Fields for each group that is added."""
        self._past = defaultdict(deque)
        self._models = {}

    def new_group(self, short_name, **fields):
        return ScaleSet(short_name, **self.defaults | fields)

    def new_machine(self, group, zone):
        uid, number = uuid.UUID(int=self.rng.getrandbits(128)), group.made
        group.made += 1
        name = f"{group.name}_{uid.hex[:8] if group.flexible else number}"
        instance_id = name.capitalize() if group.flexible else str(number)
        node, resource = f"{group.name}{number:06x}", RESOURCE_GROUP.lower()
        provider_id = f"azure://{describe.vm_id(group, instance_id, resource)}"
        own = {"instance_id": instance_id, "uid": str(uid), "size": group.size}
        return Vm(name, group, node, provider_id, zone, **own)

    def registration(self, group, zone, provider_id=""):
        registration = super().registration(group, zone, provider_id)
        registration.labels["topology.kubernetes.io/region"] = LOCATION
        registration.labels["node.kubernetes.io/instance-type"] = group.size
        return registration

    def write_in(self, request):
        if "/virtualMachineScaleSets/" not in request.url:
            return ""
        return {"PATCH": "update", "POST": "delete"}.get(request.method, "")

    def answer(self, request):
        return self.manager.answer(request)

    def provider(self, transport, context):
        async def token():
            return TOKEN

        if not (context.nodes or context.discovery):
            context = replace(context, discovery=[DISCOVERY_FLAG])
        url, rng = self.manager.url, context.rng
        azure = Azure(transport, Config(SUBSCRIPTION, RESOURCE_GROUP, url, url), rng, token)
        return AzureProvider(azure, RetailPrices(transport, url, rng), context, self.pace.lag_s)

    @asynccontextmanager
    async def served(self, folder):
        """With IDENTITY_ENDPOINT, a managed identity asks the fake and no metadata service."""
        config = {"subscriptionId": SUBSCRIPTION, "resourceGroup": RESOURCE_GROUP}
        (folder / "azure.json").write_text(
            json.dumps(config | {"useManagedIdentityExtension": True})
        )
        flags = [
            "--cloud-provider=azure",
            f"--cloud-config={folder / 'azure.json'}",
            f"--node-group-auto-discovery={DISCOVERY_FLAG}",
        ]
        async with serve(self) as url:
            self.manager.url = url
            variables = {
                "TIDEMARK_AZURE_ENDPOINT": url,
                "TIDEMARK_AZURE_PRICES_ENDPOINT": url,
                "TIDEMARK_AZURE_READ_LAG": f"{self.pace.lag_s}s",
                "IDENTITY_ENDPOINT": f"{url}/identity",
                "IDENTITY_HEADER": "dummy",
                "AZURE_POD_IDENTITY_AUTHORITY_HOST": url,
                "AZURE_AUTHORITY_HOST": url.replace("http:", "https:"),
            }
            yield flags, variables

    def as_read(self, name):
        """The group as a read shows it, which may be as it was a moment ago."""
        faults, past = self.api_faults, self._past[name]
        if not faults.stale_s:
            return self.groups[name]
        age_s = faults.stale_s if faults.always_stale else self.rng.uniform(0, faults.stale_s)
        shown = (group for at, group in reversed(past) if at <= self.loop.time() - age_s)
        return next(shown, past[0][1])

    def change(self, group, **fields):
        for name, value in fields.items():
            assert hasattr(group, name), name
            setattr(group, name, value)
        group.was_rolled |= group.rolling
        tags = group.tags, group.raw_tags, group.min_size, group.max_size
        model = repr((group.desired, group.capacity, group.revision, group.overrides, tags))
        group.etag += model != self._models.get(group.name)
        self._models[group.name] = model
        self._remember(group)
        super().change(group)

    def set_count(self, group, count):
        group.error = None
        super().set_count(group, count)

    def resize(self, group, count):
        self.set_count(group, count)
        return self._begin_operation("Succeeded")

    def delete(self, group, vms):
        number = self._begin_operation("InProgress")

        def begin():
            group.queued -= 1
            if group.deletions_fail:
                error = {"code": "InternalExecutionError", "message": "An internal error occurred."}
                self.operations[number] |= {"status": "Failed", "error": error}
                return self.change(group)
            self.later(self.pace.unlist_s, self.operations[number].update, {"status": "Succeeded"})
            return self.remove(group, vms, Cause.NAMED)

        if group.preempts:
            error = {"code": "OperationPreempted", "message": "A later operation took over."}
            ended = {"status": "Canceled", "error": error, "endTime": self.now().isoformat()}
            self.operations[number] |= ended
        group.queued += 1
        if group.queue_s:
            self.change(group)
            self.later(group.queue_s, begin)
        else:
            begin()
        return number

    def remove(self, group, vms, cause):
        """However a machine is deleted, the capacity falls with it."""
        staying = [vm for vm in vms if not vm.going]
        count = max(0, group.desired - len(staying))
        for vm in staying:
            self.end(vm, cause)
        self.set_count(group, count)

    def end(self, vm, cause):
        vm.chosen = cause is Cause.CHOSEN
        super().end(vm, cause)

    def guards(self, write, group):
        """The ETag misses a deletion for which the capacity is yet to fall, or fell before."""
        is_cut = any(vm.chosen for vm in group.machines.values())
        return write == "update" and group.capacity == group.desired and not is_cut

    def evict(self, vm):
        if not vm.group.deallocates:
            return self.remove(vm.group, [vm], Cause.LOST)
        vm.deallocated = True
        vm.life += 1
        self.note_ending(vm, Cause.LOST)
        return self.leave(vm)

    def reconcile(self, group):
        is_short = len(group.counted) < group.desired
        if not (is_short and group.launches is Launches.STOCK_OUT):
            return super().reconcile(group)
        if group.shortage is Shortage.FAILED_MACHINES:
            super().reconcile(group)
        elif group.shortage is Shortage.CAPACITY_ROLLED_BACK:
            with self.called_by(None):
                self.set_count(group, len(group.counted))
        return self.change(group, error=describe.ERRORS[Launches.STOCK_OUT])

    def _unlist(self, vm):
        if not vm.group.deletions_break_off:
            return super()._unlist(vm)
        vm.going, vm.update_failed = False, True
        with self.called_by(None):
            return self.set_count(vm.group, vm.group.desired + 1)

    def _begin_operation(self, status):
        self.operations.append({"name": str(len(self.operations)), "status": status})
        return len(self.operations) - 1

    def _remember(self, group):
        past, now, then = self._past[group.name], self.loop.time(), copy(group)
        then.machines = {name: copy(vm) for name, vm in group.machines.items()}
        past.append((now, then))
        longest_s = max(self.pace.lag_s, self.api_faults.stale_s)
        while len(past) > 1 and past[1][0] < now - longest_s:
            past.popleft()

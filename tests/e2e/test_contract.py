"""The provider contract, on Cluster API. The AWS provider meets it in `test_aws_sdk.py`."""

import random

import pytest

from services.kube.http import connect as connect_kube
from services.providers.clusterapi import connect
from services.providers.contract import BatchContract, ProviderContract, eventually, watching
from services.providers.protocol import ProviderContext
from services.providers.provisioning_contract import ProvisioningContract
from services.sandbox import manifests
from services.sandbox.cluster import now
from services.sandbox.clusterapi.api import MAX_SIZE, MIN_SIZE


class ClusterApiRig:
    settle_s = 0.4

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._manifests = {}

    def connect(self):
        return connect(
            ProviderContext(self._sandbox.workload, connect_kube, now, random.Random(0), 1)
        )

    async def add_group(self, count):
        group = await self._add(f"group-{len(self._manifests)}", replicas=count)

        def settled():
            running = [m for m in self._machines(group) if m.status.get("phase") == "Running"]
            found = self._sandbox.group(_short(group))
            return found and found.status.get("readyReplicas") == count == len(running)

        await eventually(settled)
        return group

    async def add_malformed_group(self):
        return await self._add("bad", size=None, annotations={MIN_SIZE: "few", MAX_SIZE: "3"})

    async def add_base(self, machine_types):
        options = {"version": self._sandbox.api.version, "publish_capacity": True}
        for number in range(machine_types):
            template = manifests.machine_template(f"type-{number}", **options)
            template["metadata"]["labels"] = {"tidemark.dev/catalogue": "base"}
            await self._sandbox.create(template)
        return await self._add("base")

    def groups(self):
        deployments = self._sandbox.controllers.manager.deployments.items
        return [f"MachineDeployment/{key}" for key in deployments]

    async def set_count(self, group, count):
        path = self._sandbox.api.deployments.path(f"default/{_short(group)}")
        await self._sandbox.management.patch(path, {"spec": {"replicas": count}}, version=None)

    async def stop_launches(self, group):
        self._sandbox.controllers.configure(f"default/{_short(group)}", preflight_blocked=True)

    async def start_rollout(self, group):
        self._sandbox.controllers.configure(f"default/{_short(group)}", never_boots=True)
        await self._sandbox.roll_out(self._manifests[group])

    def count(self, group):
        return self._sandbox.replicas(_short(group))

    def alive(self, group):
        return [machine.metadata.key for machine in self._machines(group)]

    def _machines(self, group):
        return [each for each in self._sandbox.machines(_short(group)) if not each.deleting]

    async def _add(self, name, **options):
        group = f"MachineDeployment/default/{name}"
        self._manifests[group] = await self._sandbox.add_group(name, **options)
        return group


def _short(group):
    return group.rpartition("/")[2]


class TestClusterApi(ProviderContract, BatchContract, ProvisioningContract):
    @pytest.fixture
    def rig(self, sandbox):
        return ClusterApiRig(sandbox)

    async def test_a_status_that_changes_does_not_keep_a_created_group(self, rig, sandbox):
        async def is_wanted(_tags):
            path = sandbox.api.deployments.path(f"default/{_short(made.name)}")
            await sandbox.management.patch(f"{path}/status", change, version=None)
            return True

        base, change = await rig.add_base(1), {"status": {"selector": "changed"}}
        async with rig.connect() as provider, watching(provider) as seen:
            await eventually(lambda: seen.groups[base].catalogue)
            [made] = seen.groups[base].catalogue
            await provider.create_group(made.origin, made.max_size, 1)
            await eventually(lambda: seen.groups.get(made.name) == made)

            await provider.delete_group(made.name, is_wanted)

        await eventually(lambda: rig.groups() == [base])

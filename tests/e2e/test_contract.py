"""The provider contract, on Cluster API. The AWS provider meets it in `test_aws_sdk.py`."""

import random

import pytest

from services.kube.http import connect as connect_kube
from services.providers.clusterapi import connect
from services.providers.contract import ProviderContract, eventually
from services.providers.protocol import Surroundings
from services.providers.provisioning_contract import ProvisioningContract
from services.sandbox import manifests
from services.sandbox.clusterapi.api import MAX_SIZE, MIN_SIZE
from services.sandbox.stage import now


class ClusterApiRig:
    settle_s = 0.4

    def __init__(self, stage):
        self._stage = stage
        self._manifests = {}

    def connect(self):
        return connect(Surroundings(self._stage.workload, connect_kube, now, random.Random(0), 1))

    async def add_group(self, count):
        group = await self._add(f"group-{len(self._manifests)}", replicas=count)

        def settled():
            running = [m for m in self._machines(group) if m.status.get("phase") == "Running"]
            found = self._stage.group(_short(group))
            return found and found.status.get("readyReplicas") == count == len(running)

        await eventually(settled)
        return group

    async def add_malformed_group(self):
        return await self._add("bad", size=None, annotations={MIN_SIZE: "few", MAX_SIZE: "3"})

    async def add_base(self, machine_types):
        options = {"version": self._stage.api.version, "publish_capacity": True}
        for number in range(machine_types):
            template = manifests.machine_template(f"type-{number}", **options)
            template["metadata"]["labels"] = {"tidemark.dev/catalogue": "base"}
            await self._stage.create(template)
        return await self._add("base")

    def groups(self):
        deployments = self._stage.controllers.manager.deployments.items
        return [f"MachineDeployment/{key}" for key in deployments]

    async def set_count(self, group, count):
        path = self._stage.api.deployments.path(f"default/{_short(group)}")
        await self._stage.management.patch(path, {"spec": {"replicas": count}}, version=None)

    async def stop_launches(self, group):
        self._stage.controllers.configure(f"default/{_short(group)}", preflight_blocked=True)

    async def start_rollout(self, group):
        self._stage.controllers.configure(f"default/{_short(group)}", never_boots=True)
        await self._stage.roll_out(self._manifests[group])

    def count(self, group):
        return self._stage.replicas(_short(group))

    def alive(self, group):
        return [machine.metadata.key for machine in self._machines(group)]

    def _machines(self, group):
        return [each for each in self._stage.machines(_short(group)) if not each.deleting]

    async def _add(self, name, **options):
        group = f"MachineDeployment/default/{name}"
        self._manifests[group] = await self._stage.add_group(name, **options)
        return group


def _short(group):
    return group.rpartition("/")[2]


class TestClusterApi(ProviderContract, ProvisioningContract):
    @pytest.fixture
    def rig(self, stage):
        return ClusterApiRig(stage)

"""Marks and denials, on a management cluster that is only a dictionary."""

import json
from unittest.mock import AsyncMock

import pytest

from events.ledger import Write
from services.common.errors import Unavailable
from services.kube.client import Kube, Response
from services.kube.objects import Resource
from services.providers.clusterapi.api import Api
from services.providers.clusterapi.marks import MARK
from services.providers.clusterapi.provider import ClusterApi
from services.providers.clusterapi.selection import Selection
from services.providers.protocol import Refused
from tests.unit.builders import NOON
from tests.unit.clusterapi.test_groups import SIZE

KINDS = {"MachineSet": "machinesets", "Machine": "machines"}


class Management:
    def __init__(self, *clusters, marked=False, denies=False):
        self.objects, self.patched, self.denies = {"machinesets": [], "machines": []}, [], denies
        for name in clusters:
            meta = {"name": name, "namespace": "ns"}
            marks = {"finalizers": [MARK], "annotations": {MARK: "id"}} if marked else {}
            self.objects["machinesets"].append(
                {
                    "metadata": meta | {"annotations": {SIZE.format("max"): "5"}},
                    "spec": {"clusterName": name, "replicas": 1},
                }
            )
            owners = {"ownerReferences": [{"kind": "MachineSet", "name": name}]}
            self.objects["machines"].append({"metadata": meta | marks | owners})

    def provider(self, cluster):
        resources = {kind: Resource("x/v1", plural) for kind, plural in KINDS.items()}
        context = type("Context", (), {"now": staticmethod(lambda: NOON)})
        selection = Selection([], [f"clusterapi:namespace=ns,clusterName={cluster}"])
        return ClusterApi(Api(Kube(self), "cluster.x-k8s.io", resources), selection, context)

    async def request(self, method, path, query, body):
        plural, _, name = path.removeprefix("/apis/x/v1/namespaces/ns/").partition("/")
        if method != "GET":
            self.patched.append(name)
            return (
                Response(403, b'{"message": "by policy"}') if self.denies else Response(200, b"{}")
            )
        found = [each for each in self.objects[plural] if name in ("", each["metadata"]["name"])]
        return Response(
            200, json.dumps(found[0] if name else {"metadata": {}, "items": found}).encode()
        )


async def test_the_marks_of_another_clusters_tidemark_are_left_alone():
    management = Management("ours", "theirs", marked=True)

    async def is_open(_):
        return False

    await management.provider("ours").tidy(is_open, None)

    assert management.patched == ["ours"]


async def test_an_object_that_refuses_to_be_tidied_does_not_stop_the_rest():
    management = Management("ours", marked=True, denies=True)
    management.objects["machinesets"][0]["metadata"]["annotations"][MARK] = "old lowered"

    with pytest.raises(Unavailable, match="by policy"):
        await management.provider("ours").tidy(AsyncMock(return_value=False), None)

    assert management.patched == ["ours", "ours"]


async def test_a_deletion_that_is_denied_is_settled_as_refused():
    provider = Management("ours", denies=True).provider("ours")
    reading = await provider.read("MachineSet/ns/ours")

    with pytest.raises(Refused, match="by policy"):
        await provider.delete(reading, reading.machines[0], Write("id", 1, 0, NOON))

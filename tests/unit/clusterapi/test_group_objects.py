"""Reading a group's objects afresh."""

import json

from services.kube.client import Kube, Response
from services.kube.objects import Resource
from services.providers.clusterapi.api import Api
from services.providers.clusterapi.group_objects import read_objects

LONG_NAME = f"{'a' * 62}-pool"


class Management:
    async def request(self, _method, path, query, _body):
        if query.get("labelSelector", "").endswith("-"):
            return Response(400, b'{"message": "a valid label must end with an alphanumeric"}')
        machine = {"metadata": {"ownerReferences": [{"kind": "MachinePool", "name": LONG_NAME}]}}
        pool = {"metadata": {"name": LONG_NAME, "namespace": "ns"}}
        body = {"metadata": {}, "items": [machine]} if path.endswith("/machines") else pool
        return Response(200, json.dumps(body).encode())


async def test_a_pool_whose_name_is_too_long_for_a_label_has_its_machines():
    resources = {kind: Resource("x/v1", f"{kind.lower()}s") for kind in ("MachinePool", "Machine")}
    api = Api(Kube(Management()), "cluster.x-k8s.io", resources)

    assert len((await read_objects(api, f"MachinePool/ns/{LONG_NAME}")).machines) == 1

"""`doctor` asks about an optional API only where the cluster serves it or a flag wants it."""

import json

import pytest

from services.doctor.optional_apis import check_optional_apis
from services.kube.client import Kube, Response
from tests.unit.cli.test_flags import parse

VOLCANO = {"/apis/scheduling.volcano.sh/v1beta1": "podgroups"}
QUOTAS = {"/apis/autoscaling.x-k8s.io/v1alpha1": "capacityquotas"}


class Server:
    """Serves these resources, and allows nothing."""

    def __init__(self, served):
        self._served = served

    async def request(self, method, path, query, body):
        if method == "POST":
            return Response(201, b'{"status": {"allowed": false}}')
        if path not in self._served:
            return Response(404, b"{}")
        return Response(200, json.dumps({"resources": [{"name": self._served[path]}]}).encode())


@pytest.mark.parametrize(
    ("served", "flags", "phrases"),
    [
        (QUOTAS, [], []),
        (VOLCANO, [], ["may not list, watch podgroups.scheduling.volcano.sh"]),
        (QUOTAS, ["--capacity-quotas-enabled", "--shadow"], ["may not list, watch capacityquotas"]),
        (
            {},
            ["--capacity-quotas-enabled"],
            ["does not serve capacityquotas", "list, watch", "may not get", "may not patch"],
        ),
    ],
)
async def test_what_is_missing_is_named(served, flags, phrases):
    options = parse(" ".join(["--namespace=default", *flags]))[0]

    findings = await check_optional_apis(options, Kube(Server(served)))

    assert len(findings) == len(phrases)
    assert all(phrase in each.message for phrase, each in zip(phrases, findings, strict=True))

"""`doctor` holds the flag for ProvisioningRequests against the cluster."""

import json

import pytest

from services.doctor.requests import check_requests, request_needs
from services.kube.client import Kube, Response
from tests.unit.cli.test_flags import parse

FLAG = "--enable-provisioning-requests"


class Server:
    """`requests` is how many there are, None without the CRD, or an error's code."""

    def __init__(self, requests):
        self._requests = requests

    async def request(self, method, path, query, body):
        if self._requests is None:
            return Response(404)
        if not path.endswith("provisioningrequests"):
            return Response(200, b'{"resources": [{"name": "provisioningrequests"}]}')
        page = {"metadata": {}, "items": [{}] * self._requests}
        return Response(403) if self._requests == 403 else Response(200, json.dumps(page).encode())


@pytest.mark.parametrize(
    ("flags", "requests", "levels"),
    [
        (FLAG, 0, ["ok"]),
        (FLAG, None, ["warning"]),
        ("", None, []),
        ("", 0, ["note"]),
        ("", 403, ["note"]),
        ("", 1, ["warning"]),
    ],
)
async def test_the_flag_and_the_crd_should_come_together(flags, requests, levels):
    found = await check_requests(parse(f"run {flags}")[0], Kube(Server(requests)))
    assert [each.level for each in found] == levels


@pytest.mark.parametrize(
    ("flags", "verbs"),
    [
        ("run", ""),
        (f"run watcher {FLAG}", "list watch"),
        (f"run {FLAG} --shadow", "list watch"),
        (f"run {FLAG}", "get list patch watch"),
    ],
)
def test_only_the_rights_that_the_services_use_are_asked_for(flags, verbs):
    needed = {verb for each in request_needs(parse(flags)[0]) for verb in each.verbs.split()}
    assert sorted(needed) == verbs.split()

"""The watcher, on the simulated API server, while an optional API comes, fails and goes."""

from contextlib import contextmanager
from unittest import mock

import pytest
from msgspec.structs import replace

from events.apis import ApiStatus
from events.cluster import AddedRequests
from events.observations import RuntimeClassesChanged
from services.kube.objects import Object
from services.kube.optional import OptionalResource
from services.watcher import service
from services.watcher.optional import OptionalSource, Reader
from tests.sim.fleet import EMBEDDED, LEISURELY
from tests.sim.simulation import Simulation


def widget_fact(wire):
    return AddedRequests(f"w:{wire.metadata.name}", {"cpu": int(wire.metadata.labels["size"])})


WIDGETS = OptionalSource(
    "widgets",
    RuntimeClassesChanged,
    OptionalResource("example.com", "widgets", ("v2", "v1")),
    lambda: Reader(Object, widget_fact),
    lambda state: state.settings.max_nodes_total == 0,
    prefix="w:",
)


class Stage:
    def __init__(self, sim):
        self.sim, self.server, self.storage = sim, sim.cluster.server, sim.cluster.storage

    def install(self, version, **sizes):
        self.server.kinds[f"example.com/{version}"] = {"widgets": "Widget"}
        for name, size in sizes.items():
            self.storage.create("widgets", {"metadata": {"name": name, "labels": {"size": size}}})

    def retire(self, version):
        del self.server.kinds[f"example.com/{version}"]
        self.server.retired.add(f"example.com/{version}")

    def soon(self):
        """The API's status and version, and its objects. The view must be fresh throughout."""
        self.sim.loop.run_until(self.sim.loop.now + 90)
        state = self.sim.auditor.state
        assert state.view.is_fresh(self.sim.cluster.now())
        api = state.apis.get("widgets")
        return api and (api.status, api.version), list(state.runtime_classes)


@contextmanager
def staged():
    with mock.patch.object(service, "OPTIONAL_SOURCES", (WIDGETS,)), Simulation(1) as sim:
        sim.fleet.layout, sim.fleet.pace = EMBEDDED, LEISURELY
        sim.fleet.settings = replace(sim.fleet.settings, max_nodes_total=0)
        sim.fleet.start()
        yield Stage(sim)


def test_an_api_is_followed_as_it_comes_changes_its_version_and_goes():
    with staged() as stage:
        assert stage.soon() == ((ApiStatus.ABSENT, ""), [])

        stage.install("v1", good="1", bad="large")
        assert stage.soon() == ((ApiStatus.SERVED, "v1"), ["w:good"])
        assert list(stage.sim.auditor.state.problems) == ["widgets:bad"]

        stage.install("v2", later="2")
        stage.retire("v1")
        assert stage.soon() == ((ApiStatus.SERVED, "v2"), ["w:good", "w:later"])

        stage.retire("v2")
        assert stage.soon() == ((ApiStatus.ABSENT, ""), [])
        assert not stage.sim.auditor.state.problems


@pytest.mark.parametrize("status", [ApiStatus.FORBIDDEN, ApiStatus.FAILING])
def test_an_api_that_cannot_be_read_keeps_its_last_objects_until_it_can(status):
    with staged() as stage:
        stage.install("v1", old="1")
        stage.soon()

        is_forbidden = status is ApiStatus.FORBIDDEN
        faulty = stage.storage.forbidden if is_forbidden else stage.server.broken
        faulty.add("widgets")
        stage.sim.cluster.network.break_watches("cut")
        assert stage.soon() == ((status, "v1"), ["w:old"])

        stage.storage.delete("widgets", "old")
        faulty.clear()
        assert stage.soon() == ((ApiStatus.SERVED, "v1"), [])

"""Tidemark wakes on a change or on a deadline, and does not poll what it can watch."""

from unittest.mock import AsyncMock

from events.orders import CLUSTER, PauseAnnotated
from events.verdicts import GroupBackedOff
from services.actuator import pauses
from services.kube.client import Denied
from services.kube.watch import Watch
from tests.sim.fleet import EMBEDDED
from tests.sim.test_availability import story


def test_the_clusters_pause_annotation_is_read_only_when_it_changes(monkeypatch):
    with story(EMBEDDED) as told:
        reading = AsyncMock(wraps=pauses.log_annotation)
        monkeypatch.setattr(pauses, "log_annotation", reading)
        told.wait(45)
        reading.assert_not_called()

        told.operator.write(CLUSTER, "hands-off")
        told.wait_for(lambda: told.logged(PauseAnnotated), within_s=0.5)


def test_a_pause_is_logged_although_its_watch_has_died_silently():
    with story(EMBEDDED) as told:
        told.sim.cluster.network.break_watches("silent")
        told.operator.write(CLUSTER, "hands-off")

        told.wait_for(lambda: told.logged(PauseAnnotated), within_s=26)


def test_a_pause_is_logged_although_namespaces_may_not_be_listed(monkeypatch):
    async def list_unless_namespaces(watch, usual=Watch._list):
        if watch.path.endswith("/namespaces"):
            raise Denied(403, "forbidden")
        await usual(watch)

    monkeypatch.setattr(Watch, "_list", list_unless_namespaces)
    with story(EMBEDDED) as told:
        told.wait(45)
        told.operator.write(CLUSTER, "hands-off")

        told.wait_for(lambda: told.logged(PauseAnnotated), within_s=11)


def test_a_launch_that_has_failed_for_a_minute_backs_its_group_off():
    with story(EMBEDDED) as told:
        told.later(0, lambda: told.sim.world.configure(told.group, never_boots=True))
        told.sim.demand.scale("big", 4)
        told.wait_for(lambda: len(told.storage["machines"]) == 4, within_s=10)
        condition = {
            "type": "InfrastructureReady",
            "status": "False",
            "reason": "InstanceProvisionFailed",
            "lastTransitionTime": told.storage.timestamp(),
        }
        *_, newest = told.storage["machines"]
        told.storage.patch("machines", newest, {"status": {"conditions": [condition]}})

        told.wait(55)
        assert not told.logged(GroupBackedOff)
        told.wait_for(lambda: told.logged(GroupBackedOff), within_s=10)

"""What is asked afresh before a machine with no node is deleted."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from events.groups import MachinePhase
from events.intents import FLOOR
from events.reasons import LaunchFailed, NodeLost, NodeNeverSeen, TimedOut
from services.actuator.removal import checks
from services.kube.nodes import NodeSpec, WireNode
from services.kube.objects import Meta
from services.providers.protocol import Reading
from tests.unit.builders import Cluster, shape

STOCK_OUT = LaunchFailed("no capacity")


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(checks, "standing_pause", AsyncMock(return_value=None))


def removal_of(reason, node_exists=True, cluster=None, **read_afresh):
    cluster = cluster or Cluster()
    cluster.group(count=1)
    name = cluster.machine()
    request = cluster.request_removal(name, FLOOR, reason)
    state, provider = cluster.state, SimpleNamespace(veto=AsyncMock(return_value=None))
    reading = Reading(state.groups["a"], [replace(state.machines[name], **read_afresh)])
    kube = SimpleNamespace(
        find=AsyncMock(return_value=node_exists), list=AsyncMock(return_value=[])
    )
    term = SimpleNamespace(state=state, now=lambda: cluster.now)
    return checks.RemovalChecks(term, kube, provider, request), reading


async def check_removal(reason, **read_afresh):
    removal, reading = removal_of(reason, **read_afresh)
    return await removal.provider_permits(reading)


@pytest.mark.parametrize(
    ("reason", "phase"), [(STOCK_OUT, MachinePhase.FAILED), (TimedOut(), MachinePhase.COMING)]
)
async def test_a_machine_that_is_as_it_was_judged_may_go(reason, phase):
    assert (await check_removal(reason, phase=phase)).phase is phase


@pytest.mark.parametrize(
    ("now", "why"),
    [
        ({"phase": MachinePhase.COMING}, "launched after all"),
        ({"phase": MachinePhase.RUNNING}, "launched after all"),
        ({"phase": MachinePhase.RUNNING, "node": "late"}, "joined the cluster"),
    ],
)
async def test_a_failed_machine_is_spared_if_a_later_launch_has_worked(now, why):
    with pytest.raises(checks.GiveUp) as given_up:
        await check_removal(STOCK_OUT, **now)

    assert why in given_up.value.reason.detail


@pytest.mark.parametrize("bound", [[], [SimpleNamespace(shape=shape(), meta=Meta(name="web"))]])
async def test_a_machine_whose_node_was_deleted_may_go_once_no_pod_is_bound_to_it(bound):
    cluster = Cluster()
    removal, reading = removal_of(NodeLost(), node_exists=False, cluster=cluster, node="deleted")
    cluster.change("machines", "a-1", node="deleted")
    cluster.drop("nodes", cluster.node("deleted"))
    removal.reader.read = AsyncMock(return_value=bound)
    machine = await removal.provider_permits(reading)

    with pytest.raises(checks.GiveUp) if bound else nullcontext():
        await removal.is_empty(machine)

    removal.reader.read.assert_awaited_once_with(removal.kube, "deleted")


async def test_a_machine_with_no_provider_id_is_spared_if_a_node_has_come_into_use_since():
    cluster = Cluster()
    removal, reading = removal_of(TimedOut(), cluster=cluster)
    await removal.is_empty(reading.machines[0])
    cluster.pods(on=cluster.node("late", provider_id="aws:///z/i-1"))

    with pytest.raises(checks.GiveUp):
        await removal.is_empty(reading.machines[0])


@pytest.mark.parametrize("is_busy", [True, False])
@pytest.mark.parametrize(
    ("instance", "nodes_id", "could_be"),
    [
        ("", "aws:///z/i-1", True),
        ("aws:///z/i-1", "", True),
        ("aws:///z/i-1", "aws:///z/i-2", False),
    ],
)
async def test_a_busy_node_that_the_watcher_has_not_seen_spares_a_machine_that_it_could_be(
    instance, nodes_id, could_be, is_busy
):
    removal, reading = removal_of(TimedOut(), provider_id=instance)
    late = WireNode(metadata=Meta(name="late"), spec=NodeSpec(provider_id=nodes_id))
    removal.kube.list.side_effect = lambda _, wire: [late] if wire is WireNode else []
    removal.reader.read = AsyncMock(return_value=[SimpleNamespace(shape=shape())] * is_busy)

    with pytest.raises(checks.GiveUp) if could_be and is_busy else nullcontext():
        await removal.is_empty(reading.machines[0])


async def test_a_machine_that_names_a_node_which_was_never_seen_is_spared():
    with pytest.raises(checks.GiveUp) as given_up:
        await check_removal(TimedOut(), node_exists=False, node="in-another-cluster")

    assert given_up.value.reason == NodeNeverSeen("a-1")

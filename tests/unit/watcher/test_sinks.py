from decimal import Decimal

import pytest
from msgspec.structs import replace

from events.groups import Machine
from events.observations import GroupsChanged, MachinesChanged, ProblemsChanged
from services.watcher.sinks import GroupSink
from services.watcher.tables import Table
from tests.unit.builders import Cluster


@pytest.mark.parametrize(
    ("change", "machine"),
    [({"price": Decimal("0.19")}, {}), ({"count": object()}, {}), ({}, {"zone": None})],
)
def test_a_group_that_could_not_be_read_back_is_set_aside(change, machine):
    cluster = Cluster()
    cluster.group()
    groups, problems, machines = (
        Table(kind, cluster.state, lambda: None)
        for kind in (GroupsChanged, ProblemsChanged, MachinesChanged)
    )
    sink = GroupSink("groups", groups, problems, lambda: None, machines)

    sink.put(replace(cluster.state.groups["a"], **change), [Machine("m", "a", **machine)])

    assert (groups.pending, machines.pending) == ({"a": None}, {})
    assert "cannot be stored" in problems.pending["groups:a"].message

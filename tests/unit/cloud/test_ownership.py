"""Which node is a machine's, where provider IDs only end alike."""

import pytest

from events.cluster import Node
from events.groups import Machine, short_id
from events.state import State
from services.cluster.ownership import belongs_to_namesake, node_of
from tests.fakes.cloud.clock import NOON


@pytest.mark.parametrize("is_anothers", [False, True])
def test_an_id_that_ends_alike_matches_unless_it_is_another_machines(is_anothers):
    ours, theirs, state = "pve://west/101", "pve://east/101", State()
    node = Node("busy", NOON, provider_id=theirs)
    state.nodes_by_id.add(short_id(theirs), node.name, node)
    for name in (ours, theirs) if is_anothers else (ours,):
        state.machines[name] = Machine(name, "web", provider_id=name)

    assert node_of(state, state.machines[ours]) == (None if is_anothers else node)


@pytest.mark.parametrize(
    ("theirs", "zone", "is_ours"),
    [
        ("gce://shop/us-east1-c/web-001", "us-east1-c", False),
        ("gce://1234/us-east1-b/web-001", "us-east1-b", True),
        ("gce://1234/us-east1-b/web-001", "relabelled", True),
        ("gce://web-001", "", True),
    ],
)
def test_a_namesake_in_another_zone_is_not_the_machines_node(theirs, zone, is_ours):
    machine = Machine(
        "web-001", "web", provider_id="gce://shop/us-east1-b/web-001", zone="us-east1-b"
    )
    node = Node("busy", NOON, provider_id=theirs, labels={"topology.kubernetes.io/zone": zone})
    state = State()
    state.nodes_by_id.add(short_id(theirs), node.name, node)

    assert node_of(state, machine) == (node if is_ours else None)


@pytest.mark.parametrize(
    ("theirs", "is_listed", "is_anothers"),
    [
        ("aws:///east/i-1", True, True),
        ("aws:///east/i-1", False, False),
        ("aws:///west/i-1", True, False),
        ("aws:///WEST/i-1", True, False),
        ("aws:////i-1", True, False),
        ("i-1", True, False),
    ],
)
def test_a_node_is_a_namesakes_only_if_a_machine_elsewhere_has_its_very_id(
    theirs, is_listed, is_anothers
):
    state, machine = State(), Machine("ours", "web", provider_id="aws:///west/i-1")
    if is_listed:
        state.machines["other"] = Machine("other", "far", provider_id=theirs)

    assert (
        belongs_to_namesake(state, machine, Node("busy", NOON, provider_id=theirs)) == is_anothers
    )

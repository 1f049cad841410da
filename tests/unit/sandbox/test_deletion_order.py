from datetime import UTC, datetime

import pytest

from services.kube.objects import Meta
from services.sandbox.clusterapi.api import DELETE_MACHINE, Machine
from services.sandbox.clusterapi.sets import in_deletion_order


def machine(name, day=1, node=True, **meta):
    born = datetime(2030, 1, day, tzinfo=UTC)
    status = {"nodeRef": {"name": name}} if node else {}
    return Machine(Meta(name=name, creation_timestamp=born, **meta), status=status)


def order(machines, policy="Random"):
    return "".join(each.metadata.name for each in in_deletion_order(machines, policy))


def test_deleting_machines_come_before_annotated_ones_and_those_before_unhealthy_ones():
    machines = [
        machine("a"),
        machine("b", node=False),
        machine("c", annotations={DELETE_MACHINE: ""}),
        machine("d", deletion_timestamp=datetime(2030, 2, 1, tzinfo=UTC)),
    ]

    assert order(machines) == "dcba"


@pytest.mark.parametrize(
    ("policy", "expected"), [("Oldest", "bca"), ("Newest", "acb"), ("Random", "abc")]
)
def test_the_policy_orders_the_rest_and_random_is_alphabetical(policy, expected):
    assert (
        order([machine("c", day=2), machine("b", day=1), machine("a", day=3)], policy) == expected
    )

"""`doctor` asks for the rights that a group's settings for drains need, and for no others."""

import pytest

from services.doctor.permissions import drain_needs
from tests.unit.builders import Cluster
from tests.unit.cli.test_flags import parse


@pytest.mark.parametrize(
    ("tags", "on_pods"),
    [
        ({}, []),
        ({"start-first": "true"}, [("patch", "drains.startFirst")]),
        ({"roll-drain-deadline": "1h"}, [("delete", "drains.deletePods")]),
    ],
)
def test_a_right_on_pods_is_needed_only_once_a_group_opts_in(tags, on_pods):
    cluster = Cluster()
    cluster.group(tags=tags)

    needs = drain_needs(parse("--namespace=default")[0], cluster.state)

    assert [(each.verbs, each.chart_value) for each in needs if each.resource == "pods"] == on_pods

"""What `doctor` finds in a group's own objects."""

import pytest

from services.doctor.permissions import rancher_needs
from services.doctor.templates import check_annotations
from services.providers.clusterapi.variants import RANCHER_POOL
from tests.unit.cli.test_flags import parse
from tests.unit.clusterapi.test_groups import CAPACITY, family


@pytest.mark.parametrize(
    ("flags", "labels", "resources"),
    [
        ("--v=1", {RANCHER_POOL: "a"}, ["machinedeployments.cluster.x-k8s.io/scale"]),
        ("--shadow", {RANCHER_POOL: "a"}, []),
        ("--v=1", {}, []),
    ],
)
def test_the_scale_subresource_is_needed_only_on_rancher(flags, labels, resources):
    needs = rancher_needs(parse(flags)[0], family(node_labels=labels))

    assert [each.resource for each in needs] == resources


def test_an_annotation_that_is_ignored_is_named():
    [finding] = check_annotations(family(notes={f"{CAPACITY}labels": "gpu,pool=a"}))

    assert "labels, 'gpu' is not written as key=value" in finding.message

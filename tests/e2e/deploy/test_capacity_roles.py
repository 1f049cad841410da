"""The chart grants rights on a capacity API only with its flag."""

import pytest

from tests.e2e.deploy.tools import of_kind, render


@pytest.mark.parametrize(
    ("flags", "granted"),
    [
        ({"capacity-quotas-enabled": False}, set()),
        ({"capacity_quotas_enabled": "true"}, {"capacityquotas", "capacityquotas/status"}),
        (
            {"capacity-buffer-controller-enabled": True},
            {"capacitybuffers", "capacitybuffers/status", "resourcequotas"},
        ),
    ],
)
def test_rights_follow_the_flags(flags, granted):
    roles = of_kind(render({"extraArgs": flags}), "ClusterRole")

    resources = {name for role in roles for rule in role["rules"] for name in rule["resources"]}
    assert {name for name in resources if "capacityb" in name or "quotas" in name} == granted


def test_the_flag_for_provisioning_requests_may_be_spelled_with_underscores():
    roles = of_kind(render({"extraArgs": {"enable_provisioning_requests": True}}), "ClusterRole")

    assert any("podtemplates" in rule["resources"] for role in roles for rule in role["rules"])

"""`plan` says what a ProvisioningRequest would buy, and what that costs."""

from tests.fakes.provisioning_requests import CHECK, pod_template, provisioning_request
from tests.unit.history.dumps import WORKERS, group, plan


async def test_a_request_is_priced_whole_and_the_others_say_why_they_get_nothing():
    requests = [
        provisioning_request("train", 3),
        provisioning_request("huge", 4),
        provisioning_request("peek", 1, CHECK),
        provisioning_request("lost", 1),
    ]
    templates = [pod_template(name, cpu="3") for name in ("train", "huge", "peek")]

    made = await plan(group(size=(0, 5)), requests, templates, enable_provisioning_requests=True)

    assert (made.grow, made.hourly_cost.after, made.notes) == ({WORKERS: 3}, 1.5, [])
    assert made.requests["default/train"] == f"It would get 3 nodes of {WORKERS}."
    assert "at its maximum size" in made.requests["default/huge"]
    assert "ready nodes have no room" in made.requests["default/peek"]
    assert "default/lost is not given" in made.requests["default/lost"]


async def test_without_the_flag_a_request_gets_nothing_and_the_plan_says_so():
    made = await plan(group(), provisioning_request("train", 3), pod_template("train"))

    assert (made.grow, made.requests) == ({}, {})
    assert "--enable-provisioning-requests" in made.notes[0]

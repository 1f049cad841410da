"""A plan, a what-if and a redacted export all know of groups that Tidemark creates."""

import pytest

from events.provisioning import GroupCreationRequested
from services.decider import Decider
from services.forecast.whatif import Variant, parse_settings, what_if
from services.history.export.redaction import NameCollector, Redaction
from services.sandbox import manifests
from tests.unit.builders import minutes, shape
from tests.unit.decider.test_provisioning import ON, carry_out, machine_type, with_catalogue
from tests.unit.history.dumps import group, plan
from tests.unit.history.logs import Diary


async def test_a_plan_buys_from_a_group_that_would_be_created():
    template = manifests.machine_template("large", cpu="16", publish_capacity=True)
    template["metadata"]["labels"] = {"tidemark.dev/catalogue": "workers"}
    base = group(notes={"tidemark.dev/autoprovision": "true"})

    made = await plan(base, template, manifests.pod("whale", cpu="10"))

    [(name, nodes)] = made.grow.items()
    assert ("/auto-workers-large-" in name, nodes, made.unplaceable) == (True, 1, {})


async def test_a_what_if_creates_its_own_groups():
    cluster = with_catalogue(machine_type("spot", 4, 0.25), kind=Diary)
    cluster.wait(minutes(1))
    [pod] = cluster.pods(shape(cpu=3))
    carry_out(cluster)
    cluster.append_as_actuator(lambda: cluster.resize("spot"))
    cluster.bind(pod, cluster.join(cluster.machine("spot")))
    cluster.wait(minutes(60))

    variant = Variant(parse_settings(["max-autoprovisioned-node-group-count=0"]), None)
    result = await what_if(cluster.log(), 0, cluster.state.position, variant)

    assert (result.unchanged.cost, result.changed.cost) == pytest.approx((0.25, 1), rel=0.02)


async def test_a_redacted_log_leads_to_the_same_creation():
    tags = ON | {"autoprovision-min-saving": "5%"}
    cluster = with_catalogue(machine_type("secret", 4, 0.9), tags=tags)
    cluster.pods(shape(cpu=3))
    hide = Redaction(NameCollector())
    hidden = hide.state(cluster.state)

    [request] = Decider().decide(hidden, cluster.now).events

    assert isinstance(request, GroupCreationRequested) and "secret" not in str(request)

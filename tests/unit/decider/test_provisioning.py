import random

import pytest
from msgspec.structs import replace

from events.groups import Group, LaunchFailure, Origin, Template, Veto, VetoKind
from events.intents import Claim, ClaimKind, ClaimTaken, FloorRaised, Hold, HoldPlaced, LogRewound
from events.orders import CLUSTER, MinimumOrdered, OutageBegan, Pause, PauseOrdered
from events.provisioning import (
    ClearlyCheaper,
    GroupCreationBackedOff,
    GroupCreationRefused,
    GroupCreationRequested,
    GroupDeletionRequested,
    GroupSpared,
    NothingFits,
)
from events.settings import Policies, PoliciesChanged
from events.verdicts import TemplateLearned
from services.cluster.templates import next_node
from services.forecast.world import provisioned
from services.history.why import inquire, why_group, why_pod
from services.policies.autoprovisioning import AUTOPROVISIONING
from tests.unit.builders import NOON, Cluster, minutes, of_kind, resources, seconds, selector, shape
from tests.unit.history.logs import Diary

ON = {"autoprovision": "true"}


def machine_type(name, cpu, price=None, labels=None):
    template = Template(resources(cpu, cpu * 4, pods=110), labels or {})
    tags = {"price": str(price)} if price else {}
    return Group(name, 0, 10, 0, template, tags=tags, origin=Origin("base", name))


def with_catalogue(*types, tags=ON, kind=Cluster, **settings):
    cluster = kind(**settings)
    cluster.group("base", cpu=4, tags={"price": "1", **tags}, catalogue=types, max_size=10)
    return cluster


def carry_out(cluster):
    """Decide, with an actuator that creates and deletes at once."""
    said = cluster.settle()
    while answers := provisioned(cluster.state):
        cluster.append(*answers)
        said += cluster.settle()
    return said


def created(said):
    return [each.group for each in of_kind(said, GroupCreationRequested)]


def with_empty_heir(**fields):
    cluster = with_catalogue(large := machine_type("large", 16))
    cluster.put("groups", replace(large, **fields))
    return cluster


def deleted(cluster, span):
    return [each.group for each in of_kind(cluster.wait(span), GroupDeletionRequested)]


def test_a_pod_that_no_group_fits_gets_the_cheapest_type_that_does():
    cluster = with_catalogue(*(machine_type(f"c{cpu}", cpu) for cpu in (2, 32, 8, 16)))
    cluster.pods(shape(cpu=10))

    [request] = of_kind(carry_out(cluster), GroupCreationRequested)

    assert (request.group, request.reason, request.max_size) == ("c16", NothingFits(), 10)
    assert cluster.floors() == {"base": 0, "c16": 1}
    assert not cluster.state.verdicts.unplaceable


@pytest.mark.parametrize(
    ("price", "tags", "floors"),
    [
        (0.8, ON, {"base": 0, "new": 1}),
        (0.81, ON, {"base": 1}),
        (0.81, ON | {"autoprovision-min-saving": "10%"}, {"base": 0, "new": 1}),
        (0.01, ON | {"autoprovision-min-saving": "100%"}, {"base": 1}),
        (0.1, {}, {"base": 1}),
        (0.1, {"autoprovision": "perhaps"}, {"base": 1}),
    ],
)
def test_a_group_is_created_only_if_it_is_clearly_cheaper_and_opted_in(price, tags, floors):
    cluster = with_catalogue(machine_type("new", 4, price), tags=tags)
    cluster.pods(shape(cpu=3))
    carry_out(cluster)
    assert cluster.floors() == floors


def test_the_settings_file_opts_in_too():
    cluster = with_catalogue(machine_type("large", 16), tags={})
    entry = ON | {"autoprovision-max-size": "2"}
    cluster.append(PoliciesChanged(Policies({"headroom": "1 x cpu=9"}, {"base": entry})))
    assert created(carry_out(cluster)) == []

    cluster.pods(shape(cpu=10), count=5)
    carry_out(cluster)
    assert cluster.floors()["large"] == 2


def test_other_pods_neither_dilute_a_saving_nor_wait_for_the_new_group():
    cluster = with_catalogue(machine_type("small", 1, 0.2))
    cluster.group("special", cpu=3, tags={"price": "5"})
    cluster.pods(shape(cpu=3, app="other", node_selector=selector(group="special")), count=20)
    cluster.pods(shape(cpu=1))

    [request] = of_kind(cluster.settle(), GroupCreationRequested)

    assert request.reason == ClearlyCheaper(0.2, hourly_cost_otherwise=1, price_is_estimated=False)
    assert cluster.floors() == {"base": 0, "special": 20}


def test_pods_wait_ten_seconds_for_a_cheaper_group_and_no_other_is_tried_meanwhile():
    cluster = with_catalogue(machine_type("a", 4, 0.3), machine_type("b", 4, 0.4))
    cluster.pods(shape(cpu=3))

    said = cluster.wait(seconds(9))
    assert (created(said), cluster.floors()) == (["a"], {"base": 0})

    said = cluster.wait(seconds(1))
    assert (created(said), cluster.floors()) == ([], {"base": 1})
    assert of_kind(cluster.wait(minutes(2)), GroupCreationBackedOff)


def test_after_a_refusal_pods_go_at_once_to_a_group_that_exists():
    cluster = with_catalogue(machine_type("a", 4, 0.3), machine_type("b", 4, 0.4))
    cluster.pods(shape(cpu=3))
    cluster.settle()

    cluster.append(GroupCreationRefused("a", "forbidden"))

    assert (created(cluster.settle()), cluster.floors()) == ([], {"base": 1})


def test_a_refused_type_backs_off_for_longer_each_time_and_the_next_is_tried():
    cluster = with_catalogue(machine_type("a", 16))
    cluster.pods(shape(cpu=10))
    for length in (minutes(5), minutes(10)):
        cluster.settle()
        cluster.append(GroupCreationRefused("a", "forbidden"))
        assert created(cluster.wait(length - seconds(1))) == []
        assert created(cluster.wait(seconds(1))) == ["a"]

    cluster.append(GroupCreationRefused("a", "forbidden"))
    cluster.change("groups", "base", catalogue=(machine_type("a", 16), machine_type("b", 32)))
    assert created(cluster.settle()) == ["b"]


def test_after_a_stock_out_pods_go_to_a_group_that_exists_even_once_the_new_one_is_deleted():
    tags = ON | {"autoprovision-empty-time": "1m"}
    cluster = with_catalogue(machine_type("spot", 4, 0.3), machine_type("next", 4, 0.4), tags=tags)
    cluster.pods(shape(cpu=3))
    carry_out(cluster)

    cluster.change("groups", "spot", failure=LaunchFailure("1", "no capacity"))
    assert cluster.floors() == {"base": 1, "spot": 0}
    assert deleted(cluster, minutes(1)) == ["spot"]
    carry_out(cluster)
    cluster.pods(shape(cpu=3))

    assert (created(carry_out(cluster)), cluster.floors()) == ([], {"base": 2})


def test_at_the_cap_an_empty_group_makes_way_for_need_but_not_for_a_saving():
    types = machine_type("idle", 4, 5), machine_type("cheap", 4, 0.1), machine_type("large", 16)
    cluster = with_catalogue(*types, max_autoprovisioned_node_group_count=1)
    cluster.put("groups", types[0])
    cluster.wait(minutes(2))
    cluster.pods(shape(cpu=3))
    assert not of_kind(carry_out(cluster), GroupCreationRequested | GroupDeletionRequested)

    cluster.pods(shape(cpu=10))
    said = carry_out(cluster)

    assert [(e.group, e.makes_way) for e in of_kind(said, GroupDeletionRequested)] == [
        ("idle", True)
    ]
    assert cluster.floors() == {"base": 1, "large": 1}


@pytest.mark.parametrize(
    "forbid",
    [
        lambda cluster: cluster.append(OutageBegan()),
        lambda cluster: cluster.append(PauseOrdered("base", Pause("me", hands_off=True))),
        lambda cluster: cluster.change("groups", "base", vetoes=(Veto(VetoKind.PAUSED, "it is"),)),
        {"shadow": True},
        {"cores_total": "0:15"},
        {"max_autoprovisioned_node_group_count": 0},
    ],
)
def test_nothing_is_created_where_it_could_not_or_may_not_grow(forbid):
    settings = forbid if isinstance(forbid, dict) else {}
    cluster = with_catalogue(machine_type("large", 16), **settings)
    if not settings:
        forbid(cluster)
    cluster.pods(shape(cpu=10))
    assert created(cluster.settle()) == []
    assert cluster.state.verdicts.unplaceable


def test_a_created_group_goes_once_it_has_stood_empty_and_again_if_it_was_spared():
    cluster = with_empty_heir()
    assert deleted(cluster, minutes(10) - seconds(1)) == []
    assert deleted(cluster, minutes(5)) == ["large"]

    cluster.append(GroupSpared("large", "it changed"))
    assert deleted(cluster, seconds(59)) == []
    assert deleted(cluster, seconds(1)) == ["large"]


@pytest.mark.parametrize(
    ("fields", "event"),
    [
        ({"origin": None}, None),
        ({"min_size": 1, "max_size": 0}, None),
        ({"vetoes": (Veto(VetoKind.ROLLOUT),)}, None),
        ({"tags": {"paused": "true"}}, None),
        ({"tags": {"schedules": "1 from 0 3 * * * for 1h"}}, None),
        ({}, HoldPlaced("large", Hold("window"))),
        ({}, PauseOrdered(CLUSTER, Pause("me"))),
        ({}, OutageBegan()),
        ({"max_size": 0}, MinimumOrdered("large", 1, NOON + minutes(60))),
        ({}, ClaimTaken("large", Claim("c", ClaimKind.TOOL, 1, "me", "a test"))),
    ],
)
def test_a_group_stays_while_anything_speaks_for_it(fields, event):
    cluster = with_empty_heir(**fields)
    cluster.settle()
    cluster.append(*filter(None, [event]))
    assert deleted(cluster, minutes(11)) == []


def test_a_group_stays_while_a_machine_is_still_going_or_the_view_is_stale():
    cluster = with_empty_heir()
    machine = cluster.machine("large")
    assert deleted(cluster, minutes(11)) == []

    cluster.drop("machines", machine)
    cluster.now += minutes(11)
    assert not of_kind(cluster.settle(), GroupDeletionRequested)
    cluster.confirm()
    assert deleted(cluster, minutes(9)) == []


def test_a_rewind_voids_a_deletion_that_was_asked_for():
    cluster = with_empty_heir()
    cluster.wait(minutes(10))
    cluster.append(LogRewound(0))
    assert provisioned(cluster.state) == []


@pytest.mark.parametrize("seed", range(3))
def test_each_created_group_is_used_and_the_bill_is_never_higher(seed):
    rng = random.Random(seed)
    sizes = rng.choices([1, 2, 4, 8, 16], k=5)
    types = [machine_type(f"t{n}", cpu, cpu * rng.uniform(0.1, 0.4)) for n, cpu in enumerate(sizes)]
    pods = [(shape(rng.choice([0.5, 1, 3]), app=f"a{n}"), rng.randint(1, 3)) for n in range(3)]

    def bill(tags):
        cluster = with_catalogue(*types, tags=tags, max_autoprovisioned_node_group_count=2)
        for each in pods:
            cluster.pods(*each)
        said = carry_out(cluster)
        assert set(created(said)) <= {each.group for each in of_kind(said, FloorRaised)}
        assert len(created(said)) <= 2 and not cluster.state.verdicts.unplaceable
        groups = cluster.state.groups
        return sum(n * float(groups[name].tags["price"]) for name, n in cluster.floors().items())

    assert bill(ON) <= bill({})


@pytest.mark.parametrize(
    ("key", "text"), [("max-size", "0"), ("min-saving", "20"), ("empty-time", "0s")]
)
def test_a_bad_value_is_named(key, text):
    with pytest.raises(ValueError, match=f"autoprovision-{key}: '{text}'"):
        AUTOPROVISIONING.parse({f"autoprovision-{key}": text})


async def ask(cluster, why, name):
    cluster.settle()
    answer = await why(await inquire(cluster.log()), name)
    return answer.status, " ".join([*answer.sentences, answer.next_step])


async def test_why_tells_a_groups_whole_story():
    cluster = with_catalogue(machine_type("large", 16), kind=Diary)
    [pod], [giant] = cluster.pods(shape(cpu=10)), cluster.pods(shape(cpu=99))
    status, said = await ask(cluster, why_pod, pod)
    assert status == "group_coming" and "creating large for it, as no other group could" in said

    cluster.append(GroupCreationRefused("large", "forbidden"))
    assert "its creation was refused (forbidden)" in (await ask(cluster, why_pod, pod))[1]
    assert "large: a new node has too little cpu" in (await ask(cluster, why_pod, giant))[1]
    assert (await ask(cluster, why_group, "large"))[0] == "not_created"

    cluster.wait(minutes(5))
    cluster.drop("pods", pod)
    carry_out(cluster)
    assert "is deleted if it stays so until" in (await ask(cluster, why_group, "large"))[1]
    assert "allows 14 more" in (await ask(cluster, why_group, "base"))[1]

    cluster.wait(minutes(10))
    carry_out(cluster)
    status, said = await ask(cluster, why_group, "large")
    assert status == "deleted" and "it had stood empty for 10m" in said


def test_a_group_that_is_created_again_knows_what_its_last_nodes_were_like():
    cluster = with_catalogue(machine_type("large", 16))
    cluster.put("groups", machine_type("large", 16))
    cluster.settle()
    learned = next_node(cluster.state.groups["large"], None)
    cluster.append(TemplateLearned("large", replace(learned, labels={"disk": "fast"})))
    assert deleted(cluster, minutes(10)) == ["large"]
    carry_out(cluster)

    cluster.pods(shape(node_selector=selector(disk="fast")))

    assert created(carry_out(cluster)) == ["large"]
    assert cluster.floors() == {"base": 0, "large": 1}

import pytest

from events.groups import GroupOptions, Template
from events.intents import Claim, ClaimKind, ClaimTaken
from events.settings import Policies
from services.common.errors import SetupError
from services.forecast.whatif import Variant, parse_settings, what_if
from tests.unit.builders import minutes, resources, shape
from tests.unit.history.logs import Diary

BOOT = minutes(3)


def two_jobs(**group):
    """Two jobs of 10 minutes, 5 minutes apart. One machine, at 6 an hour, serves both."""
    cluster = Diary(scale_down_delay_after_add=minutes(0))
    cluster.group("a", price=6, **group)
    cluster.wait(minutes(1))
    [pod] = cluster.pods(shape(cpu=3))
    cluster.settle()
    cluster.append_as_actuator(cluster.resize)
    machine = cluster.machine()
    cluster.wait(BOOT)
    cluster.bind(pod, cluster.join(machine))
    cluster.wait(minutes(10))
    cluster.drop("pods", pod)
    cluster.wait(minutes(5))
    [pod] = cluster.pods(shape(cpu=3), on=machine)
    cluster.wait(minutes(10))
    cluster.drop("pods", pod)
    cluster.wait(minutes(10))
    cluster.carry_out_removals()
    cluster.wait(minutes(5))
    return cluster


async def compare(cluster, *assignments, policies=None):
    variant = Variant(parse_settings(assignments), policies)
    return await what_if(cluster.log(), 0, cluster.state.position, variant)


def near(value):
    return pytest.approx(value, rel=0.01)


async def test_a_shorter_wait_saves_machine_time_and_makes_the_second_job_wait_for_a_boot():
    result = await compare(two_jobs(), "scale-down-unneeded-time=2m")

    for same in (result.recorded, result.unchanged):
        assert same.node_hours * 60 == near(3 + 10 + 5 + 10 + 10)
        assert same.cost == near(3.8)
        assert same.pod_waiting_seconds == near(180)
    assert result.changed.node_hours * 60 == near((3 + 10 + 2) + (10 + 2))
    assert result.changed.pod_waiting_seconds == near(360)
    assert abs(result.error["cost"]) < 0.01
    assert "median of 1: 3m" in " ".join(result.assumptions)


async def test_it_says_when_a_group_has_its_own_value_for_the_setting():
    cluster = two_jobs(options=GroupOptions(scale_down_unneeded_time=minutes(10)))

    result = await compare(cluster, "scale-down-unneeded-time=2m")

    assert result.changed == result.unchanged
    assert result.assumptions[0] == "These groups keep their own scale-down-unneeded-time: a."


def thinly_spread():
    cluster = Diary(scale_down_unneeded_time=minutes(2))
    for node in cluster.group("a", 2):
        cluster.pods(shape(cpu=1), on=node)
    cluster.wait(minutes(2))
    return cluster


async def test_a_pod_that_was_really_evicted_is_still_one_pod_when_nothing_evicts_it():
    cluster = thinly_spread()
    cluster.carry_out_removals()
    cluster.pods(shape(cpu=1), on=next(iter(cluster.state.nodes)))
    cluster.wait(minutes(2))

    result = await compare(cluster, "scale-down-enabled=false")

    assert [result.recorded.evictions, result.unchanged.evictions] == [1, 1]
    assert (result.changed.evictions, result.changed.pod_waiting_seconds) == (0, 0)
    assert result.changed.node_hours * 60 == near(8)


async def test_a_tools_claim_is_honoured_in_the_simulation_too():
    cluster = Diary()
    cluster.group("a")
    cluster.wait(minutes(1))
    claim = Claim("c", ClaimKind.TOOL, 2, "tool", "a test", cluster.now + minutes(60))
    cluster.append(ClaimTaken("a", claim), author="tool")
    cluster.wait(minutes(6))

    assert (await compare(cluster)).unchanged.node_hours * 60 == near(12)


async def test_another_settings_file_can_start_a_roll_that_never_was():
    cluster = Diary()
    [node] = cluster.group("a", 1)
    cluster.pods(shape(cpu=3), on=node)
    cluster.wait(minutes(1))
    cluster.change("groups", "a", template=Template(resources(4, 16, pods=110), revision="new"))
    cluster.wait(minutes(10))

    result = await compare(cluster, policies=Policies({"roll": "true"}))

    assert (result.unchanged.evictions, result.changed.evictions) == (0, 1)
    assert result.changed.node_hours > result.unchanged.node_hours


@pytest.mark.parametrize(
    ("assignment", "complaint"),
    [
        ("scale-down-uneeded-time=2m", "the nearest is scale-down-unneeded-time"),
        ("scale-down-unneeded-time", "it has no value"),
        ("scale-down-unneeded-time=soon", "is not a duration"),
        ("max-drain-parallelism=0", ">= 1"),
        ("expander=best", "should be one or more of"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(assignment, complaint):
    with pytest.raises(SetupError, match=complaint):
        parse_settings([assignment])

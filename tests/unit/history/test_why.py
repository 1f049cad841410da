import pytest

from events import outcomes
from events.cluster import PodPhase
from events.groups import LaunchFailure, MachinePhase
from events.intents import Claim, ClaimKind, ClaimTaken, Hold, HoldPlaced
from events.reasons import (
    Closed,
    Closure,
    Filter,
    Mismatch,
    Need,
    Needed,
    PodBlocks,
    PodRule,
    Unneeded,
)
from events.shapes import Taint
from services.common.errors import SetupError
from services.explanations.nodes import explain_unremovable
from services.explanations.pods import fix_for
from services.history.why import inquire, why_group, why_node, why_pod
from tests.unit.builders import NOON, minutes, seconds, shape
from tests.unit.history.logs import Diary


async def ask(cluster, why, name, at=None, **log):
    cluster.settle()
    answer = await why(await inquire(cluster.log(**log), at), name)
    return answer, " ".join(answer.sentences)


async def test_an_unplaceable_pod_hears_what_ruled_out_each_group_and_the_nearest_fix():
    cluster = Diary()
    cluster.group("tainted", cpu=16, taints=(Taint("gpu"),))
    cluster.group("small", cpu=2)
    cluster.group("full", cpu=16, max_size=0)
    cluster.group("failing", cpu=16)
    cluster.change("groups", "failing", failure=LaunchFailure("1", "no capacity"))
    [pod] = cluster.pods(shape(cpu=8))

    answer, said = await ask(cluster, why_pod, pod)

    assert answer.status == "unplaceable"
    assert "tainted: the pod does not tolerate the taint gpu" in said
    assert (
        "small: a new node has too little cpu (the pod asks for 8 cores, and it has 2 cores)"
        in said
    )
    assert "full: at its maximum size of 0" in said
    assert "(in 5m): the provider could not make a machine (no capacity)" in said
    assert answer.next_step == "Raise the maximum size of full to at least 1."


async def test_a_pod_that_was_bought_for_hears_which_machine_is_on_its_way():
    cluster = Diary()
    cluster.group("a")
    cluster.group("small", cpu=1)
    [pod] = cluster.pods(shape(cpu=3))
    cluster.settle()
    machine = cluster.machine("a")

    answer, said = await ask(cluster, why_pod, pod.partition("/")[2])

    assert answer.status == "machine_coming"
    assert f"On the way: {machine} (not yet joined)" in said
    assert "small: a new node has too little cpu" in said


async def test_a_node_that_starts_is_on_its_way_whatever_the_api_servers_clock_says():
    cluster = Diary()
    cluster.group("a")
    [pod] = cluster.pods(shape(cpu=3))
    cluster.settle()
    machine = cluster.machine("a")
    cluster.join(machine, ready=False, created=cluster.now - minutes(60))

    _, said = await ask(cluster, why_pod, pod)

    assert f"On the way: {machine}" in said


@pytest.mark.parametrize(
    ("pod_shape", "words"),
    [
        (shape(priority=-20), "Its priority, -20, is below -10"),
        (shape(scale_up_delay=minutes(2)), "Its scale-up delay runs until"),
        (shape(controller="DaemonSet"), "belongs to one particular node"),
        (shape(cpu=1), "it fits on a node that is there"),
    ],
)
async def test_a_pod_for_which_no_group_is_asked_hears_why_not(pod_shape, words):
    cluster = Diary()
    cluster.group("a", 1)
    [pod] = cluster.pods(pod_shape)

    assert words in (await ask(cluster, why_pod, pod))[1]


@pytest.mark.parametrize("phase", PodPhase)
async def test_a_pod_in_any_phase_gets_an_answer(phase):
    cluster = Diary()
    [pod] = cluster.pods(on=cluster.group("a", 1)[0], phase=phase)

    assert pod in (await ask(cluster, why_pod, pod))[1]


async def test_a_pod_that_the_decider_has_not_seen_is_not_said_to_fit():
    cluster = Diary()
    cluster.group("a")
    [pod] = cluster.pods()

    assert (await why_pod(await inquire(cluster.log()), pod)).status == "undecided"


async def test_a_node_names_the_very_pod_and_budget_that_keep_it():
    cluster = Diary()
    first, second, _ = cluster.group("a", 3)
    [pet] = cluster.pods(shape(app="pet", safe_to_evict="false"), on=first)
    [web] = cluster.pods(on=second)
    cluster.budget(0, app="web")

    answer, said = await ask(cluster, why_node, first)
    assert f"pod {pet} is annotated as not safe to evict" in said
    assert answer.facts[0] == PodBlocks(pet, PodRule.NOT_SAFE_TO_EVICT)

    answer, said = await ask(cluster, why_node, second)
    assert f"default/budget has no eviction to spare for pod {web}" in said
    assert "kubectl -n default describe pdb budget" in answer.next_step


def bought_one_by_one():
    cluster = Diary(scale_down_unneeded_time=minutes(2), scale_down_delay_after_add=minutes(5))
    cluster.group("a")
    pods = []
    for app in ("first", "second"):
        pods += cluster.pods(shape(cpu=3, app=app))
        cluster.wait(seconds(1))
    cluster.resize()
    nodes = [cluster.join(cluster.machine()) for _ in pods]
    for pod, node in zip(pods, nodes, strict=True):
        cluster.bind(pod, node)
    return cluster, pods, nodes


async def test_each_node_says_which_of_two_purchases_it_answers_and_how_busy_it_is():
    cluster, _, nodes = bought_one_by_one()

    first, second = [(await ask(cluster, why_node, node))[1] for node in nodes]

    assert "from 0 to 1, because 1 pod needed room (default/first)" in first
    assert "from 1 to 2, because 1 pod needed room (default/second)" in second
    assert "They request 75%, and --scale-down-utilization-threshold is 50%" in first


async def test_an_unneeded_node_names_each_timer_and_goes_when_the_last_runs_out():
    cluster, pods, nodes = bought_one_by_one()
    cluster.drop("pods", pods[0])

    _, said = await ask(cluster, why_node, nodes[0])

    assert "scale-down-unneeded-time (2m)" in said
    assert "scale-down-delay-after-add (5m) since a grew" in said
    assert "(in 4m59s)" in said
    cluster.wait(seconds(298))
    assert cluster.removed() == []
    cluster.wait(seconds(1))
    assert (await ask(cluster, why_node, nodes[0]))[0].status == "removing"


def shrunk():
    cluster = Diary(scale_down_unneeded_time=minutes(1))
    nodes = cluster.group("a", 4)
    cluster.pods(shape(cpu=3), on=nodes[0])
    [evicted] = cluster.pods(shape(cpu=1), on=nodes[1])
    cluster.wait(minutes(1))
    cluster.carry_out_removals()
    cluster.wait(minutes(1))
    return cluster, nodes, evicted


@pytest.mark.parametrize("is_pruned", [False, True])
async def test_a_node_that_is_gone_and_its_pod_say_who_removed_it_and_why(is_pruned):
    cluster, nodes, evicted = shrunk()
    pruned_to = cluster.state.position - 1 if is_pruned else 0

    answer, said = await ask(cluster, why_node, nodes[1], pruned_to=pruned_to)
    assert answer.status == "gone"
    assert "Tidemark's decider asked for its removal" in said
    assert "it was unneeded, at 25% requested" in said
    assert "did not delete" not in said

    _, said = await ask(cluster, why_pod, evicted, pruned_to=pruned_to)
    assert f"It was on node {nodes[1]} when Tidemark began to drain that" in said


async def test_a_node_that_went_before_its_machine_is_still_found_by_its_own_name():
    cluster = Diary()
    cluster.group("a", count=1)
    machine = cluster.machine(provider_id="aws:///zone/i-1")
    cluster.drop("nodes", cluster.node("ip-1", provider_id="aws:///zone/i-1"))

    by_node, by_machine = [(await ask(cluster, why_node, name))[0] for name in ("ip-1", machine)]

    assert by_node.status == by_machine.status != "unknown"

    cluster.node("ip-2", provider_id="aws:///zone/i-1")
    assert "lost its node" not in (await ask(cluster, why_node, "ip-1"))[1]


async def test_a_machine_with_no_node_names_the_busy_node_that_keeps_it():
    cluster = Diary()
    cluster.group("a", count=1)
    machine = cluster.machine(provider_id="aws:///zone/i-1")
    assert "Tidemark gives it until" in (await ask(cluster, why_node, machine))[1]

    cluster.pods(on=cluster.node("on-premises"))

    assert "It stays while on-premises may be its own" in (await ask(cluster, why_node, machine))[1]


@pytest.mark.parametrize("node", ["", "deleted"])
async def test_a_failed_machine_that_had_a_node_says_that_it_waits(node):
    cluster = Diary()
    cluster.group("a", count=1)
    machine = cluster.machine(phase=MachinePhase.FAILED, node=node)
    if node:
        cluster.drop("nodes", cluster.node(node))

    assert ("it stays until" in (await ask(cluster, why_node, machine))[1]) is bool(node)


async def test_a_node_that_someone_else_took_names_the_other_writer():
    cluster = Diary()
    node, _ = cluster.group("a", 2)
    cluster.append(outcomes.ForeignWriteSeen("a", "w", 2, 1, "terraform", cluster.now))
    cluster.drop("nodes", node)
    cluster.drop("machines", node)

    _, said = await ask(cluster, why_node, node)

    assert "Tidemark did not delete it" in said
    assert "terraform, not Tidemark, lowered the count from 2 to 1" in said


async def test_a_node_that_the_provider_took_along_with_another_says_so():
    cluster = Diary()
    meant, bystander = cluster.group("a", 2)
    request = cluster.request_removal(meant, "floor", Unneeded(0))
    cluster.delete(request)
    cluster.append(outcomes.RemovalFinished("a", request.id, collateral=(bystander,)))
    for table in ("nodes", "machines"):
        cluster.drop(table, meant, bystander)

    assert "took it along" in (await ask(cluster, why_node, bystander))[1]


async def test_an_earlier_moment_is_answered_as_it_stood_even_once_it_is_pruned():
    cluster, nodes, _ = shrunk()
    then = NOON + seconds(10)

    assert (await ask(cluster, why_node, nodes[1], then))[0].status == "unneeded"

    _, said = await ask(cluster, why_node, nodes[1], then, pruned_to=cluster.state.position - 1)
    assert "from the scaling history alone" in said
    assert "was still there" in said
    assert "removal" not in said


async def test_a_group_tells_its_floor_claims_holds_and_last_writers():
    cluster, _, _ = shrunk()
    claim = Claim("c", ClaimKind.TOOL, 2, "ada", "a load test", cluster.now + minutes(30))
    cluster.append(ClaimTaken("a", claim), author="ada")
    cluster.append(HoldPlaced("a", Hold("rollout", "an upgrade")))

    answer, said = await ask(cluster, why_group, "a")

    assert "should have 3 machines: a floor of 1 for demand, and 2 claimed" in said
    assert "2 machines claimed by ada" in said
    assert "Hold rollout (an upgrade)" in said
    assert "Tidemark's decider took it from 4 to 1 by removing 3 machines (unneeded)" in said
    assert "rollout" in answer.next_step


async def test_a_log_that_has_stopped_says_so_and_its_timers_stand_still():
    cluster = Diary()
    [node] = cluster.group("a", 1)
    cluster.settle()
    cluster.now += minutes(60)

    answer = await why_node(await inquire(cluster.log()), node)

    assert "Nothing was logged after" in answer.sentences[0]
    assert answer.at == NOON


async def test_a_mistyped_or_ambiguous_name_gets_the_right_one():
    cluster = Diary()
    cluster.group("east/workers")
    cluster.group("west/workers")

    with pytest.raises(SetupError, match="could be east/workers or west/workers"):
        await ask(cluster, why_group, "workers")
    with pytest.raises(SetupError, match="Did you mean east/workers"):
        await ask(cluster, why_group, "east/wrkers")


def test_every_reason_has_words_of_its_own():
    keepers = [*(Needed(why) for why in Need), *(PodBlocks("p", rule) for rule in PodRule)]
    refusals = [*(Closed(why) for why in Closure), *(Mismatch(each) for each in Filter)]

    assert [each for each in keepers if "tidemark events" in explain_unremovable(each).cause] == []
    assert [each for each in refusals if not fix_for(each, "a")] == []

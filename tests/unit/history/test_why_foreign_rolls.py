"""What `why group` and `history` say while someone else rolls a group."""

import pytest

from events import outcomes
from events.groups import ForeignRoller, Veto, VetoKind
from events.intents import FloorRaised
from services.cluster.rollers import STARTED_AT
from services.history.why import inquire, why_group, why_node
from services.roller_coordinator import Roller
from store.history import steps
from tests.unit.builders import minutes
from tests.unit.history.logs import Diary


def outdated_group(marked=False, **fields):
    cluster = Diary()
    for node in cluster.group("a", 4, **fields):
        cluster.change("machines", node, outdated=True)
        cluster.change("nodes", node, annotations={STARTED_AT: "noon"} if marked else {})
    return cluster


def foreign_write(cluster, by):
    count, until = cluster.state.intents["a"].count, cluster.now + minutes(10)
    write = f"f{cluster.state.position}"
    cluster.append(outcomes.ForeignWriteSeen("a", write, count, count + by, "", until))
    cluster.change("groups", "a", count=count + by)


async def ask(cluster):
    cluster.append(*Roller().decide(cluster.state, cluster.now).events)
    answer = await why_group(await inquire(cluster.log()), "a")
    return " ".join(answer.sentences), answer.next_step


async def test_a_held_group_is_said_to_grow_only_while_it_is_not_contested():
    cluster = outdated_group(marked=True)
    assert "the group can grow, but not shrink" in (await ask(cluster))[0]

    for _ in range(3):
        cluster.append(FloorRaised("a", 4, 5, ()))
        cluster.resize()
        foreign_write(cluster, -1)
    said, _ = await ask(cluster)

    assert "keeps undoing" in said
    assert "can grow" not in said


async def test_a_claim_that_a_roll_keeps_past_its_grace_ends_with_that_roll():
    cluster = outdated_group(marked=True)
    foreign_write(cluster, 1)
    assert "roll ends, and at least until 2030-01-01 12:10" in (await ask(cluster))[0]

    cluster.idle(minutes(11))
    assert "until the other program's roll ends: raised" in (await ask(cluster))[0]


@pytest.mark.parametrize(
    "roller",
    [
        {"marked": True},
        {"foreign_roller": ForeignRoller("aws-asg-roller", 4), "vetoes": (Veto(VetoKind.ROLLOUT),)},
    ],
    ids=["the update handler", "aws-asg-roller"],
)
async def test_a_roller_at_the_maximum_needs_a_higher_one(roller):
    said, next_step = await ask(outdated_group(max_size=4, **roller))

    assert "can grow" not in said
    assert next_step == "Raise the maximum size of a."


@pytest.mark.parametrize("increases", [[1], [6], [1, 1, 1], [2, 4]])
async def test_a_roller_that_only_adds_is_named_from_its_first_step(increases):
    cluster = outdated_group(max_size=10)
    for increase in increases:
        foreign_write(cluster, increase)

    assert "ROLLER_ORIGINAL_DESIRED_ON_TAG=true" in (await ask(cluster))[1]


async def test_a_decrement_that_was_overwritten_is_in_the_history():
    cluster = outdated_group()
    cluster.append(outcomes.DecrementOverwritten("a", "a-1", 4, 3))
    told = "ended a-1 and lowered the count from 4 to 3"

    [step] = await cluster.log().database.read(lambda sql: steps.latest(sql, 1))

    assert (step.reason, step.why.startswith(told)) == ("foreign_overwritten", True)
    assert told in (await ask(cluster))[0]


async def test_a_node_of_a_contested_group_is_told_of_the_other_writer():
    cluster = Diary()
    [node, *_] = cluster.group("a", 4)
    for _ in range(3):
        cluster.append(FloorRaised("a", 4, 5, ()))
        cluster.resize()
        foreign_write(cluster, -1)
    cluster.settle()

    answer = await why_node(await inquire(cluster.log()), node)

    assert "keeps undoing Tidemark's writes" in " ".join(answer.sentences)
    assert answer.next_step == "Stop the other writer from setting the size of a."


async def test_an_unneeded_node_is_not_called_due_while_its_provider_settles():
    cluster = Diary()
    [node] = cluster.group("a", 1, vetoes=(Veto(VetoKind.SETTLING, "catching up"),))
    cluster.wait(minutes(30))

    answer = await why_node(await inquire(cluster.log()), node)

    assert "but it waits because its group is held (settling)" in " ".join(answer.sentences)

"""What `why`, and a redacted log, make of moves and repairs."""

from itertools import groupby

from events import kind_of
from events.groups import LaunchFailure
from events.intents import Hold, HoldLifted, HoldPlaced
from events.state import State
from services.cluster.readiness import WARNINGS
from services.decider import Decider
from services.history.export.redaction import NameCollector, Redaction
from services.history.why import inquire, why_group, why_node
from tests.unit.builders import minutes, shape
from tests.unit.decider.move_builders import AT_ONCE, taint
from tests.unit.history.logs import Diary


def oversized():
    cluster = Diary(scale_down_delay_after_add=minutes(0))
    tags = dict.fromkeys(("consolidate", "repair", "replace-interrupted"), "true") | AT_ONCE
    [node] = cluster.group("dear", 1, cpu=8, tags={"price": "0.3", **tags})
    cluster.group("bargain", cpu=6, tags={"price": "0.2"})
    cluster.pods(shape(1), 5, on=node)
    return cluster, node


async def said(cluster, why, name):
    cluster.settle()
    return " ".join((await why(await inquire(cluster.log(), None), name)).sentences)


async def test_why_follows_a_move_from_prospect_to_setback():
    cluster, node = oversized()
    plan = f"replace {node} by 1 of bargain, which saves 0.1 of 0.3 an hour and evicts 5 pods"

    assert f"Tidemark means to {plan}. If that holds" in await said(cluster, why_node, node)

    cluster.wait(minutes(5))
    assert "It now waits for its new nodes." in await said(cluster, why_node, node)
    assert "until its move ends" in await said(cluster, why_group, "bargain")

    cluster.change("groups", "bargain", failure=LaunchFailure("1", "no capacity"))
    words = await said(cluster, why_node, node)
    assert "was given up, because bargain could give no machine" in words
    assert "No move has been found" in words


async def test_why_says_when_a_node_that_a_move_failed_to_take_is_tried_again():
    cluster, node = oversized()
    cluster.wait(minutes(5))
    cluster.append(HoldPlaced("dear", Hold("rollout")))
    cluster.settle()
    cluster.append(HoldLifted("dear", "rollout"))

    assert "no move takes it until 2030-01-01 12:35:00" in await said(cluster, why_node, node)


async def test_why_says_when_a_repair_is_due():
    cluster, node = oversized()
    cluster.wait(minutes(20))
    cluster.change("nodes", node, ready=False)

    assert "Repair is due at 2030-01-01 12:30:00 UTC (in 10m)" in await said(
        cluster, why_node, node
    )


async def test_moves_and_notices_are_decided_again_from_a_redacted_log():
    cluster, node = oversized()
    for cpu in (0.1, 0.2, 0.3):
        cluster.pods(shape(cpu), on=node)
    cluster.wait(minutes(5))
    taint(cluster, node, WARNINGS[0])
    cluster.wait(minutes(2))

    hide, state, kinds = Redaction(NameCollector.of(State(), cluster.entries)), State(), set()
    for basis, group in groupby(map(hide.entry, cluster.entries), lambda entry: entry.basis):
        logged = list(group)
        if basis:
            assert Decider().decide(state, basis.at).events == tuple(e.event for e in logged)
        for entry in logged:
            kinds.add(kind_of(entry.event))
            state.apply(entry)

    assert kinds >= {"moves_sought", "move_started", "move_ended", "interruption_noticed"}


async def test_why_names_the_rule_that_a_repair_waits_for():
    cluster, node = oversized()
    cluster.change("nodes", node, ready=False)
    assert "Repair has to wait" not in await said(cluster, why_node, node)

    [pod] = cluster.pods(shape(0.1, safe_to_evict="false"), on=node)

    words = await said(cluster, why_node, node)
    assert f"Repair has to wait, because pod {pod} is annotated as not safe to evict" in words

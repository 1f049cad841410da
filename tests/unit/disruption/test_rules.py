"""The table of rules, the manual's copy of it, and its words."""

import re
from pathlib import Path

import pytest

from events.reasons import Need, Needed, NoRoom, PodBlocks, PodRule, Protected
from services.cluster.rollers import STARTED_AT
from services.disruption import objections
from services.disruption.rules import EVERY, MACHINE_RULES, RULES, Method, Rule
from services.explanations.nodes import explain_unremovable
from tests.unit.builders import Cluster, minutes
from tests.unit.roller.paper import Rolled

DOCS = Path(__file__).parents[3] / "docs"
HEADER = "| rule | applies when | scale-down | consolidation | repair | roll | order |"


def effect(rule, method):
    return "yes" if method in rule.blocks else "waits" if method in rule.delays else "no"


def test_the_manual_has_every_rule_in_order_with_the_methods_that_it_stops():
    [page] = [text for path in DOCS.rglob("*.md") if HEADER in (text := path.read_text())]
    table = page.partition(HEADER)[2].partition("\n\n")[0]

    rows = re.findall(r"^\| `(\w+)` \|.*\|" + r" (\w+) \|" * len(Method) + "$", table, re.M)

    wanted = [(rule.name, *(effect(rule, method) for method in Method)) for rule in RULES]
    assert rows == wanted, "bring docs/troubleshooting/node-stays.md up to date"


@pytest.mark.parametrize(
    "reason", [*map(Needed, Need), *(PodBlocks("p", each) for each in PodRule)]
)
def test_every_reason_has_its_words(reason):
    assert "tidemark events" not in explain_unremovable(reason).cause


def test_one_new_rule_keeps_a_node_from_the_decider_the_roller_and_the_actuator(monkeypatch):
    def is_first(it):
        return Needed(Need.CORDONED) if it.machine.name == "a-1" else None

    rule = Rule("first", is_first, blocks=EVERY)
    monkeypatch.setattr(objections, "MACHINE_RULES", (*MACHINE_RULES, rule))

    idle = Cluster()
    kept, other = idle.group(nodes=2)
    idle.wait(minutes(11))
    assert idle.removed() == [other]
    assert idle.drain_objection(kept) == Needed(Need.CORDONED)

    rolled = Rolled(nodes=2)
    rolled.set_template("v2")
    assert rolled.run(minutes(15)).gone == [other]
    assert rolled.intent.roll.hindrance.reason == Needed(Need.CORDONED)


def test_no_drain_counts_on_a_node_that_is_about_to_be_interrupted():
    cluster = Cluster()
    node, other = cluster.group(nodes=2, tags={"replace-interrupted": "true"})
    [pod] = cluster.pods(on=node)
    assert cluster.drain_objection(node, method=Method.ROLL) is None

    cluster.change("machines", other, notice="spot interruption")

    assert cluster.drain_objection(node, method=Method.ROLL) == NoRoom(pod)


def test_a_protected_machine_is_no_candidate_whatever_else_keeps_it():
    cluster = Cluster()
    [node] = cluster.group(nodes=1, min_size=1)
    cluster.change("machines", node, protection="scale-in protection")
    cluster.settle()

    assert cluster.state.verdicts.kept[node] == Protected("scale-in protection")


def test_a_pause_keeps_a_node_before_the_roller_has_placed_its_hold():
    cluster = Cluster()
    [node] = cluster.group(nodes=1, tags={"paused": "true"})
    cluster.settle()

    assert cluster.state.verdicts.kept[node] == Needed(Need.HELD, "paused")


def test_a_foreign_roll_keeps_a_node_before_the_roller_has_placed_its_hold():
    cluster = Cluster()
    marked, _ = cluster.group(nodes=2)
    cluster.change("machines", marked, outdated=True)
    cluster.change("nodes", marked, annotations={STARTED_AT: "now"})

    cluster.wait(minutes(11))

    assert cluster.removed() == []


def test_a_roll_passes_a_protected_machine_with_no_node_although_another_rule_objects_first():
    rolled = Rolled(nodes=4)
    rolled.change("machines", "a-1", protection="scale-in protection")
    rolled.pods(on="a-1")
    rolled.drop("nodes", "a-1")
    rolled.run(minutes(20))

    rolled.set_template("v2")

    assert rolled.run(minutes(30)).gone == ["a-2", "a-3", "a-4"]

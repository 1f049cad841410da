"""Whose room counts, and whose pods take room, while other nodes come and go."""

import pytest

from events import state
from events.groups import MachinePhase
from services.decider import Decider
from tests.unit.builders import Cluster, minutes, shape
from tests.unit.roller.paper import Rolled


def test_a_deleted_node_that_lingers_takes_none_of_a_rolls_room():
    rolled = Rolled(nodes=3, max_size=4)
    rolled.change("nodes", "a-1", deleting=True)

    rolled.set_template("v2")

    assert sorted(rolled.run(minutes(30)).gone) == ["a-1", "a-2", "a-3"]
    assert rolled.intent.floor == 3


class LabelledLate(Rolled):
    """Its new nodes are Ready one step before they have their group's label."""

    def join(self, machine, **fields):
        is_new = self.state.intents["a"].roll is not None
        return super().join(machine, **fields | {"labels": {}} if is_new else fields)

    def _boot(self):
        for node in list(self.state.nodes.values()):
            if "group" not in node.labels:
                self.change("nodes", node.name, labels={**node.labels, "group": "a"})
        super()._boot()

    def _remove(self):
        """The scheduler binds the evicted pods without waiting for that label."""
        super()._remove()
        for pod in list(self.state.pods_on[""]):
            if empty := [node for node in self.state.nodes if not self.state.pods_on[node]]:
                self.bind(pod, empty[-1])


def test_a_roll_at_the_maximum_keeps_its_surge_while_that_is_still_starting():
    rolled = LabelledLate(nodes=3, max_size=4)

    rolled.set_template("v2")

    assert rolled.run(minutes(30)).gone == ["a-1", "a-2", "a-3"]
    assert rolled.intent.floor == 3


def test_an_interrupted_node_is_still_headroom_while_nothing_may_be_removed():
    cluster = Cluster()
    full, other = cluster.group(nodes=2, tags={"replace-interrupted": "true", "headroom": "25%"})
    cluster.pods(shape(3.5), on=full)
    cluster.pods(shape(1), on=other)
    before = cluster.floors()
    cluster.state.orders.grow_only, cluster.decider = True, Decider()

    cluster.change("nodes", other, notice="spot interruption")
    cluster.wait(minutes(2))

    assert cluster.floors() == before


@pytest.mark.parametrize(("machines_id", "nodes_id"), [("aws:///z/i-1", ""), ("", "aws:///z/i-1")])
def test_a_machine_waits_for_a_node_that_may_be_its_own_however_many_others_go(
    machines_id, nodes_id, monkeypatch
):
    monkeypatch.setattr(state, "MOST_DELETIONS", 3)
    cluster = Cluster()
    cluster.pods(shape(3), on=cluster.group(nodes=1)[0])
    cluster.pods(shape(3))
    cluster.wait(minutes(1))
    cluster.resize()
    machine = cluster.machine(phase=MachinePhase.RUNNING, provider_id=machines_id)
    cluster.node("stray", provider_id=nodes_id)
    cluster.pods(shape(3), on="stray")
    cluster.wait(minutes(20))

    cluster.drop("nodes", "stray")
    for index in range(10):
        cluster.node(f"n{index}", provider_id=f"aws:///z/x-{index}", matched=True)
        cluster.drop("nodes", f"n{index}")

    cluster.wait(minutes(1))
    assert cluster.removed() == []
    cluster.wait(minutes(15))
    assert cluster.removed() == [machine]

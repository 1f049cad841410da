import zlib

import msgspec

from events.moves import MoveEnded, MovePlan, MoveStarted
from services.cluster.ownership import may_have_a_node
from services.common.clock import Clock
from store import checkpoints
from tests.unit.builders import Cluster, minutes


def test_a_wait_for_a_deleted_node_that_0_1_0_saved_still_runs():
    cluster = Cluster()
    cluster.group(count=1)
    name = cluster.machine()
    saved = msgspec.to_builtins(cluster.state) | {"stray_lost_at": {name: cluster.now}}

    state = checkpoints.unpack(1, zlib.compress(msgspec.json.encode(saved)))

    after = (Clock(cluster.now + minutes(wait)) for wait in (14, 15))
    assert [may_have_a_node(state, state.machines[name], clock) for clock in after] == [True, False]


def test_a_machine_whose_node_0_1_0_saw_deleted_still_goes():
    cluster = Cluster()
    [name] = cluster.group(nodes=1)
    cluster.drop("nodes", name)
    saved = msgspec.to_builtins(cluster.state) | {"stray_lost_at": {}, "lost_nodes": {}}

    cluster.state = checkpoints.unpack(1, zlib.compress(msgspec.json.encode(saved)))
    cluster.wait(minutes(16))

    assert cluster.removed() == [name]


def test_the_move_that_0_1_0_had_under_way_goes_on():
    cluster = Cluster()
    cluster.append(MoveStarted("m", MovePlan({"gone": "a"}, {}, 1, 1, 0)))
    saved = msgspec.to_builtins(cluster.state)
    moves = saved["verdicts"]["moves"]
    moves["current"] = moves.pop("running")["m"]

    cluster.state = checkpoints.unpack(1, zlib.compress(msgspec.json.encode(saved)))

    assert MoveEnded("m") in cluster.settle()

import zlib

import pytest

from events.entries import UnreadableEvent
from store import checkpoints
from store.turns import at_once
from tests.unit.builders import Cluster, reloaded, shape


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr(checkpoints, "BYTES_A_STEP", 200)
    cluster = Cluster()
    for number, node in enumerate(cluster.group(nodes=5)):
        cluster.pods(shape(app=f'"app" {number}'), count=3, on=node)
    return cluster


def test_a_checkpoint_holds_the_state_of_its_first_step_whatever_changes_meanwhile(cluster):
    expected, steps = reloaded(cluster.state), checkpoints.packing(cluster.state)
    for pod in list(cluster.state.pods)[:8]:
        next(steps)
        cluster.drop("pods", pod)
        cluster.pods(shape(app=pod), on=cluster.join(cluster.machine()))

    loaded = checkpoints.unpack(1, at_once(steps))

    assert loaded == expected
    assert list(loaded.pods) == list(expected.pods)
    assert all(loaded.pods_on[node] == expected.pods_on[node] for node in expected.nodes)


def test_a_large_checkpoint_is_loaded_in_steps(cluster):
    assert len(list(checkpoints.unpacking(1, checkpoints.pack(cluster.state)))) > 10


@pytest.mark.parametrize(
    "damage",
    [
        lambda packed: packed[:-2],
        lambda _: b"not zlib",
        lambda _: zlib.compress(b"[]"),
        lambda _: zlib.compress(b'{"pods": {"a": 1}}'),
    ],
)
def test_a_damaged_checkpoint_is_named(cluster, damage):
    with pytest.raises(UnreadableEvent, match="checkpoint at position 7"):
        checkpoints.unpack(7, damage(checkpoints.pack(cluster.state)))

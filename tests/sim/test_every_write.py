"""Seeds strike at writes by chance. This strikes at each write of one removal and one scale-up."""

from functools import cache, partial

import pytest

from tests.sim import scenes

ROUTINE = ("lease", "append view_confirmed")


def at_each_write(scene, when, effect):
    def spring(call):
        scene.at(when, "", spring)
        if not any(kind in call.write for kind in ROUTINE):
            effect(call)

    scene.at(when, "", spring)


def shrink_then_grow(scene):
    scene.later(150, scene.sim.demand.scale, "big", 3)


@cache
def writes():
    seen = []

    def record(scene):
        shrink_then_grow(scene)
        at_each_write(scene, "after", lambda call: seen.append(call.write))

    scenes.play(record)
    return seen


def strike(when, index, mishap, scene):
    calls = []

    def count(call):
        calls.append(call)
        if len(calls) == index + 1:
            mishap(scene, call)

    shrink_then_grow(scene)
    at_each_write(scene, when, count)


def crash(scene, call):
    scene.sim.fleet.kill(call.process, down_s=2)


def lose_answer(_scene, call):
    call.answer_lost = True


@pytest.mark.parametrize(
    ("when", "mishap"), [("before", crash), ("after", crash), ("after", lose_answer)]
)
def test_no_write_is_a_bad_moment(when, mishap):
    assert {"POST eviction", "DELETE machines", "append resize_sent"} <= set(writes())

    # The watcher's batches are many and alike, and the seeds strike at those.
    for index, write in enumerate(writes()):
        if "_changed" not in write:
            scenes.play(partial(strike, when, index, mishap))

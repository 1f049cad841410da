"""No order that holds Tidemark back is lost, whoever was running when it was given."""

import asyncio
from functools import partial

import pytest

from events.orders import CLUSTER
from events.rolls import RollPhase
from services.actuator.outage import memory_store
from services.common.roles import Role
from services.roller_coordinator.requests import ROLL_REQUESTS
from tests.sim import people
from tests.sim.checks.violation import Rule, Violation
from tests.sim.fleet import EMBEDDED, SPLIT
from tests.sim.test_availability import story


async def without_a_kubeconfig(*_):
    pass


def order_unled_and_restore(told, order, stopped, emptied=False):
    database = told.sim.database
    backup = database.empty if emptied else database.back_up()
    for process in stopped:
        told.fleet.kill(process, down_s=10)
    order()
    told.wait(3)
    database.restore(backup)
    told.wait(50)


@pytest.mark.parametrize("emptied", [False, True])
def test_a_pause_that_is_given_while_everything_is_stopped_outlasts_a_restore(emptied):
    with story(EMBEDDED) as told:
        pause = partial(told.operator.command, CLUSTER, paused=True)
        order_unled_and_restore(told, pause, told.fleet.running(), emptied)

        assert (list(told.sim.auditor.state.orders.pauses), told.count()) == ([CLUSTER], 3)


def test_any_service_that_saw_an_order_puts_it_back(monkeypatch):
    monkeypatch.setattr(people, "copy_orders", without_a_kubeconfig)
    with story(SPLIT) as told:

        def order():
            told.operator.command(told.group, paused=True, hands_off=True)
            told.operator.scale(told.group, at_least=3, seconds=900)

        order_unled_and_restore(told, order, [told.leader(Role.ACTUATOR)])

        orders = told.sim.auditor.state.orders
        assert (orders.pauses[told.group].hands_off, list(orders.minimums)) == (True, [told.group])


def test_the_simulator_notices_a_pause_that_nothing_remembers(monkeypatch):
    monkeypatch.setattr(people, "copy_orders", without_a_kubeconfig)
    with pytest.raises(Violation) as caught, story(EMBEDDED) as told:
        pause = partial(told.operator.command, CLUSTER, paused=True)
        order_unled_and_restore(told, pause, told.fleet.running())
    assert caught.value.rule is Rule.VETO


def test_a_pause_that_is_restored_away_before_the_leader_reads_it_stops_the_next_removal(
    monkeypatch,
):
    monkeypatch.setattr(memory_store.MemoryStore, "keep", lambda *_: asyncio.Event().wait())
    with story(EMBEDDED) as told:
        [process] = told.fleet.running()
        process.freeze(2)
        backup = told.sim.database.back_up()
        told.operator.command(CLUSTER, paused=True)
        told.wait(1)
        told.sim.database.restore(backup)
        told.wait(50)

        assert (list(told.sim.auditor.state.orders.pauses), told.count()) == ([CLUSTER], 3)


@pytest.mark.parametrize(("verb", "phase"), [("pause", RollPhase.PAUSED), ("abort", None)])
def test_a_roll_that_is_stopped_while_everything_is_down_stays_so_after_a_restore(verb, phase):
    with story(EMBEDDED) as told:
        operator = people.Operator(told.sim, told.sim.rng)
        operator.ask(told.group, ROLL_REQUESTS["start"])
        told.wait(1)
        stop = partial(operator.ask, told.group, ROLL_REQUESTS[verb])
        order_unled_and_restore(told, stop, told.fleet.running())

        state = told.sim.auditor.state
        roll = state.intents[told.group].roll
        assert (roll and roll.phase, list(state.stopped_rolls())) == (phase, [told.group])


def test_a_pause_that_was_lifted_stays_lifted():
    with story(EMBEDDED) as told:
        told.operator.command(CLUSTER, paused=True)
        told.wait(2)
        resume = partial(told.operator.command, CLUSTER, paused=False)
        order_unled_and_restore(told, resume, told.fleet.running())

        assert told.sim.auditor.state.orders.pauses == {}


def test_a_plain_pause_leaves_a_hands_off_one_standing():
    with story(EMBEDDED) as told:
        for hands_off in (True, False):
            told.operator.command(CLUSTER, paused=True, hands_off=hands_off)
            told.wait(2)
        told.wait(35)
        told.sim.demand.scale("big", 4)
        told.wait(10)

        assert told.count() == 3

from datetime import UTC, datetime, timedelta

import pytest

from events.groups import Group
from events.intents import LogRewound
from events.orders import CLUSTER, EndedOrders, Orders, Pause, PauseLifted, PauseOrdered, read_pause
from events.rolls import AbortedRoll
from events.state import State
from services.actuator.outage.memory import OutageMemory, add_orders, order_file, read_orders
from services.roller_coordinator.orders import resume_growth
from services.runtime.rewinds import orders_in

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
EARLIER, LATER = (Pause("ann", since=NOON + timedelta(hours=hours)) for hours in (-1, 1))


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        (None, None),
        ("false", None),
        ("False: all clear", None),
        ("true", (False, "")),
        (" TRUE : see: ticket 7", (False, "see: ticket 7")),
        ("hands-off:audit", (True, "audit")),
        ("", (False, "")),
        ("handsoff", (False, "handsoff")),
        ("x" * 1000, (False, "x" * 253)),
    ],
)
def test_an_annotation_pauses_unless_it_says_false(text, meaning):
    pause = read_pause(text)

    assert (pause and (pause.hands_off, pause.why)) == meaning


def test_the_strongest_pause_that_covers_a_group_counts():
    orders = Orders(pauses={CLUSTER: EARLIER})

    assert orders.is_hands_off(Group("a", 0, 1, 0, tags={"paused": "hands-off"}))
    assert orders.pause_on(Group("b", 0, 1, 0, tags={"paused": "false"})) == EARLIER


HANDS_OFF = Pause("bo", hands_off=True, since=NOON)
LIFT = PauseLifted("a")


def order(pause):
    return PauseOrdered("a", pause, keeps_stronger=True)


def after(*events):
    state = State()
    for event in events:
        state.orders.apply(event, NOON)
    return state


def test_a_plain_pause_keeps_a_hands_off_one_and_only_an_order_to_that_end_weakens_it():
    state = after(order(HANDS_OFF), order(LATER))
    assert (state.orders.pauses["a"].hands_off, state.orders.pauses["a"].who) == (True, "bo")

    state.orders.apply(resume_growth(state, "a", NOON, who="cy", why=""), NOON)
    assert state.orders.pauses == {"a": Pause("cy", since=NOON)}


@pytest.mark.parametrize(
    ("witnessed", "logged", "standing"),
    [
        ([order(EARLIER)], [], EARLIER),
        ([order(LATER)], [], LATER),
        ([], [order(EARLIER)], EARLIER),
        ([order(EARLIER), LIFT], [order(EARLIER)], None),
        ([order(EARLIER)], [order(EARLIER), LIFT], None),
        ([order(LATER), LIFT], [order(LATER), LIFT, order(EARLIER)], EARLIER),
        ([order(EARLIER)], [order(LATER)], LATER),
        ([order(HANDS_OFF)], [order(LATER)], HANDS_OFF),
        ([order(HANDS_OFF), LIFT, order(LATER)], [order(HANDS_OFF)], LATER),
    ],
)
def test_after_a_rewind_a_pause_stands_unless_one_side_saw_it_lifted(witnessed, logged, standing):
    memory = OutageMemory().updated(after(*witnessed))

    repaired = after(*logged, *memory.repairs(after(*logged)))

    assert repaired.orders.pauses.get("a") == standing
    assert list(memory.repairs(repaired, is_rewound=False)) == []


def test_a_repair_that_lands_late_does_not_lift_a_newer_pause():
    memory = OutageMemory().updated(after(order(EARLIER), LIFT))
    repairs = memory.repairs(after(order(EARLIER)))

    assert after(order(EARLIER), order(LATER), *repairs).orders.pauses == {"a": LATER}


def test_the_copy_beside_a_sqlite_file_gathers_orders_and_may_be_spoilt(tmp_path):
    path = order_file(f"sqlite:///{tmp_path}/tidemark.db", "a/b")
    add_orders(path, orders_in(after(order(HANDS_OFF))))
    add_orders(path, orders_in(after(PauseOrdered("b", LATER))))
    assert read_orders(path).pauses == {"a": HANDS_OFF, "b": LATER}

    path.write_text("{")
    assert read_orders(path).pauses == {}


@pytest.mark.parametrize(("told", "is_told_again"), [("", True), ("b", True), ("ab", False)])
def test_a_stopped_roll_that_a_rewinds_notice_left_out_is_put_back(told, is_told_again):
    stopped = AbortedRoll("v2", NOON)
    memory = OutageMemory(9, "token", NOON, stopped_rolls={"a": stopped})
    state = State(rewound_at=LATER.since, rolls_stopped_before_rewind=dict.fromkeys(told, stopped))

    notice = LogRewound(9, dict.fromkeys(told + "a", stopped))
    assert list(memory.repairs(state)) == [notice] * is_told_again


@pytest.mark.parametrize("is_memory_newer", [True, False])
def test_of_two_stopped_rolls_of_a_group_the_later_outlives_a_rewind(is_memory_newer):
    stops = [{"a": AbortedRoll("v1", NOON)}, {"a": AbortedRoll("v2", LATER.since)}]
    told, remembered = stops if is_memory_newer else stops[::-1]
    state = State(rewound_at=LATER.since, rolls_stopped_before_rewind=told)

    repairs = OutageMemory(9, "token", NOON, stopped_rolls=remembered).repairs(state)

    assert list(repairs) == [LogRewound(9, remembered)] * is_memory_newer


@pytest.mark.parametrize("was_lifted", [True, False])
def test_a_stop_that_only_the_backup_holds_stands_unless_it_was_seen_lifted(was_lifted):
    stops = {"a": AbortedRoll("v2", NOON)}
    ended = EndedOrders(stopped_rolls={"a": (NOON,) * was_lifted})
    memory = OutageMemory(9, "token", LATER.since, rewound_at=NOON, ended=ended)

    repairs = memory.repairs(State(rolls_stopped_before_rewind=stops))

    assert list(repairs) == [LogRewound(9, {} if was_lifted else stops)]


def test_an_old_notice_from_a_fast_clock_does_not_stand_for_a_new_rewind():
    state = State(position=9, at=NOON, rewound_at=LATER.since)

    assert list(OutageMemory().updated(state).repairs(state)) == [LogRewound(9)]


@pytest.mark.parametrize(("rewound_at", "pauses"), [(None, {}), (LATER.since, {"a": EARLIER})])
def test_an_outage_goes_by_a_newer_log_unless_that_was_restored(rewound_at, pauses):
    memory = OutageMemory(9, "token", NOON, pauses={"a": EARLIER})

    lifted = after(order(EARLIER), LIFT).orders

    known = memory.for_outage(State(position=20, rewound_at=rewound_at, orders=lifted))

    assert (known.pauses, known.position) == (pauses, 9)


@pytest.mark.parametrize("scope", [CLUSTER, "a"])
@pytest.mark.parametrize(
    ("annotation", "is_outage", "grows"),
    [
        ("grow-only", True, True),
        ("grow-only", False, False),
        ("true", True, False),
        ("false", True, False),
    ],
)
def test_only_grow_only_in_an_outage_lets_a_group_that_was_ordered_hands_off_grow(
    scope, annotation, is_outage, grows
):
    ordered, group = {scope: Pause("ann", hands_off=True)}, Group("a", 0, 1, 0)
    orders = Orders(pauses=ordered, annotated=read_pause(annotation), grow_only=is_outage)

    assert orders.is_hands_off(group) is not grows
    assert orders.pause_on(group)
    assert orders.is_hands_off(Group("a", 0, 1, 0, tags={"paused": "hands-off"}))

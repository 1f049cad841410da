from datetime import UTC, datetime, timedelta

import pytest

from events.groups import Group
from events.intents import LogRewound
from events.orders import CLUSTER, Orders, Pause, PauseLifted, PauseOrdered, read_pause
from events.rolls import AbortedRoll
from events.state import State
from services.actuator.outage.memory import Memory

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


@pytest.mark.parametrize(
    ("remembered", "logged", "repairs"),
    [
        ({"a": EARLIER}, {}, [PauseOrdered("a", EARLIER)]),
        ({"a": EARLIER}, {"a": EARLIER}, []),
        ({}, {"a": EARLIER}, [PauseLifted("a")]),
        ({}, {"a": LATER}, []),
        ({"a": EARLIER}, {"a": LATER}, []),
    ],
)
def test_a_rewound_log_gets_its_pauses_back_and_keeps_newer_ones(remembered, logged, repairs):
    memory = Memory(9, "token", NOON, pauses=remembered)

    assert list(memory.repairs(State(orders=Orders(pauses=logged)))) == [LogRewound(9), *repairs]


@pytest.mark.parametrize(("told", "is_told_again"), [("", True), ("b", True), ("ab", False)])
def test_a_stopped_roll_that_a_rewinds_notice_left_out_is_put_back(told, is_told_again):
    stopped = AbortedRoll("v2", NOON)
    memory = Memory(9, "token", NOON, stopped_rolls={"a": stopped})
    state = State(rewound_at=LATER.since, rolls_stopped_before_rewind=dict.fromkeys(told, stopped))

    notice = LogRewound(9, dict.fromkeys(told + "a", stopped))
    assert list(memory.repairs(state)) == [notice] * is_told_again


@pytest.mark.parametrize("is_memory_newer", [True, False])
def test_of_two_stopped_rolls_of_a_group_the_later_outlives_a_rewind(is_memory_newer):
    stops = [{"a": AbortedRoll("v1", NOON)}, {"a": AbortedRoll("v2", LATER.since)}]
    told, remembered = stops if is_memory_newer else stops[::-1]
    state = State(rewound_at=LATER.since, rolls_stopped_before_rewind=told)

    repairs = Memory(9, "token", NOON, stopped_rolls=remembered).repairs(state)

    assert list(repairs) == [LogRewound(9, remembered)] * is_memory_newer


def test_a_stop_that_only_the_backup_holds_was_lifted_since():
    memory = Memory(9, "token", LATER.since, rewound_at=NOON)
    backup = State(rolls_stopped_before_rewind={"a": AbortedRoll("v2", NOON)})

    assert list(memory.repairs(backup)) == [LogRewound(9)]


def test_an_old_notice_from_a_fast_clock_does_not_stand_for_a_new_rewind():
    state = State(position=9, at=NOON, rewound_at=LATER.since)

    assert list(Memory().updated(state).repairs(state)) == [LogRewound(9)]


@pytest.mark.parametrize(("rewound_at", "pauses"), [(None, {}), (LATER.since, {"a": EARLIER})])
def test_an_outage_goes_by_a_newer_log_unless_that_was_restored(rewound_at, pauses):
    memory = Memory(9, "token", NOON, pauses={"a": EARLIER})

    known = memory.for_outage(State(position=20, rewound_at=rewound_at))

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

import pytest
from msgspec.structs import replace

from events.entries import Basis, Decision
from events.intents import FloorRaised, Hold, HoldPlaced
from events.reasons import BelowMinimum
from services import decider
from services.cli.output.replay import say_report
from services.cli.output.replay_steps import steps_for
from services.history.replay import replay
from store import past
from tests.unit.builders import minutes, seconds, shape
from tests.unit.history.logs import Diary


def grown():
    cluster = Diary()
    cluster.group("a", 1)
    cluster.group("b", 0, cpu=1)
    cluster.settle()
    cluster.pods(shape(cpu=3), 3)
    cluster.wait(seconds(5))
    return cluster


def the_raise(cluster):
    return next(each for each in cluster.entries if isinstance(each.event, FloorRaised))


def edit(cluster, entry, **fields):
    cluster.entries[entry.position - 1] = replace(entry, **fields)


async def test_every_decision_of_an_honest_log_comes_out_the_same():
    cluster = grown()

    report = await replay(cluster.log())

    assert report.ok
    assert report.same == len({each.basis for each in cluster.entries if each.basis}) > 1


async def test_a_decision_is_made_again_on_what_it_saw_and_not_on_what_came_before_its_append():
    cluster = Diary()
    cluster.group("a")
    cluster.settle()
    cluster.pods(shape(cpu=3))
    events, basis = (
        cluster.decide().events,
        Basis(cluster.state.position, cluster.now, decider.LOGIC),
    )
    cluster.pods(shape(cpu=3), 5)
    cluster.append(*events, author="decider", basis=basis)
    cluster.settle()

    assert (await replay(cluster.log())).ok


async def test_it_stops_at_the_first_difference_and_shows_both_sides(capsys):
    cluster = grown()
    entry = the_raise(cluster)
    edit(cluster, entry, event=replace(entry.event, after=9))

    report = await replay(cluster.log())
    say_report(report)

    assert (report.ok, report.last) == (False, entry.basis.position)
    shown = capsys.readouterr().out
    assert f"DIFFERENT at position {entry.position}" in shown
    assert "logged:   floor_raised  a 1 -> 9" in shown
    assert "replayed: floor_raised  a 1 -> 3" in shown


async def test_a_difference_from_another_version_of_the_logic_is_labelled(capsys):
    cluster = grown()
    entry = the_raise(cluster)
    edit(cluster, entry, event=replace(entry.event, after=9), basis=replace(entry.basis, logic=0))

    report = await replay(cluster.log(), keep_going=True)
    say_report(report)

    assert report.differences[0].other_logic
    assert report.last == cluster.state.position
    assert "Version 0 of the logic made it" in capsys.readouterr().out


RAISE, OTHER_RAISE = (FloorRaised(group, 0, 1, (BelowMinimum(1),)) for group in "ab")
HOLD, OTHER_HOLD = (HoldPlaced(group, Hold("some")) for group in "ab")


@pytest.mark.parametrize(
    ("logged", "is_accepted"),
    [
        ((RAISE, OTHER_RAISE, HOLD, OTHER_HOLD), True),
        ((RAISE, OTHER_RAISE), True),
        ((RAISE,), False),
        ((RAISE, OTHER_RAISE, HOLD), False),
        ((HOLD, OTHER_HOLD), False),
        ((OTHER_RAISE, RAISE), False),
    ],
)
async def test_only_what_a_refused_append_leaves_out_may_be_missing(
    logged, is_accepted, monkeypatch
):
    decision = Decision((HOLD, RAISE, OTHER_HOLD, OTHER_RAISE))
    monkeypatch.setattr(decider.Decider, "decide", lambda *_: decision)
    cluster = Diary()
    cluster.group("a")
    cluster.group("b")
    basis = Basis(cluster.state.position, cluster.now, decider.LOGIC)
    cluster.append(*logged, author="decider", basis=basis)
    cluster.confirm()

    assert (await replay(cluster.log())).ok == is_accepted


async def test_a_decision_that_was_due_and_never_made_is_noticed_after_the_stated_time():
    cluster = grown()
    cluster.pods(shape(cpu=4, app="late"), 9)
    cluster.idle(minutes(2))
    log = cluster.log()

    [overdue] = (await replay(log, patience=minutes(1))).overdue

    assert (overdue.role, type(overdue.due[0])) == ("decider", FloorRaised)
    assert (await replay(log, patience=minutes(5))).ok


async def test_a_timer_that_ran_out_unheeded_is_noticed_though_no_event_marks_it():
    cluster = Diary(scale_down_unneeded_time=seconds(30))
    [node] = cluster.group("a", 1)
    cluster.settle()
    cluster.idle(minutes(3))

    [overdue] = (await replay(cluster.log())).overdue

    assert overdue.due[0].node == node


async def test_time_in_which_nothing_ran_makes_no_decision_overdue():
    cluster = grown()
    cluster.pods(shape(cpu=4, app="late"), 9)
    for _ in range(3):
        cluster.now += minutes(10)
        cluster.confirm()

    assert (await replay(cluster.log())).ok


async def test_a_pruned_log_replays_from_its_checkpoint():
    cluster = grown()
    first = the_raise(cluster).basis.position
    log = cluster.log(pruned_to=first)

    report = await replay(log)

    assert (report.ok, report.from_checkpoint, report.after) == (True, True, first)
    assert report.same
    with pytest.raises(past.BrokenLog, match="no longer kept"):
        await past.state_at(log, first - 1)


async def test_a_gap_is_named_as_a_gap():
    cluster = grown()
    lost = the_raise(cluster).position

    report = await replay(cluster.log(without=[lost]))

    assert f"gap: positions {lost} to {lost}" in report.broken
    assert (report.ok, report.differences) == (False, [])


async def test_a_log_that_ends_early_is_named_as_cut():
    cluster = grown()

    assert "is cut" in (await replay(cluster.log(without=[cluster.state.position]))).broken


async def test_an_event_from_another_history_is_named_as_a_splice():
    cluster = grown()
    edit(cluster, the_raise(cluster), previous="elsewhere")

    assert "spliced" in (await replay(cluster.log())).broken


async def test_a_walk_through_one_group_shows_its_state_and_no_other_groups_events(capsys):
    cluster = grown()
    log = cluster.log()

    steps = await steps_for(log, cluster.state.position, "a", pause=False, as_json=False)
    await replay(log, watch=steps.show)

    shown = capsys.readouterr().out
    assert "unschedulable 3 | floor 3, claimed 0, count 1, machines 1" in shown
    assert "group_adopted  a" in shown
    assert "group_adopted  b" not in shown

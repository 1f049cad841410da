from events.entries import encode
from events.observations import Problem, ProblemsChanged
from services.watcher.tables import Table
from tests.unit.builders import Cluster


def table_of(*logged):
    cluster = Cluster()
    cluster.append(ProblemsChanged(logged))
    return cluster, Table(ProblemsChanged, cluster.state, lambda: None)


def events_of(table, taken):
    return [event for event, _ in table.events(taken)]


def test_after_a_restart_only_what_differs_is_logged():
    _, table = table_of(Problem("same", "1"), Problem("changed", "1"), Problem("gone", "1"))
    table.put(Problem("same", "1"))
    table.put(Problem("changed", "2"))
    table.keep_only({"same", "changed"})

    assert events_of(table, table.pending) == [
        ProblemsChanged((Problem("changed", "2"),), ("gone",))
    ]


def test_a_change_that_is_undone_while_its_append_is_in_flight_is_logged_too():
    cluster, table = table_of(Problem("a", "1"))
    table.put(Problem("a", "2"))
    taken = dict(table.pending)
    in_flight = events_of(table, taken)
    table.put(Problem("a", "1"))
    cluster.append(*in_flight)
    table.settle(taken)

    assert events_of(table, table.pending) == [ProblemsChanged((Problem("a", "1"),))]


def test_every_batch_fits_a_nats_message():
    _, table = table_of()
    for number in range(300):
        table.put(Problem(str(number), "x" * 10_000))

    events = events_of(table, table.pending)

    assert max(len(encode(each)) for each in events) < 2**20
    assert sum(len(each.seen) for each in events) == 300


def test_an_item_that_is_larger_than_a_nats_message_takes_no_other_with_it():
    _, table = table_of()
    for name, size in (("before", 1), ("huge", 2**21), ("after", 1)):
        table.put(Problem(name, "x" * size))

    events = events_of(table, table.pending)

    assert [[p.name for p in each.seen] for each in events] == [["before"], ["huge"], ["after"]]

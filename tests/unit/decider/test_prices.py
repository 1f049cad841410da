import pytest

from events.verdicts import GroupPriced
from tests.unit.builders import Cluster, minutes, of_kind


def test_a_price_is_logged_once_and_again_when_it_changes():
    cluster = Cluster()
    cluster.group("a", nodes=1, price=0.25)

    assert of_kind(cluster.settle(), GroupPriced) == [GroupPriced("a", 0.25, False)]

    cluster.pods()
    assert of_kind(cluster.settle(), GroupPriced) == []

    cluster.change("groups", "a", tags={"price": "0.1"})
    assert of_kind(cluster.settle(), GroupPriced) == [GroupPriced("a", 0.1, False)]


@pytest.mark.parametrize(("name", "price"), [("prod/web", 7), ("web", 7), ("eb", 2), ("prod", 2)])
def test_a_price_in_the_settings_names_a_group_whole_or_by_its_last_part(name, price):
    cluster = Cluster(group_price=(f"{name}=7",))
    cluster.group("prod/web", price=2)

    assert of_kind(cluster.settle(), GroupPriced) == [GroupPriced("prod/web", price, False)]


@pytest.mark.parametrize(
    ("fields", "logged"),
    [
        ({}, (0.192, True)),
        ({"tags": {"price": "0.192"}}, (0.192, False)),
        ({"price": 0.3, "price_doubt": "mixed"}, (0.3, True)),
        ({"price": 0.3, "price_doubt": "mixed", "tags": {"price": "1"}}, (1, False)),
        ({"price": -1.0}, (0.192, True)),
    ],
)
def test_a_price_is_logged_with_whether_it_is_only_an_estimate(fields, logged):
    cluster = Cluster()
    cluster.group("a", **fields)

    assert of_kind(cluster.settle(), GroupPriced) == [GroupPriced("a", *logged)]


def test_a_price_for_linux_is_an_estimate_once_the_nodes_turn_out_to_run_windows():
    cluster = Cluster()
    cluster.group("a", count=1, price=0.3, labels={"kubernetes.io/os": "linux"})
    cluster.join(cluster.machine("a"), labels={"group": "a", "kubernetes.io/os": "windows"})

    assert of_kind(cluster.wait(minutes(5)), GroupPriced)[-1] == GroupPriced("a", 0.3, True)


def test_while_a_restarted_provider_reads_its_prices_the_logged_ones_stand():
    cluster = Cluster()
    cluster.group("dear", price_is_pending=True)
    assert of_kind(cluster.settle(), GroupPriced) == []
    cluster.change("groups", "dear", price=0.9, price_is_pending=False)
    cluster.group("cheap", price=0.5)
    cluster.settle()

    cluster.change("groups", "dear", price=None, price_is_pending=True)
    cluster.pods()

    assert of_kind(cluster.settle(), GroupPriced) == []
    assert cluster.floors() == {"dear": 0, "cheap": 1}

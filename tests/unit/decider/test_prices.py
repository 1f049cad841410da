import pytest

from events.verdicts import GroupPriced
from tests.unit.builders import Cluster, of_kind


def test_a_price_is_logged_once_and_again_when_it_changes():
    cluster = Cluster()
    cluster.group("a", nodes=1, price=0.25)

    assert of_kind(cluster.settle(), GroupPriced) == [GroupPriced("a", 0.25)]

    cluster.pods()
    assert of_kind(cluster.settle(), GroupPriced) == []

    cluster.change("groups", "a", tags={"price": "0.1"})
    assert of_kind(cluster.settle(), GroupPriced) == [GroupPriced("a", 0.1)]


@pytest.mark.parametrize(("name", "price"), [("prod/web", 7), ("web", 7), ("eb", 2), ("prod", 2)])
def test_a_price_in_the_settings_names_a_group_whole_or_by_its_last_part(name, price):
    cluster = Cluster(group_price=(f"{name}=7",))
    cluster.group("prod/web", price=2)

    assert of_kind(cluster.settle(), GroupPriced) == [GroupPriced("prod/web", price)]

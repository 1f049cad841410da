from events.verdicts import InterruptionsCounted
from services.history.why import inquire
from services.history.why.groups import why_group
from tests.unit.history.logs import Diary


async def test_why_group_gives_the_price_its_source_and_all_that_bends_a_choice():
    cluster = Diary(min_on_demand_percentage=30)
    cluster.group("a", 2, price=0.25, tags={"committed": "16 cores in m5"})
    cluster.group("b", 1, price_doubt="no permission", tags={"committed": "16 cores in m5"})
    cluster.group("c", 4, tags={"price": "0.1", "spot": "true"})
    cluster.append(InterruptionsCounted("c", ("c-8", "c-9"), 5))
    cluster.settle()
    inquiry = await inquire(cluster.log())

    a, b, c = [" ".join((await why_group(inquiry, name)).sentences) for name in "abc"]

    assert "costs 0.25 an hour, from the provider." in a
    assert "is 16 cores in m5, shared with b, and the use is 12." in a
    assert "an estimated 0.192 an hour, from its size" in b and "(no permission)" in b
    assert "It buys spot machines. Of all groups' 28 cores, 12 are on-demand" in c
    assert "2 interruptions in the last day, so it counts as 10% dearer" in c

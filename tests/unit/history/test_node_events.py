import asyncio
from types import SimpleNamespace

import pytest

from events import outcomes
from events.moves import MoveEnded, MoveFailure, MovePlan, MoveStarted
from events.reasons import Need, Needed, NoRoom, Unneeded
from events.verdicts import NodesJudged, UnremovableNodes
from services.actuator.reports import node_events
from tests.unit.builders import minutes
from tests.unit.history.logs import Diary


class Town(Diary):
    def __init__(self):
        self.heard, self.reporter = [], None
        super().__init__()
        term = SimpleNamespace(state=self.state, now=lambda: self.now)
        self.reporter = node_events.NodeEvents(term, self)

    async def create(self, path, event):
        self.heard.append((event["involvedObject"]["name"], event["reason"], event["message"]))

    def append(self, *events, **signature):
        for event in events:
            super().append(event, **signature)
            if self.reporter:
                self.reporter.notice(self.entries[-1])

    async def keep(self, node, keeper):
        self.append(NodesJudged(kept=(UnremovableNodes(keeper, (node,)),)))
        await self.listen()

    async def listen(self):
        """With no pauses, a few turns of the loop are all that the reporter needs."""
        for _ in range(20):
            await asyncio.sleep(0)


@pytest.fixture
async def town(monkeypatch):
    monkeypatch.setattr(node_events, "PAUSE_S", 0)
    monkeypatch.setattr(node_events, "LINGER_S", 0)
    town = Town()
    task = asyncio.create_task(town.reporter.run())
    yield town
    assert not task.done()
    task.cancel()


async def test_a_node_whose_blocker_keeps_changing_is_told_once_in_ten_minutes(town):
    [node] = town.group("a", 1)

    for number in range(5):
        await town.keep(node, NoRoom(f"pod-{number}"))
    assert len(town.heard) == 1

    town.now += minutes(10)
    await town.keep(node, NoRoom("pod-5"))
    town.now += minutes(10)
    await town.keep(node, NoRoom("pod-5"))
    assert [message.split()[5] for _, _, message in town.heard] == ["pod-0", "pod-5"]


async def test_a_node_that_is_simply_busy_is_told_nothing(town):
    [node] = town.group("a", 1)

    await town.keep(node, Needed(Need.BUSY))

    assert town.heard == []


async def test_a_node_is_told_of_its_removal_and_of_why_that_was_given_up(town):
    [node] = town.group("a", 1)
    key = "a", town.request_removal(node, "floor", Unneeded(100)).id

    town.append(outcomes.RemovalConfirmed(*key), outcomes.NodeTainted(*key))
    await town.listen()
    town.append(outcomes.RemovalAborted(*key, outcomes.PodArrived("shop/late")))
    await town.listen()

    assert [reason for _, reason, _ in town.heard] == ["ScaleDown", "ScaleDownFailed"]
    assert town.heard[1][2].endswith("because pod shop/late arrived on it.")


async def test_a_node_is_told_of_its_move_and_of_why_that_was_given_up(town):
    [node] = town.group("a", 1)

    town.append(MoveStarted("m", MovePlan({node: "a"}, {"spot": 1}, 0.2, 0.15, 3)))
    town.append(MoveEnded("m", MoveFailure.NO_CAPACITY, "spot"))
    await town.listen()

    assert [reason for _, reason, _ in town.heard] == ["Moving", "MoveFailed"]
    assert town.heard[1][2].endswith("because spot could give no machine.")

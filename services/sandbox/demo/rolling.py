"""`tidemark demo roll`: six nodes are replaced while demand rises to 10, then falls to 4."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from rich.console import Group as Stack
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from services.sandbox.aws.account import FLAGS, QUICK, Account, Shop, open_account
from services.sandbox.aws.model import Instance
from services.sandbox.cluster import Sandbox
from services.sandbox.demo.story import Narrator, Story
from services.sandbox.demo.view import STYLES, legend

SIZES = "SELECT floor, claimed, count FROM history WHERE group_name = 'web' ORDER BY position"
POLICY = {"tidemark.dev/roll": "true", "tidemark.dev/canary-time": "2s"}
WIDEST = 64
BARS = " ▁▂▃▄▅▆▇█"
TALLEST = 11


class Sizes(NamedTuple):
    """A group's floor, claims and count at one moment."""

    floor: int
    claims: int
    actual: int


class Roll:
    """The story of `tidemark demo roll`, and its picture."""

    _account: Account
    _shop: Shop

    @asynccontextmanager
    async def prepare(self, sandbox: Sandbox) -> AsyncIterator[dict[str, str]]:
        async with open_account(sandbox, replace(QUICK, join_s=3)) as self._account:
            self._shop = Shop(self._account, 6, tags=dict(POLICY))
            yield self._account.environment

    async def tell(self, narrator: Narrator) -> None:
        shop = self._shop

        async def expect(outcome: str, condition: Callable[[], object]) -> None:
            await narrator.expect(outcome, condition)
            sizes = _history(narrator)[-1]
            narrator.say(f"  floor {sizes.floor} + claims {sizes.claims} = {sizes.actual} machines")

        narrator.begin("A new launch template")
        await shop.open()
        await expect("6 pods run on 6 nodes.", lambda: shop.rests_at(6) and _history(narrator))
        self._account.cloud.release(shop.group)
        await expect(
            "The roll claims one machine more.", lambda: _history(narrator)[-1].actual == 7
        )
        await narrator.expect(
            "An old node is drained, and deleted by name.", lambda: shop.outdated < 6
        )

        narrator.begin("Demand rises to 10, mid-roll")
        await shop.scale(10)
        await expect("The floor rose, and all 10 pods run.", lambda: shop.running == 10)

        narrator.begin("Demand falls to 4")
        narrator.confirm("The roll is still under way.", shop.outdated > 0)
        await shop.scale(4)
        await expect(
            "The group ends at 4 nodes, all new.",
            lambda: shop.rests_at(4) and not shop.outdated and _history(narrator)[-1] == (4, 0, 4),
        )
        narrator.confirm("No node was terminated with a pod on it.", not shop.undrained())
        narrator.confirm("Demand never lost a node that was serving it.", not shop.gauge.worst_dip)

    def draw(self, narrator: Narrator) -> RenderableType:
        history = _history(narrator)[-WIDEST:]
        table = Table.grid(padding=(0, 2))
        for name, values in zip(Sizes._fields, zip(*history, strict=True), strict=False):
            bars = (BARS[min(-(-each * 8 // TALLEST), 8)] for each in values)
            table.add_row(name, f"{values[-1]:2}", "".join(bars))
        boxes = (self._box(narrator.sandbox, each) for each in self._shop.group.instances.values())
        table.add_row("pods", f"{self._shop.running:2}", Text(" ").join(boxes))
        return Stack(table, legend())

    def _box(self, sandbox: Sandbox, instance: Instance) -> Text:
        node = sandbox.controllers.manager.nodes.items.get(instance.node)
        states = {
            "deleting": not instance.counted,
            "booting": node is None,
            "tainted": node is not None and node.spec.unschedulable,
            "outdated": instance.group.outdates(instance),
        }
        state = next((name for name, holds in states.items() if holds), "ready")
        return Text(
            f" {len(sandbox.controllers.manager.pods.under(instance.node))} ", STYLES[state]
        )


def _history(narrator: Narrator) -> list[Sizes]:
    """Each change of the group's sizes, from Tidemark's own SQL."""
    return [Sizes(*row) for row, _ in groupby(narrator.query(SIZES))]


def story() -> Story:
    roll = Roll()
    hasty = (
        "--scale-down-unneeded-time=3s",
        "--scale-down-delay-after-add=0s",
        "--scale-down-delay-after-failure=2s",
        "--unremovable-node-recheck-timeout=2s",
        "--node-delete-delay-after-taint=1s",
    )
    return Story(hasty, roll.tell, provider=FLAGS, prepare=roll.prepare, draw=roll.draw)

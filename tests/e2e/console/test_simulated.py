"""Every view over a simulated log, held to that log's own state and to `tidemark why`."""

import random
import re
from collections import Counter

import pytest

from events.wording import code_of
from services.history.cost.recorder import record_costs
from services.history.why import why_group, why_node
from services.history.why.inquiry import inquire
from services.web.views.parts import label_of, unix
from store.database import open_database
from store.log import Log
from tests.e2e import shop
from tests.e2e.console.serving import cells, serving
from tests.fixtures.logs import simulated

SEED, WORLD, MOMENTS = 7, "clusterapi", 10
HELD_UP = ("It stays for now", "was given up a short while", "but it waits because", "and stays be")


@pytest.fixture(scope="module")
def entries():
    return simulated(SEED, WORLD)


async def test_every_view_agrees_with_the_log_at_each_moment(entries, tmp_path):
    async with open_database(str(path := tmp_path / "log.db"), create=True) as database:
        await database.write(lambda sql: shop.write(sql, "default", entries))
        await record_costs(log := Log(database, "default", random.Random()))
        async with serving(path) as console:
            met = Counter()
            for entry in entries[len(entries) // MOMENTS :: len(entries) // MOMENTS]:
                inquiry, at = await inquire(log, entry.at), unix(entry.at)
                met += await check_nodes(console, inquiry, at)
                await check_groups(console, inquiry, at)
                for view in ("pending", "findings", "recent"):
                    await console.get(view, at=at, end=at)
            assert {"needed", "kept"} < set(met)

            await check_links(console)
            group, owner = [await console.get("cost", by=by) for by in ("group", "owner")]
            assert 0 < group["cost"] == pytest.approx(owner["cost"], abs=1e-4)


async def check_nodes(console, inquiry, at):
    drawn = cells(node_map := await console.get("nodes", at=at))
    zones = (its for group in node_map["groups"] for its in group["zones"].values())
    measured = {name for its in zones for name, percent, *_ in its if percent is not None}
    assert measured == set(inquiry.state.nodes)
    for name, (standing, label, _, outlook) in drawn.items():
        answer = await why_node(inquiry, name)
        told = " ".join(answer.sentences)
        if standing in ("starting", "unmanaged"):
            continue
        if "is to go, because" in told:
            assert outlook.startswith("Goes"), told
        elif answer.status == "kept":
            assert label == label_of(code_of(inquiry.state.verdicts.kept[name])), told
        else:
            assert label == label_of(answer.status), told
        if any(words in told for words in HELD_UP):
            assert outlook in ("Goes once it can", "Stays"), told
        assert ("goes when its Jobs" in told) == (outlook == "Goes when its Jobs end"), told
    return Counter(standing for standing, *_ in drawn.values())


async def check_groups(console, inquiry, at):
    state = inquiry.state
    charts = (await console.get("timeline", end=at, charts=60, lines=1))["charts"]["groups"]
    drawn = {each["name"]: each for each in charts}
    for row in (await console.get("now", at=at))["groups"]:
        intent, chart = state.intents[row["name"]], drawn[row["name"]]
        expected = [intent.floor, intent.desired, len(state.machines_in[row["name"]])]
        assert [row["floor"], row["floor"] + row["claimed"], row["machines"]] == expected
        assert [chart[line][-1][1] for line in ("floor", "desired", "machines")] == expected
        told = " ".join((await why_group(inquiry, row["name"])).sentences)
        assert {f"hold: {hold}" for hold in re.findall(r"\bHold ([\w-]+)", told)} <= {
            label for _, label in row["tags"]
        }


async def check_links(console):
    """The first and the last link of each kind open."""
    timeline = await console.get("timeline", charts=60, lines=2000)
    lanes = (lane for each in timeline["charts"]["groups"] for lane in each["lanes"])
    found = [(each["what"].strip("0123456789 "), each) for each in timeline["feed"]["items"]]
    found += [(lane["label"], bar) for lane in lanes for bar in lane["bars"]]
    for each in (*dict(found).values(), *dict(reversed(found)).values()):
        assert (await console.get("detail", **each["link"]))["sentences"]

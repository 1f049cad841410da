"""Capacity ahead of need, with no placeholder pods."""

from services.sandbox import manifests
from services.sandbox.stage import POOL_LABEL
from tests.e2e.harness import HASTY, deleted_by_name, eventually, work


async def test_headroom_follows_demand_and_a_schedule_holds_a_size(stage, embedded, tmp_path):
    declared = manifests.capacity_annotations("4", labels={POOL_LABEL: "web"})
    await stage.add_group("web", annotations=declared | {"tidemark.dev/headroom": "3 x cpu=1"})
    await stage.add_group("office")
    config = tmp_path / "tidemark.yaml"
    config.write_text("groups:\n  office:\n    schedules: [2 from * * * * * for 5m Asia/Tokyo]\n")
    tidemark = embedded(*HASTY, f"--config={config}")

    await eventually(lambda: (len(stage.nodes("web")), len(stage.nodes("office"))) == (1, 2))
    assert stage.pods() == []
    await stage.create(app := work("app", 3, "web"))
    await eventually(lambda: len(stage.running("app")) == 3 and len(stage.nodes("web")) == 2)
    assert "headroom" in await tidemark.cli("why", "group", "web")

    await stage.scale(app, 0)
    config.write_text("{}")
    await eventually(lambda: len(stage.nodes()) == 1)
    await eventually(lambda: (stage.replicas("web"), stage.replicas("office")) == (1, 0))
    assert len(deleted_by_name(stage)) == 3

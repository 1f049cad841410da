"""Capacity ahead of need, with no placeholder pods."""

from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL
from tests.e2e.harness import HASTY, deleted_by_name, eventually, work


async def test_headroom_follows_demand_and_a_schedule_holds_a_size(sandbox, embedded, tmp_path):
    declared = manifests.capacity_annotations("4", labels={POOL_LABEL: "web"})
    await sandbox.add_group("web", annotations=declared | {"tidemark.dev/headroom": "3 x cpu=1"})
    await sandbox.add_group("office")
    config = tmp_path / "tidemark.yaml"
    config.write_text("groups:\n  office:\n    schedules: [2 from * * * * * for 5m Asia/Tokyo]\n")
    tidemark = embedded(*HASTY, f"--config={config}")

    await eventually(lambda: (len(sandbox.nodes("web")), len(sandbox.nodes("office"))) == (1, 2))
    assert sandbox.pods() == []
    await sandbox.create(app := work("app", 3, "web"))
    await eventually(lambda: len(sandbox.running("app")) == 3 and len(sandbox.nodes("web")) == 2)
    assert "headroom" in await tidemark.cli("why", "group", "web")

    await sandbox.scale(app, 0)
    config.write_text("{}")
    await eventually(lambda: len(sandbox.nodes()) == 1)
    await eventually(lambda: (sandbox.replicas("web"), sandbox.replicas("office")) == (1, 0))
    assert len(deleted_by_name(sandbox)) == 3

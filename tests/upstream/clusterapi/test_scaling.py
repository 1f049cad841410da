"""A group's whole life on the real controllers."""

import pytest

from services.providers.clusterapi.marks import MARK
from tests.e2e.harness import BRIEF, HASTY, eventually, leftovers, names, work

SLOW_S = 240


def is_at(sandbox, nodes, pods):
    counts = sandbox.replicas("workers"), len(sandbox.machines()), len(sandbox.nodes())
    return counts == (nodes,) * 3 and len(sandbox.running("app")) == pods


def went_by_name_and_empty(deletions):
    return all(MARK in each.finalizers and not each.pods for each in deletions)


async def kill_after_deletion(tidemark, sandbox, number):
    """The Machine is then going, and the count has yet to follow."""
    await eventually(lambda: len(sandbox.controllers.deletions) >= number, SLOW_S)
    tidemark.kill()
    tidemark.start()


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("suffix", ["", "-eks-4f2d1c9"], ids=["plain", "suffixed kubelets"])
async def test_a_group_grows_shrinks_rolls_out_and_empties(
    sandbox, infrastructure, embedded, suffix
):
    infrastructure.kubelet_suffix, deletions = suffix, sandbox.controllers.deletions
    group = await sandbox.add_group("workers", size=(0, 12))
    app = work("app", 8, "workers", cpu="3")
    await sandbox.create(app)
    tidemark = embedded(*HASTY, *BRIEF)
    await eventually(lambda: is_at(sandbox, nodes=8, pods=8), SLOW_S)
    assert len(infrastructure.launched) == 8

    await sandbox.scale(app, 2)
    await kill_after_deletion(tidemark, sandbox, 1)
    await kill_after_deletion(tidemark, sandbox, 4)
    await eventually(lambda: is_at(sandbox, nodes=2, pods=2), SLOW_S)
    await tidemark.removals_ended()
    assert len(deletions) == 6 and went_by_name_and_empty(deletions)
    assert len(infrastructure.launched) == 8
    # A restart begins no deletion, so a kill inside a batch spares the rest until their next try.
    spared = await tidemark.events("removal_aborted")
    assert all(each["reason"]["veto"]["kind"] == "settling" for each in spared)

    outdated = names(sandbox.machines())
    await sandbox.roll_out(group)
    await eventually(lambda: len(sandbox.machines()) > 2)
    await sandbox.scale(app, 5)
    await eventually(
        lambda: is_at(sandbox, nodes=5, pods=5) and not {*outdated} & {*names(sandbox.machines())},
        SLOW_S,
    )
    assert sorted(each.node for each in deletions[6:]) == outdated
    assert len(infrastructure.launched) == 8 + 5

    await sandbox.scale(app, 0)
    await eventually(lambda: is_at(sandbox, nodes=0, pods=0), SLOW_S)
    await tidemark.removals_ended()
    assert len(deletions) == len(infrastructure.launched) == 8 + 5
    assert went_by_name_and_empty(deletions[8:])
    assert await tidemark.events("removal_aborted") == spared
    assert await tidemark.events("foreign_write_seen") == []
    assert leftovers(sandbox) == []


async def test_many_machines_go_while_their_statuses_change(sandbox, infrastructure, embedded):
    """Removals begin as soon as nodes are ready, when the controllers have most to report."""
    await sandbox.add_group("workers", replicas=20, size=(0, 20))
    tidemark = embedded(*HASTY, *BRIEF)

    await eventually(lambda: infrastructure.launched and is_at(sandbox, nodes=0, pods=0), SLOW_S)

    await tidemark.removals_ended()
    assert went_by_name_and_empty(sandbox.controllers.deletions)
    assert len(infrastructure.launched) == 20
    assert await tidemark.events("removal_aborted") == []

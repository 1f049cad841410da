"""SIGKILL loses nothing and repeats nothing."""

from itertools import pairwise

from services.sandbox.cluster import until
from tests.e2e.harness import (
    HASTY,
    add_running_group,
    deleted_by_name,
    eventually,
    leftovers,
    names,
    occupy,
    record_marks,
)
from tests.e2e.tripwire import tripwire

STEPS = ["taint", "evict", "hold", "delete", "decrement", "release"]
# A deletion that had not begun is never begun after a crash: it is given up, and decided anew.
RETRY_AT_ONCE = ("--scale-down-delay-after-failure=0s", "--unremovable-node-recheck-timeout=1s")


async def test_nodes_unneeded_for_15_s_go_though_tidemark_is_killed_every_10_s(sandbox, embedded):
    await add_running_group(sandbox, "workers", 4)
    busy, *idle = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    marked = record_marks(sandbox)
    tidemark = embedded("--scale-down-unneeded-time=15s", *HASTY[1:])

    while not await until(lambda: names(sandbox.machines()) == [busy], timeout_s=10):
        assert not tidemark.crashed
        assert tidemark.kills < 6
        tidemark.kill()
        tidemark.start()

    assert tidemark.kills >= 1
    assert deleted_by_name(sandbox) == sorted(marked) == idle
    assert sandbox.replicas("workers") == 1


async def test_a_kill_after_each_step_of_a_removal_lowers_the_count_once(
    sandbox, embedded, tmp_path
):
    await add_running_group(sandbox, "workers", 2)
    busy, underused = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    await occupy(sandbox, "small", underused, cpu="500m")
    counts = [2]
    sandbox.controllers.manager.deployments.on_change.append(lambda md: counts.append(md.replicas))
    landed = []

    def kill_before_it_hears_the_answer(moment, *write):
        step = step_of(*write)
        if moment == "before" or step is None or (step == "release" and "delete" not in landed):
            return False
        landed.append(step)
        if landed.count(step) > 1:
            return False
        tidemark.kill()
        tidemark.start()
        return True

    async with tripwire(
        sandbox.kubeconfig, tmp_path, kill_before_it_hears_the_answer
    ) as kubeconfig:
        tidemark = embedded(*HASTY, *RETRY_AT_ONCE, kubeconfig=kubeconfig)
        await eventually(lambda: names(sandbox.machines()) == [busy], timeout_s=150)
        await tidemark.logged("removal_finished")

    assert list(dict.fromkeys(landed)) == STEPS
    assert landed.count("evict") == landed.count("decrement") == 1
    assert [(old, new) for old, new in pairwise(counts) if old != new] == [(2, 1)]
    assert deleted_by_name(sandbox) == [underused]
    assert leftovers(sandbox) == []
    assert [event["lowered"] for event in await tidemark.events("machine_deleted")] == [True]


def step_of(method, path, body):
    if "/nodes/" in path:
        return "taint"
    if path.endswith("/eviction"):
        return "evict"
    if "/machinedeployments/" in path and '"replicas"' in body:
        return "decrement"
    if "/machines/" in path and method == "DELETE":
        return "delete"
    if "/machines/" in path and '"finalizers"' in body:
        return (
            "hold"
            if "tidemark.dev/removal" in body.split('"finalizers"')[1].split("]")[0]
            else "release"
        )
    return None

"""Scaling to zero beside the real HPA controller, with metrics through the aggregation layer.

One sandbox and one Tidemark serve the whole module, so each test has workloads of its own.
"""

import asyncio
import json
from types import SimpleNamespace

import pytest
import pytest_asyncio

from services.sandbox import manifests
from services.sandbox.cluster import POOL_LABEL, open_sandbox
from services.sandbox.control_plane import control_plane
from services.sandbox.manifests import metric
from services.sandbox.metrics_api import Gauge, serve_metrics
from tests.e2e.conftest import QUICK
from tests.e2e.forks import ForkingProcesses
from tests.e2e.harness import HASTY, eventually, work
from tests.e2e.launcher import Launcher
from tests.e2e.replays import replay_logs
from tests.e2e.sleepers import ASLEEP, Sleeper, crew, install_crews, so
from tests.fakes import builders

pytestmark = pytest.mark.asyncio(loop_scope="module")

CPU = {
    "type": "Resource",
    "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def town(tmp_path_factory):
    """The gate is on for the one test of it. The demo's test runs without."""
    with (
        control_plane(feature_gates="HPAScaleToZero=true") as kubeconfig,
        ForkingProcesses() as processes,
    ):
        async with (
            open_sandbox(kubeconfig, behaviour=QUICK) as sandbox,
            serve_metrics(sandbox) as metrics,
        ):
            await install_crews(sandbox.workload)
            await sandbox.add_group("base", cpu="64", replicas=1, size=(1, 1))
            launcher = Launcher(sandbox, processes, tmp_path_factory.mktemp("workloads"))
            tidemark = launcher.embedded(*HASTY, "--metric-poll-interval=200ms")

            async def awake(target, *specs, **choices):
                target = small(target) if isinstance(target, str) else target
                sleeper = Sleeper(sandbox, metrics, target, *specs, **choices)
                metrics.gauges.setdefault(sleeper.name, Gauge(("0",)))
                return await sleeper.create()

            async def asleep(target, *specs, **choices):
                sleeper = await awake(target, *specs, **choices)
                await so(sleeper.replicas, 0)
                return sleeper

            yield SimpleNamespace(
                sandbox=sandbox, metrics=metrics, tidemark=tidemark, awake=awake, asleep=asleep
            )
            launcher.close()


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def no_hpa_is_left(town):
    """Or its metric would be read five times a second until the module ends."""
    yield
    await town.sandbox.workload.delete(
        "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers"
    )


def small(name, make=manifests.deployment):
    return make(name, 1, cpu="10m", node_selector={POOL_LABEL: "base"})


async def test_one_decision_wakes_the_pods_and_buys_their_nodes_and_all_is_told(town):
    sandbox, tidemark = town.sandbox, town.tidemark
    await sandbox.add_group("gpu", cpu="8")
    town.metrics.set("encoder", 1)
    encoder = await town.awake(work("encoder", 1, "gpu", cpu="6"))
    await eventually(lambda: sandbox.running("encoder"))
    encoder.queue(0)
    await eventually(lambda: not sandbox.machines("gpu"))

    encoder.queue(18, "11500m")
    await eventually(lambda: len(sandbox.running("encoder")) == 3)

    assert sandbox.replicas("gpu") == 3
    assert "woke to 3, because encoder was 29.5" in (await encoder.told("Woke"))["message"]
    query = "SELECT * FROM workload_sleeps WHERE workload LIKE '%/encoder'"
    log, rows, why = await asyncio.gather(
        tidemark.cli("events", "--json"),
        tidemark.cli("sql", "--json", query),
        tidemark.cli("why", "workload", "deployment/encoder", "-n", "default"),
    )
    entries = [
        json.loads(line) for line in log.splitlines() if "/encoder" in line or "/gpu" in line
    ]
    [wake] = [each for each in entries if each["event"]["kind"] == "wake_requested"]
    raises = [each for each in entries if each["event"]["kind"] == "floor_raised"]
    assert [(each["event"]["after"], each["basis"]) for each in raises[1:]] == [(3, wake["basis"])]
    [sleep] = json.loads(rows)
    assert (sleep["who"], sleep["woke_to"], sleep["reason"]) == ("tidemark", 3, "metric_active")
    assert sleep["saved"] == pytest.approx(sleep["hours"] * sleep["hourly_saving"]) != 0
    assert "It was woken because encoder was 29.5, above 0." in why


async def test_a_stateful_set_and_a_custom_resource_sleep_and_wake(town):
    sandbox = town.sandbox
    await sandbox.add_group("crews", cpu="4")
    member = manifests.pod("deckhand", cpu="3", node_selector={POOL_LABEL: "crews"})
    member["metadata"]["labels"] = {"app": "rowers"}
    member["metadata"]["ownerReferences"] = [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "a", "uid": "a", "controller": True}
    ]
    await sandbox.create(member)
    await eventually(lambda: sandbox.running("rowers"))
    both = await asyncio.gather(
        town.asleep(small("ledger", builders.stateful_set)), town.asleep(crew("rowers"))
    )
    assert [await each.is_marked() for each in both] == [True, True]
    await sandbox.delete(member)
    await eventually(lambda: not sandbox.machines("crews"))

    for each in both:
        each.queue(20)

    await eventually(lambda: len(sandbox.running("ledger")) == 2)
    await so(both[1].replicas, 2)
    await so(both[1].is_marked, False)
    # It has no template, and nothing makes its pods: only the remembered one can have bought these.
    await eventually(lambda: sandbox.replicas("crews") == 2)


async def test_object_and_external_metrics_mix_with_cpu_and_set_the_size_within_bounds(town):
    front = small("front")
    town.metrics.set("hits?path=api", 5)
    town.metrics.set("depth?queue=mail", 0)
    hits, depth = metric("hits", of=front, value="1", path="api"), metric("depth", queue="mail")
    choices = {"size": (2, 4), "activation_threshold": "hits=5"}
    sleeper = await town.asleep(front, CPU, hits, depth, **choices)

    town.metrics.set("hits?path=api", 6)
    assert "woke to 2, because hits(path=api) of" in (await sleeper.told("Woke"))["message"]

    town.metrics.set("hits?path=api", 0)
    await so(sleeper.replicas, 0)
    town.metrics.set("depth?queue=mail", 900)
    await so(sleeper.replicas, 4)


async def test_an_external_metric_is_asked_for_in_lower_case_as_the_hpa_does(town):
    sleeper = await town.asleep("shouting", metric("SHOUTING"))

    sleeper.queue(10)
    await so(sleeper.replicas, 1)
    sleeper.queue(20)

    await so(sleeper.replicas, 2)
    assert not town.metrics.requests["SHOUTING"]


async def test_an_hpa_with_only_resource_metrics_is_refused_with_an_event(town):
    sleeper = await town.awake("cpu-bound", CPU)

    event = await sleeper.told("ScaleToZeroRefused")

    assert (event["type"], event["involvedObject"]["kind"]) == ("Warning", sleeper.hpa["kind"])
    assert "its only metrics (cpu) have no value without pods. It stays awake" in event["message"]
    await so(sleeper.standing, "Refused")
    assert await sleeper.replicas() == 1


async def test_a_stateful_set_that_would_lose_its_volumes_is_refused(town):
    target = small("keeper", builders.stateful_set)
    target["spec"]["persistentVolumeClaimRetentionPolicy"] = {"whenScaled": "Delete"}
    disk = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    target["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": disk}]
    sleeper = await town.awake(target)
    sleeper.queue(0)

    assert "whenScaled to Retain" in (await sleeper.told("ScaleToZeroRefused"))["message"]
    assert await sleeper.replicas() == 1


async def test_a_custom_resource_whose_zero_was_left_out_still_wakes(town):
    sleeper = await town.asleep(crew("terse"))
    await town.sandbox.workload.patch(sleeper.path, {"spec": {"size": None}}, version=None)

    async def spec():
        return (await town.sandbox.workload.get(sleeper.path, dict))["spec"].get("size")

    sleeper.queue(20)
    await so(spec, 2)


async def test_a_persons_zero_and_a_pause_outlast_work_that_wakes_a_neighbour(town):
    shared = metric("witness")
    town.metrics.set("witness", 0)
    witness, paused, stopped = await asyncio.gather(
        *(town.asleep(name, shared) for name in ("witness", "paused", "stopped"))
    )
    await paused.annotate("paused", "true")
    await stopped.annotate("idle-time", "1h")
    await stopped.scale(1)
    await so(stopped.is_marked, False)
    await stopped.scale(0)
    await so(paused.standing, "Paused")

    witness.queue(10)
    await so(witness.replicas, 1)
    await so(stopped.standing, "SetToZero")
    await witness.outlasts(4)
    assert (await paused.replicas(), await stopped.replicas()) == (0, 0)

    await paused.scale(0)  # Zero over zero leaves it Tidemark's.
    await paused.put_zero()
    await paused.annotate("paused", None)
    await so(paused.replicas, 1)

    # Tidemark wrote the last count of these two, and yet the next zero is not its own.
    await witness.scale(0)
    await paused.put_zero()
    await so(witness.standing, "SetToZero")
    await so(paused.standing, "SetToZero")


async def test_a_tool_that_keeps_resetting_replicas_is_named_and_not_fought(town):
    sleeper, reset = await town.awake("synced"), {"spec": {"replicas": 1}}
    for _ in range(3):
        await so(sleeper.replicas, 0)
        await town.sandbox.workload.patch(sleeper.path, reset, version=None, manager="argocd")

    assert "argocd has undone 3 sleeps" in (await sleeper.told("ScaleToZeroContested"))["message"]
    await sleeper.outlasts()
    assert (await sleeper.replicas(), await sleeper.is_marked()) == (1, False)


async def test_opting_out_and_deleting_the_hpa_each_wake_the_target(town):
    left, orphan = await asyncio.gather(town.asleep("left"), town.asleep("orphan", size=(2, 5)))
    await so(left.standing, "Asleep")

    await left.annotate("scale-to-zero", None)
    await town.sandbox.delete(orphan.hpa)

    await so(left.replicas, 1)
    await so(orphan.replicas, 2)
    await so(left.standing, None)
    assert (await orphan.told("Woke"))["involvedObject"]["kind"] == "Deployment"
    assert not await left.is_marked() and not await orphan.is_marked()


async def test_a_second_hpa_and_a_change_of_target_each_wake_the_target(town):
    shared, dropped = await asyncio.gather(town.asleep("shared"), town.asleep("dropped"))
    rival = manifests.hpa(shared.target, CPU)
    rival["metadata"] = {"name": "unbidden", "namespace": "default"}

    await town.sandbox.create(rival)
    await town.sandbox.patch(dropped.hpa, {"spec": {"scaleTargetRef": {"name": "absent"}}})

    for sleeper, cause in ((shared, "has the same target"), (dropped, "does not exist")):
        await so(sleeper.replicas, 1)
        assert cause in (await sleeper.told("ScaleToZeroRefused"))["message"]


async def test_a_lost_metric_puts_nothing_to_sleep_wakes_in_time_and_delays_no_other(town):
    gauges, soon = town.metrics.gauges, {"wake_after_metric_loss": "2s"}
    gauges |= {"failed": Gauge(status=500), "empty": Gauge(), "stale": Gauge(("0",), age_s=900)}
    gauges["hung"] = Gauge(("0",), delay_s=60)
    unread = [await town.awake(name) for name in ("failed", "empty", "stale", "hung")]
    blind, stoic = await asyncio.gather(
        town.asleep("blind", **soon), town.asleep("stoic", wake_after_metric_loss="never")
    )

    gauges["blind"] = gauges["stoic"] = Gauge(status=503)

    await so(stoic.standing, "MetricLost")
    assert "blind cannot be read (the API answered 503)" in (await blind.told("Woke"))["message"]
    assert (await stoic.condition())["status"] == "False"
    assert [await each.replicas() for each in (*unread, blind, stoic)] == [1, 1, 1, 1, 1, 0]
    assert town.metrics.requests["stoic"] > 2 * town.metrics.requests["hung"]


async def test_it_wakes_its_own_before_it_leaves_zero_to_an_hpa_with_a_minimum_of_zero(town):
    sleeper = await town.asleep("native")
    await so(sleeper.standing, "Asleep")

    town.metrics.gauges["native"] = Gauge(status=503)  # Or the HPA may undo the wake unseen.
    await town.sandbox.patch(sleeper.hpa, {"spec": {"minReplicas": 0}})

    assert "its minimum is now 0" in (await sleeper.told("Woke"))["message"]
    town.metrics.gauges["native"] = Gauge(("0",))
    await town.tidemark.logged("workload_slept", workload="Deployment/default/native", by_hpa=True)
    assert not await sleeper.is_marked()
    await so(sleeper.standing, "LeftToHPA")


async def test_sleepers_wake_after_a_crash_and_a_lost_database_and_a_persons_zero_stays(town):
    tidemark, shared = town.tidemark, metric("kept")
    town.metrics.set("kept", 0)
    kept, stripped, flipped, stray = await asyncio.gather(
        *(town.asleep(each, shared) for each in ("kept", "stripped", "flipped", crew("stray")))
    )
    tidemark.kill()
    await asyncio.to_thread(replay_logs, tidemark.folder)
    for file in tidemark.folder.glob("tidemark.db*"):
        file.unlink()
    await town.sandbox.delete(stray.hpa)
    await town.sandbox.patch(stripped.target, {"metadata": {"labels": {ASLEEP: None}}})
    await flipped.scale(2)
    await flipped.scale(0)
    kept.queue(30)

    tidemark.start()

    for sleeper, replicas in ((kept, 3), (stripped, 3), (stray, 1)):
        await so(sleeper.replicas, replicas)
    await so(flipped.is_marked, False)
    assert await flipped.replicas() == 0


async def test_release_wakes_every_sleeper_with_no_tidemark_running(town):
    both = await asyncio.gather(town.asleep("leaving", size=(2, 3)), town.asleep(crew("going")))
    await so(both[0].standing, "Asleep")
    town.tidemark.stop()

    try:
        done = await town.tidemark.attempt("release", f"--kubeconfig={town.sandbox.kubeconfig}")

        assert done.returncode == 0, done.stderr
        assert "Woke Deployment/default/leaving to 2." in done.stdout
        assert [await each.replicas() for each in both] == [2, 1]
        assert not any([await each.is_marked() or await each.standing() for each in both])
    finally:
        town.tidemark.start()

"""Replacements start first under the real ReplicaSet, disruption and garbage controllers."""

from services.kube.deployments import DEPLOYMENTS, KEPT_HASH
from services.kube.objects import PODS, Object
from tests.e2e.harness import (
    BRIEF,
    HASTY,
    add_running_group,
    deleted_by_name,
    eventually,
    leftovers,
    names,
    occupy,
)
from tests.e2e.tripwire import tripwire
from tests.fakes.builders import disruption_budget


async def test_a_single_pod_under_a_strict_budget_moves_with_no_gap_though_tidemark_is_killed(
    sandbox, embedded, tmp_path
):
    opted_in = {"tidemark.dev/start-first": "true"}
    await add_running_group(sandbox, "workers", 2, annotations=opted_in)
    busy, underused = names(sandbox.nodes())
    await occupy(sandbox, "big", busy, cpu="3")
    await occupy(sandbox, "web", underused, cpu="500m")
    await sandbox.create(disruption_budget("web"))
    [old], kube, web = sandbox.running("web"), sandbox.workload, DEPLOYMENTS.path("default/web")
    generation = (await kube.get(web, Object)).metadata.generation
    serving = set()
    sandbox.kubelet.pods.on_change.append(lambda _: serving.add(len(sandbox.running("web"))))
    sandbox.kubelet.start_s = 3600

    def pods():
        items = sandbox.kubelet.pods.items.values()
        return [each.metadata for each in items if each.metadata.labels.get("app") == "web"]

    def kill_at_the_first_detachment(moment, method, path, _body):
        if (moment, method) != ("after", "PATCH") or "/pods/" not in path or tidemark.kills:
            return False
        tidemark.kill()
        return True

    async with tripwire(sandbox.kubeconfig, tmp_path, kill_at_the_first_detachment) as kubeconfig:
        tidemark = embedded(*HASTY, *BRIEF, kubeconfig=kubeconfig)
        await eventually(lambda: tidemark.kills and len(pods()) == 2)
        detached = (await kube.get(PODS.path(old.metadata.key), Object)).metadata
        assert KEPT_HASH in detached.labels

        # The replacement never starts, and the removal is given up: the old pod is adopted again.
        paused = {"metadata": {"annotations": {"tidemark.dev/paused": "true"}}}
        group = sandbox.api.deployments.path("default/workers")
        await kube.patch(group, paused, version=None)
        tidemark.start()
        await eventually(lambda: [each.name for each in pods()] == [old.metadata.name])
        await eventually(lambda: not leftovers(sandbox))
        adopted = (await kube.get(PODS.path(old.metadata.key), Object)).metadata
        assert adopted.labels == old.metadata.labels
        assert [each.kind for each in adopted.owner_references] == ["ReplicaSet"]

        # The next removal is killed at the same point, and goes on to its end.
        sandbox.kubelet.start_s, tidemark.kills = 0, 0
        paused["metadata"]["annotations"]["tidemark.dev/paused"] = None
        await kube.patch(group, paused, version=None)
        await eventually(lambda: tidemark.kills and len(sandbox.running("web")) == 2)
        tidemark.start()
        await eventually(lambda: names(sandbox.machines()) == [busy])
        await tidemark.logged("removal_finished")

    assert deleted_by_name(sandbox) == [underused]
    assert [pod.spec.node_name for pod in sandbox.running("web")] == [busy]
    assert serving == {1, 2}
    assert (await kube.get(web, Object)).metadata.generation == generation
    assert len(await tidemark.events("detach_sent")) == 2

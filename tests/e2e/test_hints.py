"""The real scheduler fills new nodes as Tidemark planned them."""

from services.kube.objects import NODES, PODS
from tests.e2e.harness import eventually, names, work

STARTING = {"key": "example.com/agent-not-ready", "effect": "NoSchedule"}


async def test_nodes_that_join_one_by_one_get_their_planned_pods(sandbox, embedded):
    """Each node must take a pod of 1 core and one of 3, but the small pods head the queue."""

    async def nominations():
        pods = (await sandbox.workload.get(PODS.path("default/"), dict))["items"]
        unbound = (pod for pod in pods if not pod["spec"].get("nodeName"))
        return sorted(filter(None, (pod["status"].get("nominatedNodeName") for pod in unbound)))

    async def nominated_for(*nodes):
        while await nominations() != sorted(nodes * 2):
            changed.clear()
            await eventually(lambda: changed)

    async def change(node, **spec):
        await sandbox.workload.patch(NODES.path(node), {"spec": spec}, version=None)

    changed = []
    sandbox.controllers.manager.pods.on_change.append(changed.append)
    for app, cpu in (("small", "1"), ("large", "3")):
        await sandbox.create(work(app, 3, "workers", cpu=cpu))
        await eventually(lambda app=app: len(sandbox.pods(app)) == 3)
    tidemark = embedded()
    await tidemark.logged("nomination_right_checked")

    await sandbox.add_group("workers", hardware={"taints": [STARTING]})
    await eventually(lambda: [len(n.spec.taints) for n in sandbox.nodes()] == [1] * 3)
    first, second, third = names(sandbox.nodes())
    await nominated_for(first, second, third)
    why = await tidemark.cli("why", "pod", sandbox.pods("large")[0].metadata.key)
    assert "Tidemark hints that to the scheduler" in why

    await change(first, taints=None)
    await eventually(lambda: len(sandbox.running()) == 2)
    await nominated_for(second, third)
    await change(second, taints=None)
    await eventually(lambda: len(sandbox.running()) == 4)
    await nominated_for(third)
    await change(third, taints=None)

    await eventually(lambda: len(sandbox.running()) == 6)
    for app in ("small", "large"):
        assert sorted(pod.spec.node_name for pod in sandbox.pods(app)) == [first, second, third]
    assert sandbox.replicas("workers") == 3
    assert tidemark.stop() == [0]

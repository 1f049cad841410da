"""Gangs on the real API server. Its scheduler knows no gangs, and binds each pod that fits."""

from services.kube.objects import Resource
from services.sandbox.clusterapi import api
from tests.e2e.custom_resources import answers, installed
from tests.e2e.harness import HASTY, deleted_by_name, eventually, work

VOLCANO = Resource("scheduling.volcano.sh/v1beta1", "podgroups")
PLUGINS = Resource("scheduling.x-k8s.io/v1alpha1", "podgroups")


async def test_a_gang_is_bought_for_whole_and_keeps_its_nodes_until_it_ends(sandbox, embedded):
    group, kube = await sandbox.add_group("gpu", size=(0, 2)), sandbox.workload
    tidemark = embedded(*HASTY)
    first = work("a", 3, "gpu", cpu="800m", annotations={"scheduling.k8s.io/group-name": "a"})
    second = work("b", 3, "gpu", cpu="3", labels={"scheduling.x-k8s.io/pod-group": "b"})

    async with (
        installed(kube, VOLCANO, "PodGroup") as volcano,
        installed(kube, PLUGINS, "PodGroup") as plugins,
    ):
        await plugins("b", {"minMember": 3})
        await sandbox.create(second)
        await tidemark.logged("pods_judged")
        await eventually(lambda: len(sandbox.pods("b")) == 3)
        why = ("why", "pod", sandbox.pods("b")[0].metadata.name)
        await answers(lambda: tidemark.cli(*why), lambda said: "1 would find no room" in said)
        assert sandbox.replicas("gpu") == 0

        await sandbox.patch(group, {"metadata": {"annotations": {api.MAX_SIZE: "3"}}})
        await eventually(lambda: len(sandbox.running("b")) == 3)

        await volcano("a", {"minMember": 3})
        await sandbox.create(first)
        await eventually(lambda: len(sandbox.running("a")) == 3)
        await sandbox.scale(second, 0)
        why = ("why", "node", sandbox.nodes()[0].metadata.name)
        await answers(lambda: tidemark.cli(*why), lambda said: "is a member of a gang" in said)
        assert sandbox.replicas("gpu") == 3

    await eventually(lambda: len(sandbox.nodes()) == 1 and len(sandbox.running("a")) == 3)
    assert len(deleted_by_name(sandbox)) == 2

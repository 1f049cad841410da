"""Buffers are sized by the watcher's own code in a plan, so these cases cover both."""

import pytest

from services.sandbox.manifests import deployment, pod
from tests.unit.history.dumps import WORKERS, applied, group, owned, plain, plan, running, workload

API = "autoscaling.x-k8s.io/v1beta1"
FLAGS = dict.fromkeys(
    ("capacity_buffer_controller_enabled", "capacity_buffer_pod_injection_enabled"), True
)
WEB = {"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}}
CHUNK = {"podTemplateRef": {"name": "chunk"}}


def buffer(name="spare", **spec):
    return plain("CapacityBuffer", name, API, spec=spec)


def chunk(**options):
    return plain("PodTemplate", "chunk", template={"spec": pod("", cpu="3", **options)["spec"]})


def resource_quota(hard, used, **spec):
    status = {"hard": {"requests.cpu": hard}, "used": {"requests.cpu": used}}
    return applied(plain("ResourceQuota", "team", spec=spec, status=status))


async def bought(*objects, flags=FLAGS):
    return (await plan(group(size=(0, 50)), *objects, **flags)).grow.get(WORKERS, 0)


@pytest.mark.parametrize(
    ("spec", "nodes"),
    [
        (CHUNK | {"replicas": 2}, 2),
        (CHUNK | {"limits": {"cpu": "10"}}, 3),
        (CHUNK | {"replicas": 5, "limits": {"cpu": "7", "memory": "1Pi"}}, 2),
        (CHUNK | {"replicas": 2, "provisioningStrategy": "example.com/standby"}, 0),
        (WEB | {"percentage": 10}, 1),
        (WEB | {"percentage": 50, "replicas": 1}, 2),
        (WEB | {"percentage": 50, "replicas": 3}, 3),
        ({"scalableRef": {"apiGroup": "batch", "kind": "Job", "name": "j"}, "percentage": 200}, 2),
    ],
)
async def test_a_buffers_size(spec, nodes):
    job = workload("Job", "j", {"parallelism": 1}, "batch/v1", cpu="3")

    assert await bought(deployment("web", 4, cpu="3"), job, chunk(), buffer(**spec)) == 5 + nodes


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ({"replicas": 1}, "it needs a podTemplateRef or a scalableRef"),
        (CHUNK, "it needs replicas"),
        (CHUNK | {"limits": {"example.com/x": "1"}}, "none of the resources in its limits"),
        (CHUNK | {"limits": {"cpu": "lots"}}, "is not a quantity"),
        (CHUNK | {"replicas": 2**31 - 1}, "the most is 10,000"),
        ({"podTemplateRef": {"name": "../x"}, "replicas": 1}, "there is no PodTemplate"),
        ({"scalableRef": {"kind": "Pod", "name": "x"}, "replicas": 1}, "no kind Pod that can be"),
    ],
)
async def test_a_buffer_that_cannot_be_sized_says_why_and_stops_no_other(spec, why):
    made = await plan(group(), chunk(), buffer("bad", **spec), buffer(**CHUNK, replicas=1), **FLAGS)

    assert made.grow == {WORKERS: 1}
    assert [note for note in made.notes if "default/bad" in note and why in note]


@pytest.mark.parametrize(
    ("scopes", "nodes"),
    [
        ({}, 3),
        ({"scopes": ["BestEffort"]}, 4),
        ({"scopes": ["NotTerminating", "NotBestEffort"]}, 3),
        ({"scopes": ["PriorityClass"]}, 3),
        *(
            ({"scopeSelector": {"matchExpressions": [term]}}, nodes)
            for operator, nodes in (("In", 3), ("NotIn", 4))
            for term in [{"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}]
        ),
    ],
)
async def test_buffers_share_what_the_resource_quotas_that_cover_them_leave(scopes, nodes):
    buffers = [buffer(name, **CHUNK, replicas=2) for name in "ab"]
    template = chunk(priorityClassName="high")

    assert await bought(template, resource_quota("12", "2", **scopes), *buffers) == nodes


async def test_a_buffer_is_like_its_workloads_real_pods():
    web = applied(deployment("web", 1, cpu="100m"))
    revision = web | {"kind": "ReplicaSet", "metadata": web["metadata"] | {"name": "web-7d9"}}
    pods = owned(revision, "Deployment", "web"), running("web", "workers-0", cpu="3")
    objects = group(nodes=1), web, *pods, buffer(**WEB, replicas=2)

    assert (await plan(*objects, **FLAGS)).grow == {WORKERS: 2}


@pytest.mark.parametrize(("ready", "nodes"), [("True", 2), ("False", 0)])
async def test_without_the_controller_a_buffer_is_what_its_status_says(ready, nodes):
    conditions = [{"type": "ReadyForProvisioning", "status": ready}]
    theirs = buffer(**WEB, replicas=9) | {
        "status": CHUNK | {"replicas": 2, "conditions": conditions}
    }
    flags = {"capacity_buffer_pod_injection_enabled": True}

    assert await bought(chunk(), theirs, flags=flags) == nodes


@pytest.mark.parametrize(
    ("is_on", "operator", "nodes"),
    [(True, "DoesNotExist", 2), (False, "DoesNotExist", 5), (True, "Near", 5)],
)
async def test_a_plan_keeps_within_the_valid_quotas(is_on, operator, nodes):
    spec = {
        "selector": {"matchExpressions": [{"key": "spot", "operator": operator}]},
        "limits": {"resources": {"nodes": 2}},
    }
    objects = plain("CapacityQuota", "cap", API, spec=spec), deployment("web", 5, cpu="3")

    assert await bought(*objects, flags={"capacity_quotas_enabled": is_on}) == nodes

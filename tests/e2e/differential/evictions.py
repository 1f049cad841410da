"""Random pods and PodDisruptionBudgets, with statuses that no controller will correct."""

from random import Random

from services.kube.objects import BUDGETS, PODS
from services.sandbox import manifests

APPS = "abcdef"


async def build_pods_and_budgets(kube, namespace, seed):
    rng = Random(seed)
    for number in range(24):
        await _add_pod(kube, rng, namespace, f"pod-{number}")
    selectors = [{"matchLabels": {"app": app}} for app in APPS[1:]]
    either = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a", "b"]}]}
    # An empty selector matches every pod, and a missing one none.
    selectors = [{}, selectors[0]] if seed % 4 == 3 else [either, None, *selectors]
    for number, selector in enumerate(selectors):
        await _add_budget(kube, rng, namespace, f"budget-{number}", selector)


async def _add_pod(kube, rng, namespace, name):
    labels = {"app": rng.choice(APPS)}
    pod = manifests.pod(name, namespace=namespace, labels=labels, nodeName="some-node")
    await kube.create(PODS.path(f"{namespace}/"), pod)
    ready = rng.choice(["True", "True", "False", "Unknown", None])
    status = {
        "phase": rng.choice(["Pending", "Unknown", *["Running"] * 5]),
        "conditions": [{"type": "Ready", "status": ready}] if ready else [],
    }
    path = PODS.path(f"{namespace}/{name}")
    await kube.patch(f"{path}/status", {"status": status}, version=None)
    if rng.random() < 0.1:
        await kube.delete(path)


async def _add_budget(kube, rng, namespace, name, selector):
    policy = rng.choice([None, "IfHealthyBudget", "AlwaysAllow"])
    spec = {"selector": selector, "minAvailable": 1, "unhealthyPodEvictionPolicy": policy}
    await kube.create(BUDGETS.path(f"{namespace}/"), {"metadata": {"name": name}, "spec": spec})
    unconfirmed = range(rng.choice([0, 0, 0, 1, 2000, 2001]))
    status = {
        "observedGeneration": rng.choice([0, 1, 1, 1]),
        "disruptionsAllowed": rng.choice([0, 1, 2]),
        "currentHealthy": rng.randrange(3),
        "desiredHealthy": rng.randrange(3),
        "disruptedPods": {f"gone-{n}": "2030-01-01T00:00:00Z" for n in unconfirmed},
    }
    path = BUDGETS.path(f"{namespace}/{name}")
    await kube.patch(f"{path}/status", {"status": status}, version=None)


async def is_evictable(kube, pod):
    """Asks the Eviction API, in a dry run."""
    eviction = b'{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "%s"}}'
    body = eviction % pod.partition("/")[2].encode()
    path = f"{PODS.path(pod)}/eviction"
    reply = await kube.transport.request("POST", path, {"dryRun": "All"}, body)
    assert reply.status in (201, 403, 429, 500), reply
    return reply.status == 201

"""Has the real API server deny evictions, by a ValidatingAdmissionPolicy."""

import asyncio
from contextlib import asynccontextmanager

from services.kube.client import Denied
from services.kube.objects import PODS, Resource
from tests.e2e.harness import PATIENCE_S

POLICY = "no-evictions"
POLICIES = Resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicies")
BINDINGS = Resource("admissionregistration.k8s.io/v1", "validatingadmissionpolicybindings")


@asynccontextmanager
async def denying_evictions(sandbox, app, message="these pods stay"):
    """Yields once the policy is in force for the pods of `app`, of which one must be running."""
    kube, meta = sandbox.workload, {"name": POLICY}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    check = {"expression": f"!request.name.startsWith('{app}-')", "reason": "Forbidden"}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/eviction"]}]},
        "validations": [check | {"message": message}],
    }
    binding = {"policyName": POLICY, "validationActions": ["Deny"]}
    await kube.create(POLICIES.path(), {"metadata": meta, "spec": policy})
    await kube.create(BINDINGS.path(), {"metadata": meta, "spec": binding})
    try:
        async with asyncio.timeout(PATIENCE_S):
            while await _may_evict(kube, sandbox.running(app)[0].metadata):
                await asyncio.sleep(0.1)
        yield
    finally:
        await kube.delete(BINDINGS.path(POLICY))
        await kube.delete(POLICIES.path(POLICY))


async def _may_evict(kube, pod):
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"dryRun": ["All"]},
    }
    try:
        await kube.create(f"{PODS.path(pod.key)}/eviction", eviction)
    except Denied:
        return False
    return True

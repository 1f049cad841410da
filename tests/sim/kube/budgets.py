"""The disruption controller, and the Eviction API that it feeds."""

from tests.sim.kube.pods import is_serving
from tests.sim.kube.selectors import has_labels
from tests.sim.kube.storage import Rejected

BUDGETS = "poddisruptionbudgets"


def evict(storage, key, options):
    pod = storage.get("pods", key)
    for budget in storage[BUDGETS].values():
        covered = has_labels(pod, budget["spec"]["selector"]["matchLabels"])
        if covered and _is_guarded(pod, budget) and disruptions_allowed(storage, budget) < 1:
            raise Rejected(429, "Cannot evict pod as it would violate the pod's disruption budget.")
    storage.evicting = True
    try:
        storage.delete("pods", key, options)
    finally:
        storage.evicting = False


def _is_guarded(pod, budget):
    if budget["spec"].get("unhealthyPodEvictionPolicy") != "AlwaysAllow":
        return is_serving(pod)
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return is_serving(pod) and conditions.get("Ready") == "True"


def disruptions_allowed(storage, budget):
    labels = budget["spec"]["selector"]["matchLabels"]
    healthy = sum(is_serving(pod) and has_labels(pod, labels) for pod in storage["pods"].values())
    wanted = storage["replicasets"][f"default/{budget['metadata']['name']}"]["spec"]["replicas"]
    return max(0, min(healthy, healthy - wanted + budget["spec"]["maxUnavailable"]))


def publish_budgets(storage):
    for key, budget in list(storage[BUDGETS].items()):
        status = {
            "disruptionsAllowed": disruptions_allowed(storage, budget),
            "observedGeneration": budget["metadata"]["generation"],
        }
        storage.patch(BUDGETS, key, {"status": status})

"""Deployments of one revision each, and ReplicaSets that let go of pods and adopt them by label.

Demand scales a ReplicaSet, and its Deployment follows.
"""

from tests.sim.kube.pods import controller_of, is_serving, labels_of
from tests.sim.kube.storage import is_deleting, key_of, merge
from tests.sim.loop import Debounced

HASH = "pod-template-hash"
NOTES = "deployment.kubernetes.io"


class DeploymentController:
    def __init__(self, cluster):
        self._storage, self._controllers = cluster.storage, cluster.controllers
        kinds = cluster.server.kinds
        kinds["apps/v1"] = kinds["apps/v1"] | {"deployments": "Deployment"}
        self._wake = Debounced(cluster.loop, 0.2, self._sync)
        for plural in ("pods", "replicasets"):
            self._storage.listeners[plural].append(self._wake)

    def create(self, manifest, surge):
        rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge}}
        spec = {
            "strategy": rolling if surge else {"type": "Recreate"},
            "progressDeadlineSeconds": 60,
        }
        deployment = self._storage.create("deployments", merge(manifest, {"spec": spec}))
        labels, count = {HASH: "v1"}, manifest["spec"]["replicas"]
        notes = {
            f"{NOTES}/desired-replicas": str(count),
            f"{NOTES}/max-replicas": str(count + surge),
        }
        own = {
            "kind": "ReplicaSet",
            "metadata": {
                "labels": labels,
                "annotations": notes,
                "ownerReferences": [_ref(deployment)],
            },
            "spec": {
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}},
            },
        }
        self._storage.create("replicasets", merge(manifest, own))

    def surge_of(self, name):
        strategy = self._storage["deployments"][f"default/{name}"]["spec"]["strategy"]
        return strategy.get("rollingUpdate", {}).get("maxSurge", 0)

    def refuse_pods(self, names):
        """As a ResourceQuota would."""
        self._controllers.refuse(names)
        self._wake(None)

    def _sync(self):
        for key in self._storage["deployments"]:
            owner = self._storage["replicasets"][key]
            name, wanted = owner["metadata"]["name"], owner["spec"]["replicas"]
            pods = [p for p in self._storage["pods"].values() if labels_of(p).get("app") == name]
            own = [pod for pod in pods if not is_deleting(pod) and self._claim(owner, pod)]
            is_refused = name in self._controllers.refused and len(own) < wanted
            status = {
                "availableReplicas": sum(map(is_serving, own)),
                "conditions": [{"type": "ReplicaFailure", "status": "True"}] * is_refused,
            }
            self._storage.patch(
                "deployments", key, {"spec": {"replicas": wanted}, "status": status}
            )

    def _claim(self, owner, pod):
        is_selected = HASH in labels_of(pod)
        if is_selected != (controller_of(pod) == "ReplicaSet"):
            others = [
                o for o in pod["metadata"].get("ownerReferences", ()) if not o.get("controller")
            ]
            owners = [*others, *[_ref(owner)] * is_selected]
            self._storage.patch("pods", key_of(pod), {"metadata": {"ownerReferences": owners}})
        return is_selected


def _ref(owner):
    meta = owner["metadata"]
    return {"kind": owner["kind"], "name": meta["name"], "uid": meta["uid"], "controller": True}

"""What a Cluster Autoscaler leaves to be seen, written apart from the code that reads it."""

from datetime import timedelta

HARD, SOFT = "ToBeDeletedByClusterAutoscaler", "DeletionCandidateOfClusterAutoscaler"
UPDATED = "cluster-autoscaler.kubernetes.io/last-updated"
DOOMED = "cluster.x-k8s.io/delete-machine"


def go_time(at):
    return f"{at:%Y-%m-%d %H:%M:%S.%f}123 +0000 UTC"


def status_map(at, groups, namespace="kube-system"):
    listed = "".join(f"- name: {name}\n  health:\n    status: Healthy\n" for name in groups)
    status = f"time: {go_time(at)}\nautoscalerStatus: Running\nnodeGroups:\n{listed}"
    metadata = {
        "name": "cluster-autoscaler-status",
        "namespace": namespace,
        "annotations": {UPDATED: go_time(at)},
    }
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": metadata,
        "data": {"status": status},
    }


def marks(at, *keys, ago=timedelta(0)):
    """A patch for a node."""
    effects = {HARD: "NoSchedule", SOFT: "PreferNoSchedule"}
    value = str(int((at - ago).timestamp()))
    taints = [{"key": key, "value": value, "effect": effects[key]} for key in keys]
    return {"spec": {"taints": taints} | ({"unschedulable": True} if HARD in keys else {})}


def lease(at, namespace, name="cluster-autoscaler", holder="host", manager="cluster-autoscaler"):
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": namespace, "name": name, "managedFields": [{"manager": manager}]},
        "spec": {
            "holderIdentity": holder,
            "leaseDurationSeconds": 15,
            "renewTime": at.isoformat(timespec="microseconds"),
        },
    }

"""Reading pods and nodes, as the simulator's own controllers and checkers need to."""

from functools import cache

from tests.sim.kube.storage import is_deleting

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


@cache
def millicores(quantity):
    return int(quantity[:-1]) if quantity.endswith("m") else int(quantity) * 1000


def cpu_of(pod):
    """Simulated pods differ only in CPU; memory is always ample."""
    return millicores(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])


def node_of(pod):
    return pod["spec"].get("nodeName", "")


def controller_of(pod):
    return next((owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())), None)


def is_daemon(pod):
    return controller_of(pod) == "DaemonSet"


def is_pinned(pod):
    """Whether no autoscaler may evict it."""
    refuses = pod["metadata"].get("annotations", {}).get(SAFE_TO_EVICT) == "false"
    return refuses or controller_of(pod) is None


def is_serving(pod):
    return pod["status"]["phase"] == "Running" and not is_deleting(pod)


def is_ready(node):
    return node["status"]["conditions"][0]["status"] == "True"


def taints_of(node):
    return node["spec"].get("taints") or []


def accepts(labels, taints, pod):
    """Whether a node like this would take the pod, if it had room."""
    spec = pod["spec"]
    tolerated = [toleration.get("key") for toleration in spec.get("tolerations", ())]
    return spec.get("nodeSelector", {}).items() <= labels.items() and all(
        taint["effect"] == "PreferNoSchedule" or taint["key"] in tolerated or None in tolerated
        for taint in taints
    )


def workloads_on(storage, node):
    """The pods that a drain must move, whether or not they have been told to stop."""
    return [pod for pod in storage["pods"].values() if node_of(pod) == node and not is_daemon(pod)]

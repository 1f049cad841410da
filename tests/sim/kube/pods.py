"""Reading pods and nodes, as the simulator's own controllers and checkers need to."""

from functools import cache

from tests.sim.kube.storage import is_deleting

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
UNITS = {"Mi": 2**20, "Gi": 2**30}


@cache
def _amount(resource, quantity):
    if resource == "cpu":
        return int(quantity[:-1]) if quantity.endswith("m") else int(quantity) * 1000
    return int(quantity[:-2]) * UNITS[quantity[-2:]] if quantity[-2:] in UNITS else int(quantity)


def amounts_of(quantities):
    """In millicores and bytes."""
    return {name: _amount(name, quantity) for name, quantity in quantities.items()}


def requests_of(pod):
    return amounts_of(pod["spec"]["containers"][0]["resources"]["requests"])


def cpu_of(pod):
    return requests_of(pod)["cpu"]


def ports_of(pod):
    ports = pod["spec"]["containers"][0].get("ports", ())
    return {(port["hostPort"], port["protocol"]) for port in ports}


def claims_of(pod):
    volumes = pod["spec"].get("volumes", ())
    return [f"default/{volume['persistentVolumeClaim']['claimName']}" for volume in volumes]


def mounting(claims):
    """The part of a pod's spec that uses these PersistentVolumeClaims."""
    return {"volumes": [{"name": c, "persistentVolumeClaim": {"claimName": c}} for c in claims]}


def terms_of(pod, kind):
    """`kind` is "podAffinity" or "podAntiAffinity"."""
    return pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, ())


def labels_of(item):
    return item["metadata"].get("labels", {})


def node_of(pod):
    return pod["spec"].get("nodeName", "")


def controller_of(pod):
    owners = pod["metadata"].get("ownerReferences", ())
    return next((owner["kind"] for owner in owners if owner.get("controller")), None)


def is_detached(pod):
    return "tidemark.dev/pod-template-hash" in labels_of(pod)


def is_daemon(pod):
    return controller_of(pod) == "DaemonSet"


def is_pinned(pod):
    """Whether no autoscaler may evict it."""
    refuses = pod["metadata"].get("annotations", {}).get(SAFE_TO_EVICT) == "false"
    return refuses or not (controller_of(pod) or is_detached(pod))


def is_serving(pod):
    return pod["status"]["phase"] == "Running" and not is_deleting(pod)


def is_finished(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_ready(node):
    return node["status"]["conditions"][0]["status"] == "True"


def taints_of(node):
    return node["spec"].get("taints") or []


def accepts(labels, taints, pod):
    """Whether a node like this would take the pod, if it had room."""
    return pod["spec"].get("nodeSelector", {}).items() <= labels.items() and tolerates(pod, taints)


def tolerates(pod, taints):
    tolerated = [toleration.get("key") for toleration in pod["spec"].get("tolerations", ())]
    return all(
        taint["effect"] == "PreferNoSchedule" or taint["key"] in tolerated or None in tolerated
        for taint in taints
    )


def workloads_on(storage, node):
    """The pods that a drain must move, whether or not they have been told to stop."""
    pods = (pod for pod in storage["pods"].values() if node_of(pod) == node)
    return [pod for pod in pods if not (is_daemon(pod) or is_finished(pod))]

"""A large cluster as the API server would send it, made up as it is read.

There are 50 nodes a group and 30 pods a node. Each workload has 50 replicas; a fifth of them
spread over zones or keep to one pod a node, and a fifth have a budget. Three nodes in ten are
under the scale-down threshold.
"""

import random
from functools import cache

import msgspec

from services.sandbox import manifests
from tests.fakes import builders

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
CREATED = "2020-01-01T00:00:00Z"
NODES_A_GROUP = REPLICAS = 50
DAEMONS, APPS_A_NODE = ("logs", "network"), 28
MACHINES = [(16, 64)] * 5 + [(16, 128)] * 2 + [(32, 128)] * 2 + [(32, 256)]
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}

encode = msgspec.json.encode


class Fleet:
    def __init__(self, nodes):
        self.size, self.groups = nodes, nodes // NODES_A_GROUP
        self.pod_count = nodes * (APPS_A_NODE + len(DAEMONS))

    def hardware(self, group):
        cores, gib = MACHINES[group % len(MACHINES)]
        labels = {"pool": f"group-{group}", ZONE: "abc"[group % 3], "type": f"c{cores}m{gib}"}
        return str(cores), f"{gib}Gi", {**labels, "kubernetes.io/os": "linux"}

    def node(self, number):
        cpu, memory, labels = self.hardware(number % self.groups)
        name, room = f"node-{number}", {"cpu": cpu, "memory": memory, "pods": "110"}
        labels |= {HOST: name, "kubernetes.io/arch": "amd64"}
        images = [{"names": [f"images.example/app-{n}@sha256:{n:064}"]} for n in range(40)]
        ready = [{"type": "Ready", "status": "True"}]
        status = {"capacity": room, "allocatable": room, "conditions": ready, "images": images}
        spec = {"providerID": f"bench://{name}"}
        return encode({"metadata": _meta(name, labels=labels), "spec": spec, "status": status})

    def machine_set(self, group):
        name, annotations = f"group-{group}", manifests.capacity_annotations(*self.hardware(group))
        made = builders.machine_set(
            name, replicas=NODES_A_GROUP, size=(0, 200), annotations=annotations
        )
        made["metadata"] |= _meta(name)
        return encode({**made, "status": {"replicas": NODES_A_GROUP}})

    def machine(self, number):
        name, group = f"node-{number}", f"group-{number % self.groups}"
        template = builders.machine_set(group)["spec"]["template"]
        owners = [{"kind": "MachineSet", "name": group, "uid": group, "controller": True}]
        meta = _meta(name, namespace="default", ownerReferences=owners, **template["metadata"])
        spec = {**template["spec"], "providerID": f"bench://{name}"}
        return encode({"metadata": meta, "spec": spec, "status": {"nodeRef": {"name": name}}})

    def pod(self, number, generation=0):
        """A later generation is the pod that replaces it in a rollout."""
        slot, place = divmod(number, self.size)
        node = f"node-{(place + 17 * slot) % self.size}"
        app = number // REPLICAS if slot < APPS_A_NODE else DAEMONS[slot - APPS_A_NODE]
        return _stamped(_running(app), f"{number}-{generation}", node)

    def daemon_set(self, number):
        made = builders.daemon_set(DAEMONS[number], namespace="kube-system")
        made["metadata"] |= _meta(DAEMONS[number])
        return encode(made)

    @property
    def budget_count(self):
        return self.size * APPS_A_NODE // REPLICAS // 5

    def budget(self, number):
        app = 5 * number + 2
        made = builders.disruption_budget(f"app-{app}", namespace=_namespace(app))
        made["metadata"] |= _meta(f"app-{app}")
        return encode({**made, "status": {"disruptionsAllowed": 25}})


def pending_pod(app, number, cores=None):
    """Of a workload that has no pod running. It asks for 0.5 to 5 cores, unless told."""
    return _stamped(_pending(app, cores), f"new-{number}", "")


def _stamped(template, suffix, node):
    return template.replace(b"SUFFIX", suffix.encode()).replace(b"NODE", node.encode())


@cache
def _running(app):
    if app in DAEMONS:
        return _template(app, "kube-system", "DaemonSet", 100, 64, {}, [])
    rng = random.Random(app)
    millicores, mib = rng.randrange(200, 701, 50), rng.randrange(512, 2049, 256)
    name = f"app-{app}"
    return _template(name, _namespace(app), "ReplicaSet", millicores, mib, _rules(app, name), [])


@cache
def _pending(app, cores):
    rng, name = random.Random(-app), f"new-{app}"
    millicores = cores * 1000 if cores else rng.randrange(500, 5001, 250)
    mib = millicores * rng.randrange(1, 8)
    rules = _rules(app, name) | ({"nodeSelector": {ZONE: "abc"[app % 3]}} if app % 5 == 3 else {})
    return _template(name, _namespace(app), "ReplicaSet", millicores, mib, rules, [UNSCHEDULABLE])


def _namespace(app):
    return f"team-{app % 47}"


def _rules(app, name):
    own = {"labelSelector": {"matchLabels": {"app": name}}}
    if app % 10 == 0:
        spread = {**own, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        return {"topologySpreadConstraints": [spread]}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{**own, "topologyKey": HOST}]}
    return {"affinity": {"podAntiAffinity": apart}} if app % 10 == 5 else {}


def _template(app, namespace, owner, millicores, mib, rules, conditions):
    """About 7 KB, most of it env, managed fields and status, as in a real pod."""
    requests = {"cpu": f"{millicores}m", "memory": f"{mib}Mi"}
    env = [{"name": f"SETTING_NUMBER_{n}", "value": f"{app}-{n:040}"} for n in range(30)]
    mounts = [{"name": "token-SUFFIX", "mountPath": "/var/run/secrets", "readOnly": True}]
    probe = {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 10}
    container = {"name": "main", "image": f"images.example/{app}:1.2.3", "env": env}
    container |= {"resources": {"requests": requests}, "ports": [{"containerPort": 8080}]}
    container |= {"volumeMounts": mounts, "readinessProbe": probe, "livenessProbe": probe}
    fields = {
        f'k:{{"name":"{each["name"]}"}}': {".": {}, "f:name": {}, "f:value": {}} for each in env
    }
    meta = _meta(
        f"{app}-SUFFIX",
        namespace=namespace,
        labels={"app": app, "pod-template-hash": "5d8f7c9b6d", "team": namespace},
        annotations={"prometheus.io/scrape": "true", "checksum/config": "0" * 64},
        ownerReferences=[{"kind": owner, "name": app, "uid": app, "controller": True}],
        managedFields=[{"manager": "kube-controller-manager", "fieldsV1": {"f:env": fields}}],
    )
    tolerations = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute"}
        for key in ("not-ready", "unreachable")
    ]
    volumes = [{"name": "token-SUFFIX", "projected": {"sources": [{"serviceAccountToken": {}}]}}]
    spec = {"nodeName": "NODE", "containers": [container], "tolerations": tolerations}
    status = {"phase": "Pending", "conditions": conditions} if conditions else _status(requests)
    return encode(
        {"metadata": meta, "spec": {**spec, "volumes": volumes, **rules}, "status": status}
    )


def _status(requests):
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": CREATED} for kind in kinds]
    container = {"name": "main", "containerID": f"containerd://SUFFIX{0:058}", "ready": True}
    container |= {"resources": {"requests": requests}, "allocatedResources": requests}
    return {"phase": "Running", "conditions": conditions, "containerStatuses": [container]}


def _meta(name, **fields):
    return {
        "name": name,
        "uid": name,
        "resourceVersion": "1",
        "creationTimestamp": CREATED,
        **fields,
    }

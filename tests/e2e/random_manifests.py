"""Seeded manifests as people write them, mistakes included. Each workload has its own namespace."""

import copy
import random

from services.sandbox.manifests import namespaced

KINDS = {
    "Deployment": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
    "ReplicaSet": "apps/v1",
    "ReplicationController": "v1",
    "DaemonSet": "apps/v1",
    "Pod": "v1",
}
NAME = "app"
NODE_LABELS = {"disk": "ssd", "sandbox": "yes"}
MADE_UP_LABELS = (
    "pod-template-hash",
    "controller-revision-hash",
    "batch.kubernetes.io/controller-uid",
)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SIZES = {"cpu": ("100m", "250m", 0.5, 1, "2"), "memory": ("64Mi", "200M", "512Mi", "1Gi", "2Gi")}
LOCKED_DOWN = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
ODD_CONTAINERS = (
    {"image": ""},
    {"name": "Main"},
    {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
    {"ports": [{"containerPort": 80, "hostPort": 8080}]},
    {"ports": [{"containerPort": 80}]},
    {"ports": [{"containerPort": 80, "protocol": "tcp"}]},
    {"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}},
    {"resources": {"requests": {"example.com/gpu": 1}}},
    {"resources": {"limits": {"example.com/gpu": 1}}},
    {"resources": {"limits": {"example.com/gpu": 0.5}}},
    {"resources": {"limits": {"gpu": 1}}},
    {"resources": {"limits": {"hugepages-2Mi": "4Mi"}}},
    {"resources": {"limits": {"hugepages-2Mi": "4Mi", "cpu": 1}}},
    {"resources": {"requests": {"cpu": 0, "ephemeral-storage": "1Gi"}}},
    {"securityContext": {"privileged": True}},
    {"securityContext": LOCKED_DOWN | {"runAsUser": 0}},
    {"securityContext": LOCKED_DOWN | {"capabilities": {"drop": ["ALL"], "add": ["KILL"]}}},
    {"securityContext": {"capabilities": {"add": ["NET_ADMIN"]}}},
    {"securityContext": {"seccompProfile": {"type": "Unconfined"}}},
)
ODD_SPECS = (
    {"hostNetwork": True},
    {"hostPID": True},
    {"priority": 7},
    {"preemptionPolicy": "Never"},
    {"overhead": {"cpu": "100m"}},
    {"activeDeadlineSeconds": 9000},
    {"restartPolicy": "OnFailure"},
    {"serviceAccountName": "robot"},
    {"serviceAccount": "nobody"},
    {"priorityClassName": "missing"},
    {"runtimeClassName": "missing"},
    {"schedulingGates": [{"name": "wait"}]},
    {"terminationGracePeriodSeconds": 5},
    {"nodeSelector": {"disk": "very fast"}},
    {"nodeSelector": {"sandbox": "no"}, "runtimeClassName": "sandboxed"},
    {"tolerations": [{"operator": "Exists"}]},
    {"tolerations": [{"key": "gpu", "operator": "Exists", "value": "yes"}]},
    {"tolerations": [{"key": "gpu", "effect": "NoSchedule", "tolerationSeconds": 5}]},
    {"tolerations": [{"key": "node.kubernetes.io/not-ready", "value": "other"}]},
    {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": []}}}},
    {"affinity": {"podAffinity": {REQUIRED: [{"labelSelector": {}}]}}},
    {"volumes": [{"name": "host", "hostPath": {"path": "/tmp"}}]},
    {"volumes": [{"name": "share", "nfs": {"server": "files", "path": "/"}}]},
    {"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "1"}]}},
    {"resources": {"limits": {"cpu": 2}}},
    {"resources": {"requests": {"cpu": 1, "memory": "1Gi"}}},
    {"resources": {"requests": {"cpu": 3}, "limits": {"cpu": 4, "memory": "4Gi"}}},
)
QUOTAS = (
    {"pods": 2},
    {"count/pods": 1},
    {"cpu": 2},
    {"requests.cpu": "1500m", "requests.memory": "3Gi"},
    {"limits.cpu": 4},
    {"limits.memory": "3Gi"},
    {"requests.example.com/gpu": 1},
)
CLAIM_QUOTAS = (
    {"persistentvolumeclaims": 0},
    {"requests.storage": "500Mi"},
    {"late.storageclass.storage.k8s.io/persistentvolumeclaims": 0},
)


def cluster_wide(api_version, kind, name, annotations=None, labels=None, **fields):
    metadata = {"name": name, "annotations": annotations or {}, "labels": labels or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


class RandomManifests:
    """`settings` must exist before `workloads`. `changes` are applied once those have settled."""

    def __init__(self, seed, size):
        self._rng = random.Random(seed)
        self.default_priority = self._pick("", "low", "high")
        self.default_storage = self._pick(None, "late", "early")
        self.classes = [*self._classes()]
        self.settings, self.workloads = [], []
        for number in range(size):
            namespace, kind = f"seed-{seed}-{number}", self._pick(*KINDS, *list(KINDS)[:3])
            self.settings += self._settings(namespace, kind)
            self.workloads.append(self._workload(namespace, kind))
        self.changes = [*filter(None, map(self._changed, self.workloads))]

    def _pick(self, *choices):
        return copy.deepcopy(self._rng.choice(choices))

    def _maybe(self, chance, *choices):
        return self._pick(*choices) if self._rng.random() < chance else {}

    def _classes(self):
        for name, value, policy in (("low", -5, "Never"), ("high", 900, "PreemptLowerPriority")):
            fields = {"globalDefault": name == self.default_priority, "preemptionPolicy": policy}
            yield cluster_wide("scheduling.k8s.io/v1", "PriorityClass", name, value=value, **fields)
        scheduling = {"nodeSelector": {"sandbox": "yes"}, "tolerations": [{"key": "sandbox"}]}
        yield cluster_wide(
            "node.k8s.io/v1",
            "RuntimeClass",
            "sandboxed",
            handler="sandboxed",
            overhead={"podFixed": {"cpu": "100m"}},
            scheduling=scheduling,
        )
        for name, mode in (("late", "WaitForFirstConsumer"), ("early", "Immediate")):
            is_default = str(name == self.default_storage).lower()
            notes = {"storageclass.kubernetes.io/is-default-class": is_default}
            fields = {"provisioner": "example.com", "volumeBindingMode": mode}
            yield cluster_wide("storage.k8s.io/v1", "StorageClass", name, notes, **fields)

    def _settings(self, namespace, kind):
        enforce = "pod-security.kubernetes.io/enforce"
        labels = self._maybe(0.25, {enforce: "baseline"}, {enforce: "restricted"})
        if self._maybe(0.97, True):
            yield cluster_wide("v1", "Namespace", namespace, labels=labels)
        else:
            return
        account = {"name": "robot", "namespace": namespace}
        yield {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account}
        if self._maybe(0.5, True):
            yield namespaced("v1", "LimitRange", "sizes", namespace, {"limits": self._limits()})
        if quota := self._maybe(0.3, *QUOTAS, *(CLAIM_QUOTAS if kind == "StatefulSet" else ())):
            yield namespaced("v1", "ResourceQuota", "quota", namespace, self._scoped(quota))
        if kind in ("Deployment", "StatefulSet") and self._maybe(0.25, True):
            target = {"apiVersion": "apps/v1", "kind": kind, "name": NAME}
            spec = {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": self._pick(2, 9)}
            yield namespaced("autoscaling/v2", "HorizontalPodAutoscaler", NAME, namespace, spec)

    def _scoped(self, hard):
        scopes = [{"scopes": ["NotTerminating"]}, {"scopes": ["NotBestEffort"]}]
        for operator in ("In", "NotIn"):
            scope = {"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}
            scopes.append({"scopeSelector": {"matchExpressions": [scope]}})
        return {"hard": hard} | ({} if hard in CLAIM_QUOTAS else self._maybe(0.3, *scopes))

    def _limits(self):
        limit = {"type": "Container"}
        for name, sizes in SIZES.items():
            rising = sorted(self._rng.choices(range(5), k=2))
            steps = zip(("min", "defaultRequest", "default", "max"), (0, *rising, 4), strict=True)
            for part, step in steps:
                if self._maybe(0.3, True):
                    limit.setdefault(part, {})[name] = sizes[step]
        limit |= self._maybe(0.1, {"maxLimitRequestRatio": {"cpu": 4}})
        other = self._maybe(
            0.25,
            {"type": "Pod", "max": {"cpu": 3}},
            {"type": "Pod", "min": {"memory": "200M"}},
            {"type": "PersistentVolumeClaim", "max": {"storage": "2Gi"}},
        )
        return [limit, *filter(None, [other])]

    def _workload(self, namespace, kind):
        labels, pod = {"app": NAME}, self._pod_spec(kind)
        if kind == "Pod":
            return namespaced("v1", kind, NAME, namespace, pod, labels)
        spec = {"template": {"metadata": {"labels": labels}, "spec": pod}}
        if kind == "Job":
            spec |= self._maybe(0.7, *({"parallelism": n} for n in (0, 2, 3, 4)))
            spec |= self._maybe(0.6, *({"completions": n} for n in (0, 2, 3, 5)))
            spec |= self._maybe(0.4, {"suspend": True}, *[{"completionMode": "Indexed"}] * 2)
        elif kind != "ReplicationController":
            spec["selector"] = self._maybe(0.97, {"matchLabels": labels}) or self._pick(
                {}, {"matchLabels": {"app": "other"}}
            )
        if kind not in ("Job", "DaemonSet"):
            spec |= self._maybe(0.85, *({"replicas": n} for n in (0, 1, 2, 3, 3, 4)))
        # No pod becomes ready here, so no controller may wait for one.
        if kind == "Deployment":
            spec |= {"strategy": {"type": "Recreate"}} | self._maybe(0.08, {"paused": True})
        if kind == "StatefulSet":
            spec |= {"podManagementPolicy": "Parallel"}
            spec |= self._maybe(0.3, {"ordinals": {"start": 9}})
            claims = [{"metadata": {"name": "data"}, "spec": self._claim()}]
            spec |= self._maybe(0.8, {"volumeClaimTemplates": claims})
        return namespaced(KINDS[kind], kind, NAME, namespace, spec)

    def _changed(self, workload):
        kind, changed = workload["kind"], copy.deepcopy(workload)
        if kind in ("Job", "DaemonSet", "Pod"):
            return None
        changed["spec"]["replicas"] = self._pick(0, 1, 2, 5)
        if kind == "Deployment" and self._maybe(0.5, True):
            changed["spec"]["template"]["spec"].setdefault("nodeSelector", {})["moved"] = "yes"
        if kind == "StatefulSet":
            changed["spec"] |= self._maybe(0.3, {"ordinals": {"start": 1}})
        return changed

    def _pod_spec(self, kind):
        is_locked = bool(self._maybe(0.5, True))
        names = ["main", "helper"][: self._pick(1, 1, 2)]
        spec = {"containers": [self._container(name, is_locked) for name in names]}
        spec["containers"][0] |= self._maybe(0.2, *ODD_CONTAINERS)
        spec["initContainers"] = [
            self._container(name, is_locked) | self._maybe(0.5, {"restartPolicy": "Always"})
            for name in ["first", "second"][: self._pick(0, 0, 1, 2)]
        ]
        spec |= {"restartPolicy": "Never"} if kind == "Job" and self._maybe(0.95, True) else {}
        classes = ("low", "high", "system-node-critical")
        spec |= self._maybe(0.3, *({"priorityClassName": name} for name in classes))
        spec |= self._maybe(0.3, {"runtimeClassName": "sandboxed"})
        spec |= self._maybe(0.2, {"nodeSelector": {"disk": "ssd"}})
        if kind != "DaemonSet":
            spec |= self._maybe(0.4, *self._topology_rules())
            scratch = {"volumeClaimTemplate": {"spec": self._claim()}}
            spec |= self._maybe(
                0.3,
                {"volumes": [{"name": "scratch", "ephemeral": scratch}]},
                {"volumes": [{"name": "data", "emptyDir": {}}]},
                {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
            )
        odd = self._maybe(0.35, *ODD_SPECS)
        return spec | (odd if kind != "DaemonSet" or "affinity" not in odd else {})

    def _topology_rules(self):
        rule = {
            "topologyKey": "zone",
            "labelSelector": {"matchLabels": {"app": NAME}},
            "matchLabelKeys": [*MADE_UP_LABELS, "job-name"],
        }
        spread = rule | {"maxSkew": self._pick(0, *[1] * 9), "whenUnsatisfiable": "DoNotSchedule"}
        apart = {"podAntiAffinity": {REQUIRED: [rule]}}
        return {"topologySpreadConstraints": [spread]}, {"affinity": apart}

    def _container(self, name, is_locked):
        resources = {"requests": {}, "limits": {}}
        for resource, sizes in SIZES.items():
            for side, step in zip(resources, sorted(self._rng.choices(range(5), k=2)), strict=True):
                resources[side] |= self._maybe(0.5, {resource: sizes[step]})
        context = {"securityContext": LOCKED_DOWN} if is_locked else {}
        return {"name": name, "image": "none", "resources": resources, **context}

    def _claim(self):
        classes = ({"storageClassName": name} for name in ("late", "early", "missing", ""))
        return {
            "accessModes": [self._pick("ReadWriteOnce", "ReadWriteOncePod")],
            "resources": {"requests": {"storage": self._pick("1Gi", "1Gi", "5Gi")}},
        } | self._maybe(0.5, *classes)

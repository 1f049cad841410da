"""Seeded random clusters, dense in whatever the scheduler's filters read."""

import random

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
NAMESPACES = {"red": {"team": "warm"}, "pink": {"team": "warm"}, "blue": {"team": "cold"}}
NODE_LABELS = {ZONE: ["a", "b", "c"], "rack": ["1", "2", "3", "x"], "disk": ["ssd", "hdd"]}
POD_LABELS = {"app": ["web", "db", "cache"], "release": ["old", "new"]}
EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]
DRIVER = "disks.example.com"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
JUDGE = "judge"


class RandomCluster:
    """`objects` are plain manifests, in an order that the API server accepts."""

    def __init__(self, seed, nodes=10, residents=22, probes=50):
        self._rng, self._prefix = random.Random(seed), f"s{seed}"
        self.objects, self._shared_claims = [], {}
        self.nodes = [f"{self._prefix}-node-{number}" for number in range(nodes)]
        for name in self.nodes:
            self._add_node(name)
        self._add_classes()
        self.residents = [self._pod(f"resident-{n}", bound=True) for n in range(residents)]
        self.probes = [self._pod(f"probe-{n}", bound=False) for n in range(probes)]
        self.objects += self.residents + self.probes
        self.terminating = self._some(self.residents, 0.12)
        self.resizing = [(pod, self._resize(pod)) for pod in self._some(self.residents, 0.25)]

    def _chance(self, probability):
        return self._rng.random() < probability

    def _pick(self, *choices):
        return self._rng.choice(choices)

    def _some(self, items, probability):
        return [item for item in items if self._chance(probability)]

    def _few(self, make, *arguments):
        return [make(*arguments) for _ in range(self._pick(1, 1, 2))]

    def _maybe(self, **fields):
        """Each field is a probability, and what makes its value."""
        return {name: make() for name, (odds, make) in fields.items() if self._chance(odds)}

    def _labels(self, choices):
        return {key: self._pick(*choices[key]) for key in self._some(choices, 0.88)}

    def _add(self, api_version, kind, metadata, **body):
        self.objects.append({"apiVersion": api_version, "kind": kind, "metadata": metadata, **body})

    def _add_node(self, name):
        room = {
            "cpu": self._pick("3", "4", "7500m"),
            "memory": self._pick("4Gi", "8Gi", "6G"),
            "pods": self._pick("3", "110", "110", "110"),
            "ephemeral-storage": self._pick("2Gi", "20Gi"),
            **dict(self._some([("example.com/chip", "2"), ("hugepages-2Mi", "8Mi")], 0.6)),
        }
        taints = [
            {"key": key, "value": self._pick("x", "y"), "effect": self._pick(*EFFECTS)}
            for key in self._some(["spot", "gpu"], 0.14)
        ]
        if cordoned := self._chance(0.08):
            taints.append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
        ready = [{"type": "Ready", "status": "True"}]
        self._add(
            "v1",
            "Node",
            {"name": name, "labels": {HOST: name, **self._labels(NODE_LABELS)}},
            spec={"taints": taints, "unschedulable": cordoned},
            status={"capacity": room, "allocatable": room, "conditions": ready},
        )
        if self._chance(0.7):
            driver = {"name": DRIVER, "nodeID": name, "allocatable": {"count": self._pick(1, 2)}}
            self._add("storage.k8s.io/v1", "CSINode", {"name": name}, spec={"drivers": [driver]})

    def _add_classes(self):
        zoned = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "c"]}]}]
        waits = {"volumeBindingMode": "WaitForFirstConsumer"}
        classes = {"now": {}, "anywhere": waits, "zoned": {**waits, "allowedTopologies": zoned}}
        for name, fields in classes.items():
            metadata = {"name": f"{self._prefix}-{name}"}
            self._add("storage.k8s.io/v1", "StorageClass", metadata, provisioner=DRIVER, **fields)
        self._add_pools(f"{self._prefix}-pooled", waits)

    def _add_pools(self, name, fields):
        """A class whose driver publishes its capacity, by node, by zone and by two labels."""
        self._add("storage.k8s.io/v1", "CSIDriver", {"name": name}, spec={"storageCapacity": True})
        self._add("storage.k8s.io/v1", "StorageClass", {"name": name}, provisioner=name, **fields)
        places = [{HOST: node} for node in self._some(self.nodes, 0.7)]
        places += [{ZONE: "a"}, {ZONE: "b", "rack": "1"}, {ZONE: "b", "rack": "2"}, None]
        for number, place in enumerate(places):
            sizes = self._maybe(
                capacity=(0.9, lambda: self._pick("512Mi", "1Gi", "1Ti")),
                maximumVolumeSize=(0.3, lambda: self._pick("1G", "2Gi")),
            )
            sizes |= {"nodeTopology": {"matchLabels": place}} if place else {}
            metadata = {"name": f"{name}-{number}", "namespace": "red"}
            kind = "CSIStorageCapacity"
            self._add("storage.k8s.io/v1", kind, metadata, storageClassName=name, **sizes)

    def _pod(self, name, bound):
        namespace, labels = (
            self._pick("red", "red", "red", "pink", "blue"),
            self._labels(POD_LABELS),
        )
        rarely = 0.5 if bound else 1
        affinity = self._maybe(
            nodeAffinity=(0.25, lambda: {REQUIRED: {"nodeSelectorTerms": self._few(self._term)}}),
            podAffinity=(0.2, lambda: {REQUIRED: self._few(self._pod_term)}),
            podAntiAffinity=(0.2 * rarely, lambda: {REQUIRED: self._few(self._pod_term)}),
        )
        spec = self._maybe(
            initContainers=(0.3, lambda: [self._init(n) for n in range(self._pick(1, 2, 3))]),
            nodeSelector=(0.1, lambda: {"disk": self._pick("ssd", "hdd")}),
            tolerations=(0.5, lambda: self._few(self._toleration)),
            topologySpreadConstraints=(0.4, self._spreads),
            volumes=(0.25, lambda: self._volumes(f"{self._prefix}-{name}", namespace, bound)),
            runtimeClassName=(0.15, lambda: "heavy"),
        )
        spec["containers"] = [self._container(f"main-{n}") for n in range(self._pick(1, 1, 2))]
        if "initContainers" not in spec and self._chance(0.15):
            spec["resources"] = {"requests": self._pick({"cpu": "2500m"}, {"memory": "4Gi"})}
        spec |= {"nodeName": self._pick(*self.nodes)} if bound else {"schedulerName": JUDGE}
        metadata = {"name": f"{self._prefix}-{name}", "namespace": namespace, "labels": labels}
        spec["affinity"] = affinity
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def _container(self, name):
        requests = self._maybe(
            cpu=(0.8, lambda: self._pick("100m", "0.5", "1", "0")),
            memory=(0.8, lambda: self._pick("256Mi", "1Gi", "1500M")),
        )
        rare = {"example.com/chip": "1", "hugepages-2Mi": "4Mi", "ephemeral-storage": "1500Mi"}
        limits = dict(self._some(rare.items(), 0.06)) if requests else {}
        resources = {"requests": requests, "limits": limits}
        if self._chance(0.2):
            resources = {"limits": requests | limits}
        container = {"name": name, "image": "none", "resources": resources}
        if name.endswith("-0") and self._chance(0.25):
            address = self._pick("", "0.0.0.0", "10.0.0.1", "10.0.0.2")
            port = {"containerPort": 80, "hostPort": 81 if "init" in name else 80}
            container["ports"] = [
                {**port, "protocol": self._pick("TCP", "TCP", "UDP"), "hostIP": address}
            ]
        return container

    def _init(self, number):
        container = self._container(f"init-{number}")
        if self._chance(0.5):
            return {**container, "restartPolicy": "Always"}
        return {**container, "resources": {"requests": {"cpu": self._pick("1", "2", "2500m")}}}

    def _resize(self, pod):
        def held():
            return {"cpu": self._pick("50m", "1500m"), "memory": self._pick("64Mi", "2Gi")}

        statuses = [
            {"name": each["name"], "resources": {"requests": held()}, "allocatedResources": held()}
            for each in pod["spec"]["containers"]
        ]
        reason = self._pick("Infeasible", "Deferred")
        pending = [{"type": "PodResizePending", "status": "True", "reason": reason}]
        return {"containerStatuses": statuses, "conditions": pending}

    def _toleration(self):
        key = self._pick("spot", "gpu", "node.kubernetes.io/unschedulable", "")
        how = (
            {"operator": "Exists"}
            if not key or self._chance(0.5)
            else {"value": self._pick("x", "y")}
        )
        return {"key": key, "effect": self._pick("", "", *EFFECTS), **how}

    def _expression(self, choices, operators=("In", "In", "NotIn", "Exists", "DoesNotExist")):
        key, operator = self._pick(*choices), self._pick(*operators)
        if operator in ("Gt", "Lt"):
            return {"key": "rack", "operator": operator, "values": [self._pick("1", "2", "3")]}
        values = self._rng.sample(choices[key], self._pick(1, 2)) if "In" in operator else []
        return {"key": key, "operator": operator, "values": values}

    def _term(self):
        if self._chance(0.15):
            field = {"key": "metadata.name", "operator": self._pick("In", "NotIn")}
            return self._pick({}, {"matchFields": [{**field, "values": [self._pick(*self.nodes)]}]})
        operators = ("In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
        return {"matchExpressions": self._few(self._expression, NODE_LABELS, operators)}

    def _selecting(self, *key_fields):
        if self._chance(0.1):
            return self._pick({}, {"labelSelector": {}})
        by_label = {"matchLabels": {"app": self._pick(*POD_LABELS["app"], "absent")}}
        by_expression = {"matchExpressions": [self._expression({"app": POD_LABELS["app"]})]}
        keys = {self._pick(*key_fields): ["release"]} if self._chance(0.3) else {}
        return {"labelSelector": self._pick(by_label, by_label, by_expression), **keys}

    def _pod_term(self):
        warm = {"matchLabels": {"team": "warm"}}
        return {
            "topologyKey": self._pick(HOST, HOST, ZONE, "rack"),
            **self._selecting("matchLabelKeys", "mismatchLabelKeys"),
            **self._maybe(
                namespaces=(0.2, lambda: self._rng.sample(list(NAMESPACES), 2)),
                namespaceSelector=(0.25, lambda: self._pick({}, warm, warm)),
            ),
        }

    def _spreads(self):
        return [
            self._spread(key) for key in self._rng.sample([HOST, ZONE, "rack"], self._pick(1, 2))
        ]

    def _spread(self, key):
        binding = self._chance(0.9)
        return {
            "topologyKey": key,
            "maxSkew": self._pick(1, 1, 1, 2),
            "whenUnsatisfiable": "DoNotSchedule" if binding else "ScheduleAnyway",
            **self._selecting("matchLabelKeys"),
            **self._maybe(
                minDomains=(0.3 * binding, lambda: self._pick(2, 3, 4)),
                nodeAffinityPolicy=(0.4, lambda: self._pick("Honor", "Ignore")),
                nodeTaintsPolicy=(0.5, lambda: self._pick("Honor", "Ignore")),
            ),
        }

    def _volumes(self, pod, namespace, bound):
        claims = [self._claim(f"{pod}-{n}", namespace, bound) for n in range(self._pick(1, 1, 2))]
        return [
            {"name": f"data-{n}", "persistentVolumeClaim": {"claimName": claim}}
            for n, claim in enumerate(claims)
        ]

    def _claim(self, name, namespace, bound):
        # Only running pods share: a newcomer's volume always counts as one more attachment.
        if bound and namespace in self._shared_claims and self._chance(0.5):
            return self._shared_claims[namespace]
        size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
        metadata = {"name": name, "namespace": namespace}
        spec = {**modes, "resources": {"requests": size}}
        if bound or self._chance(0.5):
            reach = {
                "required": {
                    "nodeSelectorTerms": [{"matchExpressions": [self._expression(NODE_LABELS)]}]
                }
            }
            volume = {**modes, "capacity": size, "csi": {"driver": DRIVER, "volumeHandle": name}}
            volume |= self._maybe(nodeAffinity=(0.6, lambda: reach))
            self._add("v1", "PersistentVolume", {"name": name}, spec=volume)
            metadata["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}
            spec["volumeName"] = self._shared_claims[namespace] = name
        else:
            spec["storageClassName"] = (
                f"{self._prefix}-{self._pick('now', 'anywhere', 'zoned', 'pooled', 'pooled')}"
            )
        self._add("v1", "PersistentVolumeClaim", metadata, spec=spec)
        return name

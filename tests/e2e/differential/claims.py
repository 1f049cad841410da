"""Seeded random clusters, dense in devices and in claims for them.

The allocator of Kubernetes 1.34 has faults, where Tidemark keeps to what the API promises. So
these clusters have no `distinctAttribute`, no taint or constraint on a partition, and an incomplete
pool only where it is asked for `All`. With consumable capacity, each request is for one device: the
scheduler panics once a request counts past the end of a slice.
"""

import random

from services.kube.devices import (
    CLAIM_TEMPLATES,
    DEVICE_API,
    DEVICE_CLASSES,
    POD_CLAIM_NAME,
    RESOURCE_CLAIMS,
    RESOURCE_SLICES,
)
from services.kube.objects import NODES, PODS
from tests.e2e.differential.clusters import JUDGE

NAMESPACE = "claims"
GATES = (
    "",
    "DRAPartitionableDevices=true,DRADeviceTaints=true,DRAExtendedResource=true",
    "DRAConsumableCapacity=true",
)
"""The scheduler's feature gates, which seeds take in turn."""
EXTENDED = "example.com/gpu"
GPU, NIC, FABRIC, CHIP, LINK = (
    f"{each}.example.com" for each in ("gpu", "nic", "fabric", "chip", "link")
)
ROOT = "resource.kubernetes.io/pcieRoot"
UPDATING = {"key": "updating", "effect": "NoSchedule"}
MODELS = {"l4": "24Gi", "a100": "80Gi", "h100": "80G"}
IT = f"device.attributes['{GPU}']"


class RandomDevices:
    """It uses only the features that its `gates` give the scheduler."""

    def __init__(self, seed, nodes=10, probes=50):
        self._rng, self.gates = random.Random(seed), GATES[seed % len(GATES)]
        self._alpha, self._consumable = (self.gates == each for each in GATES[1:])
        self.nodes = [f"d{seed}-node-{number}" for number in range(nodes)]
        self._slices, self._held = [], []
        for node in self.nodes:
            self._publish_on(node)
        self._publish_network()
        self._shared = [held for held in self._held if self._chance(0.1)]
        self.probes = {f"probe-{n}": self._claims() for n in range(probes)}

    async def build(self, kube):
        for driver in (GPU, NIC, FABRIC, CHIP, LINK):
            spec = {"selectors": _selectors(f"device.driver == '{driver}'")}
            spec |= {"extendedResourceName": EXTENDED} if self._alpha and driver == GPU else {}
            await kube.create(DEVICE_CLASSES.path(), _object("DeviceClass", driver, spec))
        for number, name in enumerate(self.nodes):
            room = {"cpu": "8", "memory": "8Gi", "pods": "110"}
            has_plugin = self._chance(0.3)
            room |= {EXTENDED: "2"} if has_plugin else {}
            labels = {"rack": str(number % 3), "plugin": "yes" if has_plugin else "no"}
            node = {
                "metadata": {"name": name, "labels": labels},
                "spec": {"taints": [] if number else [UPDATING]},
                "status": {
                    "allocatable": room,
                    "conditions": [{"type": "Ready", "status": "True"}],
                },
            }
            await kube.create(NODES.path(), node)
        for number, spec in enumerate(self._slices):
            await kube.create(
                RESOURCE_SLICES.path(), _object("ResourceSlice", f"slice-{number:02}", spec)
            )
        for held in self._held:
            await self._hold(kube, *held)
        for name, claims in self.probes.items():
            await self._probe(kube, name, claims)

    def _chance(self, probability):
        return self._rng.random() < probability

    def _pick(self, *choices):
        return self._rng.choice(choices)

    def _publish_on(self, node):
        is_updating, is_old = node == self.nodes[0], node == self.nodes[1]
        if is_updating or is_old or self._chance(0.9):
            model, count = self._pick(*MODELS), self._pick(2, 4, 6, 8)
            gpus = [self._gpu(node, n, model, is_old) for n in range(count)]
            halves = [gpus[:1], gpus[1:]] if self._chance(0.3) else [gpus]
            self._publish(GPU, node, halves, missing=is_updating)
            if self._chance(0.3):
                stale = {"name": node, "generation": 1, "resourceSliceCount": 1}
                devices = [self._gpu(node, n, "h100", False) for n in range(8)]
                self._slices.append(
                    {"driver": GPU, "pool": stale, "nodeName": node, "devices": devices}
                )
        if self._chance(0.7):
            nics = [{"name": f"nic-{n}", "attributes": {ROOT: self._root()}} for n in range(2)]
            self._publish(NIC, node, [nics])
        if self._alpha and self._chance(0.8):
            self._publish_partitions(node)
        if self._consumable and self._chance(0.9):
            self._publish_link(node)

    def _root(self):
        return {"string": self._pick("pci0", "pci1")}

    def _gpu(self, node, number, model, is_old):
        model = self._pick(*MODELS) if self._chance(0.2) else model
        attributes = {
            "model": {"string": model},
            "index": {"int": number},
            f"{GPU}/cuda": {"version": self._pick("11.8.0", "12.4.1", "12.10.0-rc.1")},
            "uuid": {"string": f"GPU-{node}-{number}"},
            "parentUUID": {"string": f"GPU-{node}-{number // 2}"},
            **({"numa": {"int": self._pick(0, 1)}} if self._chance(0.9) else {}),
            **({ROOT: self._root()} if self._chance(0.9) else {}),
            **({} if is_old else {"ecc": {"bool": self._chance(0.7)}}),
        }
        device = {"name": f"gpu-{number}", "attributes": attributes}
        device["capacity"] = {"memory": {"value": MODELS[model]}}
        if self._alpha and self._chance(0.15):
            effect = self._pick("NoSchedule", "NoExecute")
            device["taints"] = [{"key": "hot", "value": self._pick("a", "b"), "effect": effect}]
        return device

    def _publish_partitions(self, node):
        def partition(name, first, size):
            counters = {f"slice-{n}": {"value": "1"} for n in range(first, first + size)}
            consumes = [{"counterSet": "chip", "counters": counters}]
            return {
                "name": name,
                "attributes": {"size": {"int": size}},
                "consumesCounters": consumes,
            }

        spans = [(0, 4), (0, 2), (2, 2), (1, 2), (0, 1), (1, 1), (2, 1), (3, 1)]
        parts = [partition(f"part-{first}-{size}", first, size) for first, size in spans]
        counters = {f"slice-{n}": {"value": "1"} for n in range(4)}
        self._publish(
            CHIP, node, [parts], busy=0, sharedCounters=[{"name": "chip", "counters": counters}]
        )
        if self._chance(0.6):
            self._note_held(CHIP, node, self._pick(*parts[1:])["name"], _on(node))

    def _publish_link(self, node):
        policy = self._pick(
            None,
            {"default": "2G", "validValues": ["2G", "5G"]},
            {"default": "1G", "validRange": {"min": "1G", "step": "3G"}},
            {"default": "2G", "validRange": {"min": "2G", "max": "6G"}},
        )
        capacity = {"bandwidth": {"value": "10G", "requestPolicy": policy}}
        link = {"name": "link", "allowMultipleAllocations": True, "capacity": capacity}
        self._publish(LINK, node, [[link]], busy=0)
        for number in range(self._pick(0, 1, 2)):
            share = {
                "shareID": f"00000000-0000-4000-8000-{number:012}",
                "consumedCapacity": {"bandwidth": self._pick("1G", "2G", "4G")},
            }
            self._note_held(LINK, node, "link", _on(node), **share)

    def _publish_network(self):
        def ports(count):
            return [{"name": f"port-{n}"} for n in range(count)]

        self._publish(FABRIC, "everywhere", [ports(2)], {"allNodes": True})
        self._publish(FABRIC, "rack", [ports(4)], {"nodeSelector": _in_rack("1")})
        if self._alpha:
            devices = [each | {"nodeSelector": _in_rack(self._pick(*"012"))} for each in ports(4)]
            self._publish(FABRIC, "each", [devices], {"perDeviceNodeSelection": True})

    def _publish(self, driver, name, slices, reach=None, missing=False, busy=0.3, **fields):
        pool = {"name": name, "generation": 2, "resourceSliceCount": len(slices) + missing}
        for devices in slices:
            spec = {"driver": driver, "pool": pool, "devices": devices, **fields}
            self._slices.append(spec | (reach or {"nodeName": name}))
            for device in (each for each in devices if self._chance(busy)):
                nodes = (device | reach).get("nodeSelector") if reach else _on(name)
                admin = {"adminAccess": True} if self._chance(0.15) else {}
                self._note_held(driver, name, device["name"], nodes, **admin)

    def _note_held(self, driver, pool, device, nodes, **fields):
        result = {"request": "r", "driver": driver, "pool": pool, "device": device, **fields}
        self._held.append((f"held-{len(self._held)}", result, nodes))

    def _claims(self):
        """Each is a claim's `devices`, or the name of a claim that is allocated."""
        claims = [self._claim() for _ in range(self._pick(1, 1, 1, 2))]
        usable = [name for name, result, _ in self._shared if result["pool"] != self.nodes[0]]
        return [*claims, self._pick(*usable)] if usable and self._chance(0.08) else claims

    def _claim(self):
        drivers = (
            [GPU] * 6 + [NIC, FABRIC] + [CHIP] * 3 * self._alpha + [LINK] * 9 * self._consumable
        )
        chosen = [self._pick(*drivers) for _ in range(self._pick(1, 1, 2, 2, 3))]
        requests = [self._request(f"r{n}", driver) for n, driver in enumerate(chosen)]
        names = [
            f"{each['name']}/way-0"
            if "firstAvailable" in each and self._chance(0.5)
            else each["name"]
            for each, driver in zip(requests, chosen, strict=True)
            if driver in (GPU, NIC)
        ]
        if not names or self._chance(0.6):
            return {"requests": requests}
        attribute = (
            ROOT
            if NIC in chosen
            else self._pick(f"{GPU}/numa", f"{GPU}/parentUUID", f"{GPU}/cuda", ROOT)
        )
        is_whole = len(names) == len(requests) and self._chance(0.5)
        constraint = {"matchAttribute": attribute, "requests": [] if is_whole else names}
        return {"requests": requests, "constraints": [constraint]}

    def _request(self, name, driver):
        if driver != LINK and self._chance(0.25):
            # Past its first device, 1.34 takes a later `All` for the first alternative.
            ways = [
                {"name": f"way-{n}", **self._exactly(driver, may_be_all=not n)}
                for n in range(self._pick(2, 3))
            ]
            return {"name": name, "firstAvailable": ways}
        admin = {"adminAccess": True} if driver in (GPU, NIC) and self._chance(0.12) else {}
        return {"name": name, "exactly": self._exactly(driver) | admin}

    def _exactly(self, driver, may_be_all=True):
        exact = {"deviceClassName": driver if self._chance(0.99) else "missing"}
        if driver == LINK:
            wanted = {"requests": {"bandwidth": self._pick("500M", "2G", "3G", "5G", "7G")}}
            return exact | ({"capacity": wanted} if self._chance(0.8) else {})
        if self._consumable:
            exact |= {"allocationMode": "ExactCount", "count": 1}
        elif may_be_all and driver != CHIP and self._chance(0.1):
            exact["allocationMode"] = "All"
        else:
            exact |= {"allocationMode": "ExactCount", "count": self._pick(1, 1, 1, 1, 2, 2, 3)}
        if driver == CHIP:
            size = f"device.attributes['{CHIP}'].size {self._pick('== 1', '== 2', '>= 2', '> 0')}"
            exact["selectors"] = _selectors(size)
        if driver == GPU:
            exact["selectors"] = _selectors(*(self._selector() for _ in range(self._pick(0, 1, 1))))
        if driver == GPU and self._alpha and self._chance(0.3):
            equal = {"key": "hot", "operator": "Equal", "value": "a"}
            exact["tolerations"] = [
                self._pick(equal, {"operator": "Exists", "effect": "NoExecute"})
            ]
        return exact

    def _selector(self):
        model, memory = self._pick(*MODELS), self._pick("24Gi", "40Gi", "80G", "81920Mi")
        capacity = f"device.capacity['{GPU}'].memory"
        return self._pick(
            f"{IT}.model == '{model}'",
            f"{IT}.model in ['{model}', 'l4'] && {IT}.index < 5",
            f"{IT}.model.matches('^[ah]1') || {IT}['model'].upperAscii().startsWith('L')",
            f"{capacity}.compareTo(quantity('{memory}')) >= 0",
            f"{capacity} == quantity('{memory}') || {capacity}.add(1).isLessThan(quantity('25Gi'))",
            f"{IT}.cuda.isGreaterThan(semver('{self._pick('11.8.0', '12.4.0', '12.9.9')}'))",
            f"{IT}.cuda.major() == 12 && {IT}.cuda != semver('v12.04.1', true)",
            f"{IT}.ecc",
            f"{IT}.ecc || {IT}.index >= 0",
            f"has({IT}.ecc) && {IT}.ecc",
            f"{IT}.?numa.orValue(0) == 0",
            f"cel.bind(gpu, {IT}, 'numa' in gpu && gpu.numa == 1)",
            "!has(device.attributes['other.example.com'].model)",
            "'resource.kubernetes.io' in device.attributes",
            f"{IT}.exists(name, name == 'numa') && sets.contains(['l4', 'a100'], [{IT}.model])",
            f"!{IT}.uuid.endsWith('-0') && {IT}.uuid != 'GPU-{self._pick(*self.nodes)}-1'",
        )

    async def _hold(self, kube, name, result, nodes):
        exactly = {"deviceClassName": result["driver"]}
        await _create_claim(kube, name, {"requests": [{"name": "r", "exactly": exactly}]})
        allocation = {"devices": {"results": [result]}, "nodeSelector": nodes}
        user = {"resource": "pods", "name": name, "uid": name}
        status = {"status": {"allocation": allocation, "reservedFor": [user]}}
        await kube.patch(
            f"{RESOURCE_CLAIMS.path(f'{NAMESPACE}/{name}')}/status", status, version=None
        )

    async def _probe(self, kube, name, claims):
        entries, templated = [], {}
        for number, devices in enumerate(claims):
            entry, own = f"c{number}", f"{name}-c{number}"
            if isinstance(devices, str):
                entries.append({"name": entry, "resourceClaimName": devices})
            elif self._chance(0.75):
                await _create_claim(kube, own, devices)
                entries.append({"name": entry, "resourceClaimName": own})
            else:
                template = _object("ResourceClaimTemplate", own, {"spec": {"devices": devices}})
                await kube.create(CLAIM_TEMPLATES.path(f"{NAMESPACE}/"), template)
                entries.append({"name": entry, "resourceClaimTemplateName": own})
                templated[entry] = own, devices
        spec = {"schedulerName": JUDGE, "containers": [{"name": "app", "image": "none"}]}
        if self._alpha and self._chance(0.15):
            limits = {EXTENDED: self._pick("1", "1", "2", "3")}
            spec["containers"][0]["resources"] = {"limits": limits}
            # To a pod that has claims too, 1.34 gives the resource twice on a node with a plugin.
            if self._chance(0.5):
                spec["nodeSelector"] = {"plugin": "no"}
            else:
                claims, entries, templated = [], [], {}
        if "'All'" in str(claims) and self._chance(0.2):
            spec["tolerations"] = [UPDATING]
        pod = {"metadata": {"name": name}, "spec": spec | {"resourceClaims": entries}}
        await kube.create(PODS.path(f"{NAMESPACE}/"), pod)
        if templated:
            await _make_own_claims(kube, name, templated)


async def _make_own_claims(kube, pod, templated):
    """As the controller manager would."""
    path = PODS.path(f"{NAMESPACE}/{pod}")
    uid = (await kube.find(path, dict))["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid, "controller": True}
    for entry, (name, devices) in templated.items():
        meta = {"ownerReferences": [owner], "annotations": {POD_CLAIM_NAME: entry}}
        await _create_claim(kube, name, devices, **meta)
    statuses = [{"name": entry, "resourceClaimName": n} for entry, (n, _) in templated.items()]
    await kube.patch(
        f"{path}/status", {"status": {"resourceClaimStatuses": statuses}}, version=None
    )


async def _create_claim(kube, name, devices, **meta):
    claim = _object("ResourceClaim", name, {"devices": devices}, **meta)
    await kube.create(RESOURCE_CLAIMS.path(f"{NAMESPACE}/"), claim)


def _object(kind, name, spec, **meta):
    return {
        "apiVersion": DEVICE_API,
        "kind": kind,
        "metadata": {"name": name, **meta},
        "spec": spec,
    }


def _selectors(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def _on(node):
    named = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {"nodeSelectorTerms": [{"matchFields": [named]}]}


def _in_rack(rack):
    labelled = {"key": "rack", "operator": "In", "values": [rack]}
    return {"nodeSelectorTerms": [{"matchExpressions": [labelled]}]}

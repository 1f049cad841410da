"""kube-scheduler's filters, in the plainest way. They share nothing with Tidemark's.

All pods are in one namespace, and all volumes have one driver.
"""

from collections import Counter, defaultdict

from tests.sim.kube.devices import DEVICE_CLAIMS, SLICES, TEMPLATES, can_allocate
from tests.sim.kube.pods import (
    HOSTNAME,
    accepts,
    amounts_of,
    claims_of,
    is_finished,
    is_ready,
    labels_of,
    node_of,
    ports_of,
    requests_of,
    taints_of,
    terms_of,
    tolerates,
)
from tests.sim.kube.selectors import has_labels, selects
from tests.sim.kube.storage import is_deleting, key_of
from tests.sim.kube.volumes import CLAIMS, CLASSES, CSI_NODES, VOLUMES, reaches, selected_node

TABLES = ("nodes", "pods", CLAIMS, VOLUMES, CLASSES, CSI_NODES, SLICES, DEVICE_CLAIMS, TEMPLATES)


class Snapshot:
    """The nodes and their pods at one moment. Adding to it leaves the cluster as it is."""

    def __init__(self, tables, assumed=None):
        """`assumed` has the node of each pod whose binding is in flight, by the pod's UID."""
        self.nodes = dict(tables["nodes"])
        self._tables = tables
        self._pods_on = defaultdict(list)
        self._used = defaultdict(Counter)
        self._repellers = []
        for pod in tables["pods"].values():
            node = node_of(pod) or (assumed or {}).get(pod["metadata"]["uid"])
            if node in self.nodes and not is_finished(pod):
                self.place(pod, node)

    def place(self, pod, name):
        self._pods_on[name].append(pod)
        used = self._used[name]
        for resource, amount in requests_of(pod).items():
            used[resource] += amount
        self._repellers += [(term, name) for term in terms_of(pod, "podAntiAffinity")]

    def free(self, name, resource):
        allocatable = amounts_of(self.nodes[name]["status"]["allocatable"])
        return allocatable.get(resource, 0) - self._used[name][resource]

    def homes(self, pod):
        return [name for name in self.nodes if self.refusal(pod, name) is None]

    def refusal(self, pod, name):
        """The first filter that keeps the pod off this node, or None."""
        node = self.nodes[name]
        if not is_ready(node) or node["spec"].get("unschedulable"):
            return "readiness"
        if not accepts(labels_of(node), taints_of(node), pod):
            return "labels or taints"
        for resource, amount in requests_of(pod).items():
            if amount > self.free(name, resource):
                return resource
        return next((why for why, passes in _FILTERS if not passes(self, pod, node)), None)

    def _has_ports(self, pod, node):
        wanted = ports_of(pod)
        return not wanted or not any(wanted & ports_of(p) for p in self._pods_on[key_of(node)])

    def _reaches_volumes(self, pod, node):
        for key in claims_of(pod):
            claim = self._tables[CLAIMS].get(key)
            if claim is None:
                return False
            if name := claim["spec"].get("volumeName"):
                if not reaches(node, self._tables[VOLUMES][name]):
                    return False
            elif not self._can_provision(claim, node):
                return False
        return True

    def _can_provision(self, claim, node):
        topologies = self._tables[CLASSES][claim["spec"]["storageClassName"]]["allowedTopologies"]
        return selected_node(claim) in (None, key_of(node)) and any(
            all(labels_of(node).get(e["key"]) in e["values"] for e in t["matchLabelExpressions"])
            for t in topologies
        )

    def _can_attach(self, pod, node):
        """A node has no limit until its driver has registered. A shared volume counts once."""
        csi_node, wanted = self._tables[CSI_NODES].get(key_of(node)), self._disks(pod)
        if not (csi_node and wanted):
            return True
        attached = {disk for other in self._pods_on[key_of(node)] for disk in self._disks(other)}
        limit = csi_node["spec"]["drivers"][0]["allocatable"]["count"]
        return wanted <= attached or len(wanted | attached) <= limit

    def _disks(self, pod):
        claims = (self._tables[CLAIMS].get(key) for key in claims_of(pod))
        return {key_of(claim) for claim in claims if claim and claim["spec"]["storageClassName"]}

    def _has_devices(self, pod, node):
        has_claim = "resourceClaims" in pod["spec"]
        return not has_claim or can_allocate(self._tables, self._pods_on, pod, node)

    def _is_apart(self, pod, node):
        """Anti-affinity works in both directions, and counts pods that are terminating."""
        for term in terms_of(pod, "podAntiAffinity"):
            if self._shares_domain(node, term, self._nodes_with([term])):
                return False
        return not any(
            selects(term["labelSelector"], pod) and self._shares_domain(node, term, [name])
            for term, name in self._repellers
        )

    def _is_together(self, pod, node):
        """Only a pod that matches every term counts. The first of a kind may go anywhere."""
        if not (terms := terms_of(pod, "podAffinity")):
            return True
        keys = {term["topologyKey"] for term in terms}
        hosts = [n for n in self._nodes_with(terms) if keys & labels_of(self.nodes[n]).keys()]
        if not hosts and all(selects(term["labelSelector"], pod) for term in terms):
            return keys <= labels_of(node).keys()
        return all(self._shares_domain(node, term, hosts) for term in terms)

    def _nodes_with(self, terms):
        return [
            name
            for name, pods in self._pods_on.items()
            if any(all(selects(term["labelSelector"], pod) for term in terms) for pod in pods)
        ]

    def _shares_domain(self, node, term, names):
        key = term["topologyKey"]
        domain = labels_of(node).get(key)
        return domain is not None and any(
            labels_of(self.nodes[n]).get(key) == domain for n in names
        )

    def _is_spread(self, pod, node):
        for spread in pod["spec"].get("topologySpreadConstraints", ()):
            if (domain := labels_of(node).get(spread["topologyKey"])) is None:
                return False
            counts = self._counts(pod, spread)
            least = min(counts.values()) if len(counts) >= spread.get("minDomains", 1) else 0
            if counts[domain] + selects(spread["labelSelector"], pod) - least > spread["maxSkew"]:
                return False
        return True

    def _counts(self, pod, spread):
        """By default, a node that is dead, cordoned or being deleted still makes a domain."""
        keys = {each["topologyKey"] for each in pod["spec"]["topologySpreadConstraints"]}
        counts = Counter()
        for name, node in self.nodes.items():
            if not keys <= labels_of(node).keys():
                continue
            if not has_labels(node, pod["spec"].get("nodeSelector", {})):
                continue
            if spread.get("nodeTaintsPolicy") == "Honor" and not tolerates(pod, taints_of(node)):
                continue
            counts[labels_of(node)[spread["topologyKey"]]] += sum(
                selects(spread["labelSelector"], other) and not is_deleting(other)
                for other in self._pods_on[name]
            )
        return counts


_FILTERS = (
    ("host ports", Snapshot._has_ports),
    ("volume affinity", Snapshot._reaches_volumes),
    ("attach limit", Snapshot._can_attach),
    ("devices", Snapshot._has_devices),
    ("anti-affinity", Snapshot._is_apart),
    ("affinity", Snapshot._is_together),
    ("spread", Snapshot._is_spread),
)


def new_node(labels, taints, allocatable):
    """A node that is not there, for asking what it could hold."""
    return {
        "metadata": {"name": "next", "labels": {**labels, HOSTNAME: "next"}},
        "spec": {"taints": list(taints)},
        "status": {"allocatable": allocatable, "conditions": [{"status": "True"}]},
    }

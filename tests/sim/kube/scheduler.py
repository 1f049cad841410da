"""A scheduler that chooses a node first and binds afterwards, sometimes much later."""

from tests.sim.kube.filters import TABLES, Snapshot
from tests.sim.kube.nominations import Nominees, is_new_nomination, nominate, nomination_of
from tests.sim.kube.pods import claims_of, node_of
from tests.sim.kube.soft_taints import leaving_on
from tests.sim.kube.storage import key_of
from tests.sim.kube.volumes import CLAIMS, SELECTED_NODE, selected_node
from tests.sim.loop import Debounced

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
SCHEDULED = {"type": "PodScheduled", "status": "True"}


class Scheduler:
    def __init__(self, storage, rng):
        self.binding_s = 0.02
        """The longest that a binding is in flight, once the pod's volumes are bound."""
        self.on_bound = []
        """Each is called with the pod, and how long its binding took."""
        self._storage = storage
        self._rng = rng
        self._choose = rng.choice([max, min])
        self._assumed = {}
        self._wake = Debounced(storage.loop, 0.1, self._schedule)
        for plural in TABLES:
            storage.listeners[plural].append(self._notice if plural == "pods" else self._wake)

    def snapshot(self):
        return Snapshot(self._storage, self._assumed)

    def is_assumed(self, pod):
        return pod["metadata"]["uid"] in self._assumed

    def assume(self, pod, node, after_s, chosen_at=None):
        """`chosen_at` is when the node was chosen, if that was before now."""
        self._assumed[pod["metadata"]["uid"]] = node
        for claim in self._unbound_claims(pod):
            change = {"metadata": {"annotations": {SELECTED_NODE: node}}}
            self._storage.patch(CLAIMS, key_of(claim), change)
        loop = self._storage.loop
        loop.after(after_s, self._bind, pod, loop.now if chosen_at is None else chosen_at)

    def _notice(self, change):
        if not is_new_nomination(change):
            self._wake()

    def _schedule(self):
        pending = [
            pod
            for pod in self._storage["pods"].values()
            if not (node_of(pod) or self.is_assumed(pod))
            if pod["spec"].get("schedulerName", "default-scheduler") == "default-scheduler"
        ]
        snapshot, nominees = pending and self.snapshot(), Nominees(pending)
        for pod in pending:
            if homes := nominees.homes(snapshot, pod):
                homes = [name for name in homes if not leaving_on(snapshot.nodes[name])] or homes
                node = self._choose(homes, key=lambda name: snapshot.free(name, "cpu"))
                snapshot.place(pod, node)
                self.assume(pod, node, self._rng.uniform(0, self.binding_s))
            elif nomination_of(pod):
                nominate(self._storage, pod, None)
            elif "conditions" not in pod["status"]:
                self._storage.patch(
                    "pods", key_of(pod), {"status": {"conditions": [UNSCHEDULABLE]}}
                )

    def _bind(self, pod, chosen_at):
        storage, uid, unbound = self._storage, pod["metadata"]["uid"], self._unbound_claims(pod)
        is_there = storage["pods"].get(key_of(pod), {}).get("metadata", {}).get("uid") == uid
        if is_there and unbound and all(selected_node(c) == self._assumed[uid] for c in unbound):
            storage.loop.after(1, self._bind, pod, chosen_at)
            return
        node = self._assumed.pop(uid)
        if unbound or not is_there:
            self._wake()
            return
        change = {"spec": {"nodeName": node}, "status": {"conditions": [SCHEDULED]}}
        pod = storage.patch("pods", key_of(pod), change)
        for listener in self.on_bound:
            listener(pod, storage.loop.now - chosen_at)

    def _unbound_claims(self, pod):
        claims = (self._storage[CLAIMS].get(key) for key in claims_of(pod))
        return [claim for claim in claims if claim and "volumeName" not in claim["spec"]]

"""What Cluster API's stored objects say of one node group."""

from dataclasses import dataclass

from services.sandbox.clusterapi import api
from tests.sim.kube.storage import Storage, is_deleting, merge


@dataclass(frozen=True)
class NodeGroup:
    storage: Storage
    kind: str
    short_name: str
    cpu: int
    pool: str
    has_machines: bool = True
    variant: str = ""
    """If it has rules of its own: "rancher", "openshift" or a pool's infrastructure kind."""

    @property
    def shrinks(self):
        return self.has_machines and self.variant != api.AWS_POOL_KIND

    def spelled(self, key):
        """One of Cluster API's annotations, in this group's API group."""
        return key.replace(api.GROUP, api.OPENSHIFT_GROUP) if self.variant == "openshift" else key

    @property
    def key(self):
        return f"default/{self.short_name}"

    @property
    def name(self):
        return f"{self.kind}/{self.key}"

    @property
    def plural(self):
        return f"{self.kind.lower()}s"

    @property
    def exists(self):
        """Those that Tidemark creates come and go."""
        return self.key in self.storage[self.plural]

    @property
    def stored(self):
        return self.storage[self.plural][self.key]

    @property
    def count(self):
        return self.stored["spec"]["replicas"]

    @property
    def bounds(self):
        annotations = self.stored["metadata"]["annotations"]
        return tuple(int(annotations[self.spelled(key)]) for key in (api.MIN_SIZE, api.MAX_SIZE))

    @property
    def taints(self):
        return [{"key": "gpu", "effect": "NoSchedule"}] if self.pool == "gpu" else []

    def edit(self, **change):
        if self.exists and merge(self.stored, change) != self.stored:
            self.storage.patch(self.plural, self.key, change)

    def owns(self, name):
        """Sets, Machines and nodes are all named after their group."""
        return name.startswith(f"{self.short_name}-")

    def members(self, plural):
        return [i for i in self.storage[plural].values() if self.owns(i["metadata"]["name"])]

    def is_annotated(self, machine):
        return self.spelled(api.DELETE_MACHINE) in machine["metadata"].get("annotations", ())

    def nodes(self):
        if self.has_machines:
            alive = [m["metadata"]["name"] for m in self.members("machines") if not is_deleting(m)]
        else:
            alive = [i.rpartition("/")[2] for i in self.stored["spec"].get("providerIDList", ())]
        return [name if name in self.storage["nodes"] else "" for name in alive]

    def veto(self):
        """Why no machine of it may be removed now."""
        if not self.shrinks:
            return "the pool cannot be told which machine to remove"
        if api.PAUSED in self.stored["metadata"]["annotations"]:
            return "it is paused"
        if any(cluster["spec"]["paused"] for cluster in self.storage["clusters"].values()):
            return "its cluster is paused"
        return "it is rolling out" if self.is_rolling() else None

    def is_rolling(self):
        if self.kind != "MachineDeployment" or not self.exists:
            return False
        version = _version(self.stored)
        old_sets = [s for s in self.members("machinesets") if _version(s) != version]
        return any(machine_set["spec"]["replicas"] for machine_set in old_sets) or any(
            machine["spec"]["version"] != version for machine in self.members("machines")
        )


def _version(group):
    return group["spec"]["template"]["spec"]["version"]

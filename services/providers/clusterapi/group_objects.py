"""A group's Cluster API objects, and reading them from the API server."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from services.kube.client import Query
from services.providers.clusterapi.api import CLUSTER, DEPLOYMENT, MACHINE, POOL, SET, Api
from services.providers.clusterapi.wire import Cluster, Scalable, WireMachine

LONGEST_LABEL = 63


@dataclass(frozen=True)
class GroupObjects:
    """A MachineDeployment, MachineSet or MachinePool, with its Machines and its Cluster."""

    api: Api
    kind: str
    owner: Scalable
    sets: Sequence[Scalable]
    """A MachineDeployment's MachineSets."""
    machines: Sequence[WireMachine]
    cluster: Cluster | None

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.owner.metadata.key}"

    @property
    def path(self) -> str:
        return self.api.path(self.kind, self.owner.metadata.key)

    @property
    def cluster_name(self) -> str:
        return cluster_name(self.api, self.owner)

    @property
    def newest(self) -> Scalable | None:
        return max(self.sets, key=self._revision, default=None)

    @property
    def alive(self) -> list[WireMachine]:
        return [each for each in self.machines if not each.metadata.deletion_timestamp]

    @property
    def is_observed(self) -> bool:
        """Whether the controllers have acted on every count as it stands."""
        return all(each.is_observed for each in (self.owner, *self.sets))

    def machine(self, name: str) -> WireMachine | None:
        return next((each for each in self.machines if each.metadata.key == name), None)

    def _revision(self, machine_set: Scalable) -> int:
        key = "machinedeployment.clusters.x-k8s.io/revision"
        revision = machine_set.metadata.annotations.get(key, "")
        return int(revision) if revision.isdecimal() and len(revision) < 19 else 0


def cluster_key(api: Api, owner: Scalable) -> str:
    """The group's Cluster as "namespace/name", or "" if it names none."""
    name = cluster_name(api, owner)
    return f"{owner.metadata.namespace}/{name}" if name else ""


def cluster_name(api: Api, owner: Scalable) -> str:
    return owner.spec.cluster_name or owner.metadata.labels.get(api.key("cluster-name"), "")


async def read_objects(api: Api, name: str) -> GroupObjects | None:
    return await api.group_reads.get(name, lambda: _read_objects(api, name))


async def _read_objects(api: Api, name: str) -> GroupObjects | None:
    """The owner is read first, so a write conditional on its version covers the later reads too."""
    kind, _, key = name.partition("/")
    owner = await api.find(kind, key, Scalable)
    if owner is None:
        return None
    labels = owner.spec.selector.match_labels
    if kind == POOL:
        # Where a name is too long for a label, the label holds a hash of it.
        fits = len(owner.metadata.name) <= LONGEST_LABEL
        labels = {api.key("pool-name"): owner.metadata.name} if fits else {}
    query = {"labelSelector": ",".join(map("=".join, labels.items()))} if labels else {}
    objects = await _read_dependents(api, kind, owner, query)
    # The selector only shortens the lists. If it has missed Machines, go by ownership alone.
    if query and len(objects.machines) < max(owner.status.replicas, len(owner.spec.provider_ids)):
        return await _read_dependents(api, kind, owner, {})
    return objects


async def _read_dependents(api: Api, kind: str, owner: Scalable, query: Query) -> GroupObjects:
    namespace, name = f"{owner.metadata.namespace}/", owner.metadata.name

    async def read_sets() -> list[Scalable]:
        if kind != DEPLOYMENT:
            return []
        listed = await api.list(SET, namespace, Scalable, query)
        return [each for each in listed if each.metadata.owner(DEPLOYMENT) == name]

    async def read_cluster() -> Cluster | None:
        if CLUSTER not in api.resources or not cluster_name(api, owner):
            return None
        return await api.find(CLUSTER, namespace + cluster_name(api, owner), Cluster)

    machines, sets, cluster = await asyncio.gather(
        api.list(MACHINE, namespace, WireMachine, query), read_sets(), read_cluster()
    )
    parents = {each.metadata.name for each in sets} if kind == DEPLOYMENT else {name}
    parent_kind = POOL if kind == POOL else SET
    owned = [each for each in machines if each.metadata.owner(parent_kind) in parents]
    return GroupObjects(api, kind, owner, sets, owned, cluster)

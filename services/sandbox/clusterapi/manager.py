"""What the controllers share, as they do in Cluster API's manager: caches, clients and a clock."""

import random
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar

from services.kube.client import ApiError, Conflict, Kube, NotFound
from services.kube.objects import NODES, PODS, Object
from services.sandbox.clusterapi.api import PAUSED, Api, Group, Machine, Unstructured, group_of
from services.sandbox.clusterapi.behaviour import Behaviour
from services.sandbox.clusterapi.deletions import Cause, DeletionRecorder
from services.sandbox.informer import Informer
from services.sandbox.wire import Json, Node, Pod

T = TypeVar("T", Group, Machine)


class Manager:
    """The controllers' caches, clients and clock, and the writes that they share."""

    def __init__(
        self,
        management: Kube,
        workload: Kube,
        api: Api,
        now: Callable[[], datetime],
        rng: random.Random,
        default: Behaviour,
    ) -> None:
        self.management = management
        self.workload = workload
        self.api = api
        self.now = now
        self.rng = rng
        self.default = default
        self.overrides: dict[str, Behaviour] = {}
        self.clusters = Informer(management, api.clusters, Unstructured)
        self.templates = Informer(management, api.templates, Unstructured)
        self.deployments = Informer(management, api.deployments, Group)
        self.pools = Informer(management, api.pools, Group)
        self.sets = Informer(management, api.sets, Group, index=deployment_of)
        self.machines = Informer(
            management,
            api.machines,
            Machine,
            index=lambda machine: machine.owner,
            lag_s=lambda machine: self.behaviour(machine).machine_cache_lag_s,
        )
        self.nodes = Informer(workload, NODES, Node)
        self.pods = Informer(workload, PODS, Pod, index=lambda pod: pod.spec.node_name)
        self.ledger = DeletionRecorder(self.pods, now)

    @property
    def informers(self) -> tuple[Informer[Any], ...]:
        upstream = () if self.api.is_openshift else (self.clusters, self.deployments, self.pools)
        return *upstream, self.templates, self.sets, self.machines, self.nodes, self.pods

    def behaviour(self, item: Object) -> Behaviour:
        return self.overrides.get(group_of(item), self.default)

    def cluster(self, item: Group | Machine) -> Unstructured | None:
        return self.clusters.items.get(f"{item.metadata.namespace}/{item.spec.cluster_name}")

    def is_paused(self, item: Group | Machine) -> bool:
        cluster = self.cluster(item)
        return PAUSED in item.metadata.annotations or bool(cluster and cluster.spec.get("paused"))

    def is_superseded(self, machine_set: Group) -> bool:
        deployment = deployment_of(machine_set)
        siblings = self.sets.under(deployment) if deployment else ()
        return any(other.revision > machine_set.revision for other in siblings)

    def owner(self, machine: Machine) -> Group | None:
        kind, _, key = machine.owner.partition("/")
        return (self.pools if kind == "MachinePool" else self.sets).items.get(key)

    def suffix(self) -> str:
        return "".join(self.rng.choices("bcdfghjklmnpqrstvwxz2456789", k=5))

    async def update(self, informer: Informer[T], item: T, change: Json) -> None:
        """Fails, and so is retried, if the cache was stale."""
        version = item.metadata.resource_version
        informer.wrote(await self.management.patch(informer.path(item), change, version=version))

    async def report(self, informer: Informer[T], item: T, status: Json) -> None:
        if any(item.status.get(name) != value for name, value in status.items()):
            path = f"{informer.path(item)}/status"
            informer.wrote(await self.management.patch(path, {"status": status}, version=None))

    async def delete_machine(self, machine: Machine, cause: Cause) -> None:
        uid = machine.metadata.uid
        self.ledger.causes.setdefault(uid, cause)
        with suppress(NotFound, Conflict):
            try:
                options = {"preconditions": {"uid": uid}}
                await self.management.delete(self.machines.path(machine), options)
            except ApiError:
                self.ledger.causes.pop(uid, None)
                raise


def deployment_of(machine_set: Group) -> str:
    owner = machine_set.metadata.owner("MachineDeployment")
    return f"{machine_set.metadata.namespace}/{owner}" if owner else ""

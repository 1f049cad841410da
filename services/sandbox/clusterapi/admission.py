"""What comes before a group is reconciled: pauses, defaulted replicas, and pinned ones."""

from services.sandbox.clusterapi.api import GROUP, MAX_SIZE, MIN_SIZE, Group, dig
from services.sandbox.clusterapi.manager import Manager
from services.sandbox.clusterapi.status import conditions
from services.sandbox.informer import Informer

TOPOLOGY_OWNED = f"topology.{GROUP}/owned"
TOPOLOGY_NAMES = {
    "machineDeployments": f"topology.{GROUP}/deployment-name",
    "machinePools": f"topology.{GROUP}/pool-name",
}


class Admission:
    """Does for a group what Cluster API's webhooks and topology controller do."""

    def __init__(self, manager: Manager, groups: Informer[Group]) -> None:
        self._manager = manager
        self._groups = groups
        self._last_replicas: dict[str, int] = {}

    async def admit(self, key: str) -> Group | None:
        """The group, if it is to be reconciled now. A write made here wakes the caller again."""
        manager, groups = self._manager, self._groups
        if key not in groups.items:
            self._last_replicas.pop(key, None)
        if (group := groups.current(key)) is None:
            return None
        replicas = group.spec.replicas
        if replicas is None:
            replicas = default_replicas(group, self._last_replicas.get(key))
        elif manager.is_paused(group):
            await manager.report(groups, group, conditions(manager, group, {"Paused": True}))
            return None
        elif (pinned := self._pinned(group)) is not None:
            replicas = pinned
        self._last_replicas[key] = replicas
        if replicas == group.spec.replicas:
            return group
        await manager.update(groups, group, {"spec": {"replicas": replicas}})
        return None

    def _pinned(self, group: Group) -> int | None:
        labels = group.metadata.labels
        cluster = self._manager.cluster(group)
        if (
            cluster is None
            or TOPOLOGY_OWNED not in labels
            or group.metadata.owner("MachineDeployment")
        ):
            return None
        for field, label in TOPOLOGY_NAMES.items():
            for worker in dig(cluster.spec, "topology", "workers", field) or ():
                if worker["name"] == labels.get(label):
                    pinned: int | None = worker.get("replicas")
                    return pinned
        return None


def default_replicas(group: Group, old: int | None) -> int:
    try:
        low, high = (int(group.metadata.annotations[key]) for key in (MIN_SIZE, MAX_SIZE))
    except (KeyError, ValueError):
        return 1
    return low if old is None else max(low, min(old, high))

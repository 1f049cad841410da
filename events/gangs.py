"""Gangs: pods that their scheduler starts together or not at all."""

from enum import StrEnum

from events.base import Value


class GangApi(StrEnum):
    """An API in which gangs are declared. Each value is the name of the watcher's source."""

    POD_GROUP = "pod_groups"
    """Kubernetes' PodGroup, from 1.36."""
    WORKLOAD = "gang_workloads"
    """Kubernetes' Workload, which holds its pod groups in 1.35."""
    COSCHEDULING = "coscheduling_groups"
    VOLCANO = "volcano_groups"


class GangRef(Value, frozen=True):
    """The gang that a pod says it belongs to."""

    api: GangApi
    pod_group: str
    """The name of the `PodGroup` fact that gives the gang's size."""
    part: str = ""
    """Which of a Workload's pod groups."""
    replica: str = ""
    """Which copy of that pod group. Each copy is a gang of its own."""

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.pod_group.partition(":")[2], self.part, self.replica)))


class PodGroup(Value, frozen=True):
    """A PodGroup or a Workload. It is named "source:namespace/name"."""

    name: str
    min_count: int = 0
    """How many of its pods must have nodes at once."""
    succeeded: int = 0
    """Volcano counts the pods that have succeeded among them."""
    by_part: dict[str, int] = {}
    """A Workload has a count for each of its pod groups."""
    by_task: dict[str, int] = {}
    """How many pods of each of Volcano's tasks must be among them."""
    unmodelled: bool = False
    """Its pods must share a topology domain, or device claims of the group's."""


class GangLack(StrEnum):
    """What a gang is short of."""

    ROOM = "room"
    PODS = "pods"
    POD_GROUP = "pod_group"


class GangShort(Value, frozen=True):
    """A gang that could not start, whatever nodes were added."""

    name: str
    lacks: GangLack
    min_count: int = 0
    missing: int = 0

"""The gangs among the pending pods, and how far each is from being able to start."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

from events.apis import ApiStatus
from events.cluster import Pod
from events.gangs import GangApi, GangLack, GangRef, GangShort
from events.shapes import Unmodelled
from events.verdicts import Unplaceable
from services.cluster.gangs import min_count_of
from services.cluster.state import ClusterState
from services.decider.backlog import PodsByClass, subjects
from services.scheduling.pod_classes import PodClass

TO_SEE_POD_GROUP = timedelta(seconds=30)
"""A PodGroup and its pods come through different watches, in either order."""


@dataclass(eq=False)
class Gang:
    """A gang that has pending pods."""

    ref: GangRef
    min_count: int
    by_task: Mapping[str, int]
    pending: PodsByClass
    members: Counter[str] = field(default_factory=Counter)
    """By task, the pods that are pending, have a node, or count for having succeeded."""

    def missing_without(self, left: Mapping[PodClass, int]) -> int:
        """How many pods the gang would be short of, if those that are `left` got no node."""
        members = self.members.copy()
        for pod_class, count in left.items():
            members[pod_class.shape.gang_task] -= count
        of_tasks = sum(max(0, least - members[task]) for task, least in self.by_task.items())
        return max(self.min_count - members.total(), of_tasks)

    def short(self, lacks: GangLack, missing: int) -> GangShort:
        return GangShort(self.ref.name, lacks, self.min_count, missing)


class PendingGangs:
    """Finds the `gangs` among pending pods, and takes out the pods of those that cannot start."""

    def __init__(self, cluster: ClusterState, pods: PodsByClass) -> None:
        self._cluster, self._pods = cluster, pods
        self.gangs: dict[GangRef | None, Gang] = {}
        self.unplaceable: list[Unplaceable] = []
        declared: dict[GangRef, PodsByClass] = {}
        for pod_class, members in pods.items():
            if ref := pod_class.shape.gang:
                declared.setdefault(ref, {})[pod_class] = members
        for ref, pending in declared.items():
            self._admit(ref, pending)
        for pod_class, nodes in cluster.snapshot.locations.items() if self.gangs else ():
            if (ref := pod_class.shape.gang) in self.gangs and not pod_class.terminating:
                self.gangs[ref].members[pod_class.shape.gang_task] += sum(nodes.values())
        self.take_out_incomplete(pods)

    def take_out_incomplete(self, pods: PodsByClass) -> None:
        """Takes gangs with too few members out of `gangs`, and their pods out of `pods`."""
        lacking = {
            ref: gang.short(GangLack.PODS, missing)
            for ref, gang in self.gangs.items()
            if (missing := gang.missing_without({})) > 0
        }
        for pod_class in list(pods) if lacking else ():
            if short := lacking.get(pod_class.shape.gang):
                names = subjects(pods.pop(pod_class))
                self.unplaceable += [Unplaceable(each, gang=short) for each in names]
        for ref in lacking:
            del self.gangs[ref]

    def _admit(self, ref: GangRef, pending: PodsByClass) -> None:
        state = self._cluster.state
        if (min_count := min_count_of(state, ref)) is None:
            judged = (state.verdicts.unplaceable.get(each) for each in subjects(_all_of(pending)))
            last_count = max((v.gang.min_count for v in judged if v and v.gang), default=0)
            if self._awaits_pod_group(ref, pending, was_gang=last_count > 0):
                short = GangShort(ref.name, GangLack.POD_GROUP, last_count)
                self.unplaceable += [Unplaceable(each, gang=short) for each in self._take(pending)]
        elif (pod_group := state.pod_groups[ref.pod_group]).unmodelled:
            need = Unmodelled.POD_GROUP
            self.unplaceable += [Unplaceable(each, unmodelled=need) for each in self._take(pending)]
        elif min_count > 1:
            gang = self.gangs[ref] = Gang(ref, min_count, pod_group.by_task, pending)
            gang.members[""] = pod_group.succeeded
            for pod_class, pods in pending.items():
                gang.members[pod_class.shape.gang_task] += len(pods)

    def _awaits_pod_group(self, ref: GangRef, pending: PodsByClass, *, was_gang: bool) -> bool:
        """Otherwise the pods get nodes one by one: the gang's size may never be known."""
        state = self._cluster.state
        if (api := state.apis.get(ref.api)) is None:
            return True
        if api.status is not ApiStatus.SERVED or ref.pod_group in state.problems:
            return False
        if was_gang:  # A cancelled job can lose its PodGroup before its pods.
            return True
        # A label or an annotation may be a stray one, which the pod's scheduler ignores.
        oldest = min(pod.created for pod in _all_of(pending))
        is_native = ref.api in (GangApi.POD_GROUP, GangApi.WORKLOAD)
        return is_native or self._cluster.clock.within(TO_SEE_POD_GROUP, oldest)

    def _take(self, pending: PodsByClass) -> list[str]:
        for pod_class in pending:
            del self._pods[pod_class]
        return subjects(_all_of(pending))


def _all_of(pods: PodsByClass) -> Iterator[Pod]:
    return (pod for members in pods.values() for pod in members)

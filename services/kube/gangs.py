"""PodGroups and Workloads, from the wire to facts."""

import msgspec

from events.gangs import GangApi, PodGroup
from services.kube.objects import Object, Present, Wire


class _Gang(Wire):
    """A `gang` scheduling policy."""

    min_count: int = 0


class _Policy(Wire):
    """A scheduling policy. One that is `basic` makes no gang."""

    gang: _Gang = msgspec.field(default_factory=_Gang)


class _Constraints(Wire):
    """A PodGroup's `schedulingConstraints`."""

    topology: tuple[Present, ...] = ()


class _Part(Wire):
    """An item of a Workload's `podGroups`."""

    name: str = ""
    policy: _Policy = msgspec.field(default_factory=_Policy)


class _Spec(Wire):
    """The `spec` of any of the four kinds, whose fields do not clash."""

    scheduling_policy: _Policy = msgspec.field(default_factory=_Policy)
    scheduling_constraints: _Constraints = msgspec.field(default_factory=_Constraints)
    resource_claims: tuple[Present, ...] = ()
    pod_groups: tuple[_Part, ...] = ()
    min_member: int = 0
    min_task_member: dict[str, int] | None = None


class _Status(Wire):
    """A PodGroup's `status`."""

    succeeded: int = 0


class WirePodGroup(Object):
    """A PodGroup of Kubernetes, scheduler-plugins or Volcano, or a Workload."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


def pod_group_fact(api: GangApi, wire: WirePodGroup) -> PodGroup:
    name, spec = f"{api}:{wire.metadata.key}", wire.spec
    match api:
        case GangApi.POD_GROUP:
            unmodelled = bool(spec.scheduling_constraints.topology or spec.resource_claims)
            return PodGroup(name, spec.scheduling_policy.gang.min_count, unmodelled=unmodelled)
        case GangApi.WORKLOAD:
            counts = {part.name: part.policy.gang.min_count for part in spec.pod_groups}
            return PodGroup(name, by_part=counts)
        case GangApi.COSCHEDULING:
            return PodGroup(name, spec.min_member)
        case GangApi.VOLCANO:
            tasks, succeeded = spec.min_task_member or {}, wire.status.succeeded
            # Volcano ignores the tasks' minimums if together they exceed the group's.
            # Once pods have succeeded, the status does not say of which tasks they were.
            has_tasks = sum(tasks.values()) <= spec.min_member and not succeeded
            return PodGroup(name, spec.min_member, succeeded, by_task=tasks if has_tasks else {})

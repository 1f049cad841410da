"""Turns Cluster API's objects into Tidemark's `Group` and `Machine`s."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from events.groups import Group, GroupOptions, Machine, MachinePhase
from services.providers.clusterapi import vetoes
from services.providers.clusterapi.api import Api
from services.providers.clusterapi.failures import ErrorsSeen, failure_due, failure_of
from services.providers.clusterapi.group_objects import GroupObjects, cluster_key
from services.providers.clusterapi.origin import origin_of
from services.providers.clusterapi.templates import declared
from services.providers.clusterapi.wire import InfrastructureStatus, Scalable, WireMachine
from services.providers.options import own_tags, parse_options

BALANCING_IGNORES = (
    "topology.k8s.aws/zone-id",
    "eks.amazonaws.com/nodegroup",
    "k8s.amazonaws.com/eniConfig",
)
"""Cluster API's machines may be any cloud's, and on AWS they get these labels."""


def group_of(
    objects: GroupObjects,
    bounds: tuple[int, int],
    infrastructure: InfrastructureStatus,
    now: datetime,
) -> Group:
    """Raises `ValueError` if the group must be set aside."""
    owner, annotations = objects.owner, objects.owner.metadata.annotations
    outsider = objects.api.key("replicas-managed-by")
    if annotations.get(outsider, "false") != "false":
        raise ValueError(f"its annotation {outsider} gives its count to another autoscaler")
    if owner.spec.replicas is None and objects.machines:
        raise ValueError("it has Machines but no spec.replicas")
    return replace(
        declared_group(objects.api, objects.kind, owner, bounds, infrastructure),
        vetoes=tuple(vetoes.vetoes(objects, now)),
        stalled=vetoes.stalled(objects),
    )


def declared_group(
    api: Api,
    kind: str,
    owner: Scalable,
    bounds: tuple[int, int],
    infrastructure: InfrastructureStatus,
) -> Group:
    """All that a group's own object says. A catalogue describes its future groups with this too."""
    meta = owner.metadata
    return Group(
        f"{kind}/{meta.key}",
        *bounds,
        owner.count,
        template=declared(owner, infrastructure),
        options=_options(api, meta.annotations),
        tags=own_tags(meta.annotations),
        failure_domain=owner.spec.template.spec.failure_domain,
        cluster=cluster_key(api, owner),
        origin=origin_of(kind, meta),
        balancing_ignores=BALANCING_IGNORES,
    )


def _options(api: Api, annotations: Mapping[str, str]) -> GroupOptions:
    prefix = api.key("autoscaling-options-")
    written = {key: value for key, value in annotations.items() if key.startswith(prefix)}
    return parse_options(
        {key.removeprefix(prefix): value.lower() for key, value in written.items()}
    )


def machines_of(
    objects: GroupObjects, now: datetime, seen: ErrorsSeen | None = None
) -> list[Machine]:
    if objects.machines:
        return [_machine(objects, wire, failure_of(wire, now, seen)) for wire in objects.machines]
    # A MachinePool without Machines still tells which instances it has.
    return [
        Machine(each, objects.name, provider_id=each) for each in objects.owner.spec.provider_ids
    ]


def deadlines_of(objects: GroupObjects, seen: ErrorsSeen) -> list[datetime]:
    """The moments at which the group or a machine changes, with no change to any object."""
    failures = (failure_due(each, seen) for each in objects.machines)
    return [each for each in (vetoes.rollout_due(objects), *failures) if each]


def _machine(objects: GroupObjects, wire: WireMachine, failure: str) -> Machine:
    status = wire.status
    return Machine(
        wire.metadata.key,
        objects.name,
        wire.metadata.uid,
        _phase(wire, failure),
        wire.spec.provider_id,
        node=status.node_ref.name if status.node_ref else "",
        outdated=vetoes.is_outdated(objects, wire),
        failure=failure[:300],
        created=None if wire.spec.provider_id else wire.metadata.creation_timestamp,
    )


def _phase(wire: WireMachine, failure: str) -> MachinePhase:
    if wire.metadata.deletion_timestamp:
        return MachinePhase.GOING
    if failure:
        return MachinePhase.FAILED
    return MachinePhase.RUNNING if wire.status.node_ref else MachinePhase.COMING

"""A family of Cluster API objects, as a group and its machines."""

from collections.abc import Mapping
from datetime import datetime

from events.groups import Group, GroupOptions, Machine, MachinePhase
from services.providers.clusterapi import vetoes
from services.providers.clusterapi.api import Api
from services.providers.clusterapi.failures import ErrorsSeen, failure_due, failure_of
from services.providers.clusterapi.family import Family, cluster_name
from services.providers.clusterapi.origin import origin_of
from services.providers.clusterapi.templates import declared
from services.providers.clusterapi.wire import InfrastructureStatus, WireMachine
from services.providers.options import own_tags, parse_options


def group_of(
    family: Family, bounds: tuple[int, int], infrastructure: InfrastructureStatus, now: datetime
) -> Group:
    """Raises `ValueError` if the group must be set aside."""
    owner, notes = family.owner, family.owner.metadata.annotations
    if (outsider := family.api.key("replicas-managed-by")) in notes and notes[outsider] != "false":
        raise ValueError(f"its annotation {outsider} gives its count to another autoscaler")
    if owner.spec.replicas is None and family.machines:
        raise ValueError("it has Machines but no spec.replicas")
    return Group(
        family.name,
        *bounds,
        owner.count,
        template=declared(owner, infrastructure),
        options=options_of(family.api, notes),
        tags=own_tags(notes),
        vetoes=tuple(vetoes.vetoes(family, now)),
        stalled=vetoes.stalled(family),
        cluster=f"{owner.metadata.namespace}/{name}"
        if (name := cluster_name(family.api, owner))
        else "",
        origin=origin_of(family.kind, owner.metadata),
    )


def options_of(api: Api, notes: Mapping[str, str]) -> GroupOptions:
    prefix = api.key("autoscaling-options-")
    written = {key: note for key, note in notes.items() if key.startswith(prefix)}
    return parse_options({key.removeprefix(prefix): note.lower() for key, note in written.items()})


def machines_of(family: Family, now: datetime, seen: ErrorsSeen | None = None) -> list[Machine]:
    if family.machines:
        return [_machine(family, wire, failure_of(wire, now, seen)) for wire in family.machines]
    # A MachinePool without Machines still tells which instances it has.
    return [Machine(each, family.name, provider_id=each) for each in family.owner.spec.provider_ids]


def deadlines_of(family: Family, seen: ErrorsSeen) -> list[datetime]:
    """The moments at which the group or a machine changes, with no change to any object."""
    failures = (failure_due(each, seen) for each in family.machines)
    return [each for each in (vetoes.rollout_due(family), *failures) if each]


def _machine(family: Family, wire: WireMachine, failure: str) -> Machine:
    status = wire.status
    return Machine(
        wire.metadata.key,
        family.name,
        wire.metadata.uid,
        _phase(wire, failure),
        wire.spec.provider_id,
        node=status.node_ref.name if status.node_ref else "",
        outdated=vetoes.is_outdated(family, wire),
        failure=failure[:300],
        created=None if wire.spec.provider_id else wire.metadata.creation_timestamp,
    )


def _phase(wire: WireMachine, failure: str) -> MachinePhase:
    if wire.metadata.deletion_timestamp:
        return MachinePhase.GOING
    if failure:
        return MachinePhase.FAILED
    return MachinePhase.RUNNING if wire.status.node_ref else MachinePhase.COMING

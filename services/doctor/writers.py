"""Finds other programs that set a group's count or terminate its machines."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from events.groups import Group, VetoKind
from events.state import State
from events.wording import UNNAMED_WRITER
from services.cluster.rollers import is_contested
from services.common.clock import Clock
from services.doctor.findings import DoctorFinding, Level
from services.providers.clusterapi.provider import ClusterApiReading
from services.providers.protocol import Reading

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_UNSET = "Take spec.replicas out of its manifest"
_ARGO = "or list it in ignoreDifferences, with RespectIgnoreDifferences=true"
_GITOPS = ("argocd", "kustomize", "helm", "fleet", "terraform", "pulumi", "crossplane")
_warning = partial(DoctorFinding, "rivals", Level.WARNING)


def check_writers(
    group: Group, reading: Reading | None, logged: State, clock: Clock
) -> Iterator[DoctorFinding]:
    yield from _stalls_and_vetoes(group)
    if isinstance(reading, ClusterApiReading):
        yield from _manifests(reading)
    if group.zones:
        yield _warning(
            f"{group.name} spans {len(group.zones)} zones with AZRebalance on. AWS may end an "
            "undrained machine to even them, and Tidemark removes only from the largest zone.",
            "Suspend its AZRebalance process, or make one group for each zone.",
        )
    if group.foreign_roller:
        message = f"{group.foreign_roller.name} rolls {group.name}, and Tidemark makes room for it."
        yield DoctorFinding("rivals", Level.NOTE, message)
    if (intent := logged.intents.get(group.name)) and is_contested(intent, clock):
        writer = intent.last_writer or UNNAMED_WRITER
        message = f"{group.name} is contested: {writer} keeps undoing Tidemark's writes."
        yield DoctorFinding("rivals", Level.ERROR, message, "Stop it from setting the count.")


def _stalls_and_vetoes(group: Group) -> Iterator[DoctorFinding]:
    if group.stalled:
        message = f"{group.name} cannot grow: {group.stalled}."
        yield DoctorFinding("rivals", Level.ERROR, message, "Undo that, or leave the group out.")
    for veto in group.vetoes:
        if veto.kind in (VetoKind.PAUSED, VetoKind.GROW_ONLY) and veto.detail != group.stalled:
            yield _warning(
                f"{group.name} cannot shrink: {veto.detail}.", "Undo that, if it is not meant."
            )


def _manifests(reading: ClusterApiReading) -> Iterator[DoctorFinding]:
    name, meta = reading.group.name, reading.objects.owner.metadata
    setters = [each.manager for each in meta.managed_fields if "f:replicas" in each.fields.spec]
    tools = [each for each in setters if any(tool in each.lower() for tool in _GITOPS)]
    for manager in tools:
        fix = f"{_UNSET}, {_ARGO}." if "argocd" in manager else f"{_UNSET}."
        yield _warning(f"{manager} sets the replicas of {name}, and will set them back.", fix)
    # Whoever scaled last owns spec.replicas, so a manifest may show only in this annotation.
    if not tools and _has_replicas(meta.annotations.get(LAST_APPLIED, "")):
        yield _warning(
            f"The manifest of {name} has replicas, which each apply sets back.", f"{_UNSET}."
        )


def _has_replicas(manifest: str) -> bool:
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return json.loads(manifest)["spec"]["replicas"] is not None
    return False

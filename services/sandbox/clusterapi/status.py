"""Counts and conditions, laid out as each API version has them."""

from collections.abc import Mapping

from services.sandbox.clusterapi.api import Group, Machine, dig
from services.sandbox.clusterapi.manager import Manager
from services.sandbox.wire import Json, timestamp

LEGACY_CONDITIONS = ("Ready", "Available", "NodeHealthy", "HealthCheckSucceeded")

States = Mapping[str, bool | str]
"""By condition. A string is the reason why it is false."""


def conditions(manager: Manager, item: Group | Machine, states: States) -> Json:
    """Set `states`, and keep the conditions that others have set."""
    if manager.api.version == "v1beta2":
        return {"conditions": _merged(manager, item.status.get("conditions"), states)}
    modern = item.status.get("v1beta2", {})
    status: Json = {
        "v1beta2": {**modern, "conditions": _merged(manager, modern.get("conditions"), states)}
    }
    if legacy := {kind: state for kind, state in states.items() if kind in LEGACY_CONDITIONS}:
        status["conditions"] = _merged(manager, item.status.get("conditions"), legacy)
    return status


def group_status(
    manager: Manager,
    group: Group,
    *,
    replicas: int,
    ready: int,
    up_to_date: int,
    states: Mapping[str, bool],
) -> Json:
    scaling = {"ScalingUp": replicas < group.replicas, "ScalingDown": replicas > group.replicas}
    status: Json = {
        "observedGeneration": group.metadata.generation,
        "replicas": replicas,
        "readyReplicas": ready,
        "availableReplicas": ready,
        **conditions(manager, group, {"Paused": False, **scaling, **states}),
    }
    status.get("v1beta2", status)["upToDateReplicas"] = up_to_date
    return status


def phase(group: Group, ready: int) -> str:
    if ready == group.replicas:
        return "Running"
    return "ScalingUp" if ready < group.replicas else "ScalingDown"


def failure(manager: Manager, message: str) -> Json:
    if manager.api.is_openshift:
        return {"phase": "Failed", "errorReason": "InvalidConfiguration", "errorMessage": message}
    fields = {"failureReason": "CreateError", "failureMessage": message}
    if manager.api.version == "v1beta2":
        return {"phase": "Provisioning", "deprecated": {"v1beta1": fields}}
    return {"phase": "Failed", **fields}


def has_failed(machine: Machine) -> bool:
    status = dig(machine.status, "deprecated", "v1beta1") or machine.status
    return "failureMessage" in status or "errorMessage" in status


def _merged(manager: Manager, old: list[Json] | None, states: States) -> list[Json]:
    merged = {condition["type"]: condition for condition in old or ()}
    for kind, state in states.items():
        status = str(state is True)
        if kind not in merged or merged[kind]["status"] != status:
            merged[kind] = {
                "type": kind,
                "status": status,
                "message": f"{kind} is {status}",
                "lastTransitionTime": timestamp(manager.now()),
            }
        # A new reason alone does not move the time.
        reason = kind if state is True else state or f"Not{kind}"
        merged[kind] = merged[kind] | {"reason": reason}
    return list(merged.values())

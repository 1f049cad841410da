"""The MachineDeployment controller: one MachineSet for each template, and the counts between."""

from services.sandbox.clusterapi import split
from services.sandbox.clusterapi.admission import Admission
from services.sandbox.clusterapi.api import (
    CLUSTER_NAME,
    DEPLOYMENT_NAME,
    DISABLE_CREATE,
    REVISION,
    Group,
    dig,
)
from services.sandbox.clusterapi.manager import Manager
from services.sandbox.clusterapi.status import group_status, phase
from services.sandbox.wire import Json, timestamp

ROLLED_FIELDS = ("version", "bootstrap", "infrastructureRef", "failureDomain")
TEMPLATE_HASH = "machine-template-hash"
MADE_AT = "sandbox.tidemark.dev/made-at"
"""By the controllers' clock, which a simulation may set apart from the API server's."""


class Deployments:
    """Reconciles MachineDeployments."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._admission = Admission(manager, manager.deployments)

    async def reconcile(self, key: str) -> float | None:
        manager = self._manager
        if (deployment := await self._admission.admit(key)) is None:
            return None
        sets = sorted(manager.sets.under(key), key=lambda machine_set: machine_set.revision)
        if not all(manager.sets.current(machine_set.metadata.key) for machine_set in sets):
            return None
        new = next((s for s in reversed(sets) if self._is_up_to_date(s, deployment)), None)
        if new is None and not deployment.spec.paused:
            await self._create_set(deployment, sets)
            return None
        ordered = [s for s in sets if s is not new] + ([new] if new else [])
        for machine_set, size in zip(ordered, self._sizes(deployment, ordered), strict=True):
            await self._sync_set(
                deployment, machine_set, size, sets if machine_set is new else None
            )
        await self._report(deployment, sets, new)
        after = deployment.rollout_after
        return (after - manager.now()).total_seconds() if after and after > manager.now() else None

    def _is_up_to_date(self, machine_set: Group, deployment: Group) -> bool:
        after = deployment.rollout_after
        made_at = machine_set.metadata.annotations.get(MADE_AT, "")
        if after and after <= self._manager.now() and made_at < timestamp(after):
            return False
        ours, theirs = (group.spec.template.get("spec", {}) for group in (deployment, machine_set))
        return all(ours.get(field) == theirs.get(field) for field in ROLLED_FIELDS)

    def _sizes(self, deployment: Group, sets: list[Group]) -> list[int]:
        counts = [self._counts(machine_set) for machine_set in sets]
        if deployment.spec.paused:
            allowed = split.limits(deployment.strategy, deployment.replicas)
            return split.while_paused(deployment.replicas, counts, allowed)
        return _rolled(deployment, counts[:-1], counts[-1])

    def _counts(self, machine_set: Group) -> split.Counts:
        machines = self._manager.machines.under(f"MachineSet/{machine_set.metadata.key}")
        deleting = sum(machine.deleting for machine in machines)
        available = machine_set.count("availableReplicas")
        return split.Counts(machine_set.replicas, len(machines), available, deleting)

    async def _create_set(self, deployment: Group, old: list[Group]) -> None:
        manager, meta = self._manager, deployment.metadata
        suffix = manager.suffix()
        marks = {
            CLUSTER_NAME: deployment.spec.cluster_name,
            DEPLOYMENT_NAME: meta.name,
            TEMPLATE_HASH: suffix,
        }
        template = _template(deployment, marks)
        revision = max((machine_set.revision for machine_set in old), default=0) + 1
        own = {REVISION: str(revision), MADE_AT: timestamp(manager.now())}
        size = _rolled(deployment, [self._counts(s) for s in old], split.Counts(0, 0, 0))[-1]
        body = {
            "apiVersion": manager.api.api_version,
            "kind": "MachineSet",
            "metadata": {
                "name": f"{meta.name}-{suffix}",
                "namespace": meta.namespace,
                "labels": template["metadata"]["labels"],
                "annotations": {**meta.annotations, **own},
                "ownerReferences": manager.api.controlled_by("MachineDeployment", deployment),
            },
            "spec": {
                "clusterName": deployment.spec.cluster_name,
                "replicas": size,
                "selector": {"matchLabels": marks},
                "template": template,
                **manager.api.deletion_order(deployment.deletion_order),
            },
        }
        made = await manager.management.create(manager.api.sets.path(f"{meta.namespace}/"), body)
        await manager.sets.catch_up(lambda: made.key in manager.sets.items)

    async def _sync_set(
        self, deployment: Group, machine_set: Group, size: int, newest_of: list[Group] | None
    ) -> None:
        spec: Json = {} if size == machine_set.spec.replicas else {"replicas": size}
        wanted: dict[str, str | None] = {}
        if newest_of is None:
            on_delete = deployment.strategy.get("type") == "OnDelete"
            wanted[DISABLE_CREATE] = "true" if on_delete and not deployment.spec.paused else None
        else:
            # A set that is rolled back to takes the top revision again.
            others = max((s.revision for s in newest_of if s is not machine_set), default=0)
            wanted = {
                **dict.fromkeys(machine_set.metadata.annotations.keys() - {MADE_AT}),
                **deployment.metadata.annotations,
                REVISION: str(max(machine_set.revision, others + 1)),
            }
            spec |= self._changed_in_place(deployment, machine_set)
        had = machine_set.metadata.annotations
        changed = {key: wanted[key] for key in sorted(wanted) if had.get(key) != wanted[key]}
        if spec or changed:
            change = {"metadata": {"annotations": changed}, "spec": spec}
            await self._manager.update(self._manager.sets, machine_set, change)

    def _changed_in_place(self, deployment: Group, machine_set: Group) -> Json:
        spec: Json = {}
        template = _template(deployment, machine_set.spec.selector.get("matchLabels", {}))
        if patch := _difference(machine_set.spec.template, template):
            spec["template"] = patch
        if deployment.deletion_order != machine_set.deletion_order:
            spec |= self._manager.api.deletion_order(deployment.deletion_order)
        return spec

    async def _report(self, deployment: Group, sets: list[Group], new: Group | None) -> None:
        manager = self._manager
        if new and deployment.revision < new.revision:
            change = {"metadata": {"annotations": {REVISION: str(new.revision)}}}
            await manager.update(manager.deployments, deployment, change)
        replicas = sum(machine_set.count("replicas") for machine_set in sets)
        ready = sum(machine_set.count("readyReplicas") for machine_set in sets)
        updated = new.count("replicas") if new else 0
        modern = new.status.get("v1beta2", new.status) if new else {}
        up_to_date = modern.get("upToDateReplicas", 0)
        states = {"RollingOut": up_to_date < replicas, "Available": ready >= deployment.replicas}
        status = group_status(
            manager,
            deployment,
            replicas=replicas,
            ready=ready,
            up_to_date=up_to_date,
            states=states,
        )
        if manager.api.version == "v1beta1":
            status["updatedReplicas"] = updated
        status["phase"] = phase(deployment, ready)
        await manager.report(manager.deployments, deployment, status)


def _rolled(deployment: Group, old: list[split.Counts], new: split.Counts) -> list[int]:
    if deployment.strategy.get("type") == "OnDelete":
        return split.on_delete(deployment.replicas, old, new)
    allowed = split.limits(deployment.strategy, deployment.replicas)
    return split.rolling_update(deployment.replicas, old, new, allowed)


def _template(deployment: Group, marks: dict[str, str]) -> Json:
    template = deployment.spec.template
    labels = {**(dig(template, "metadata", "labels") or {}), **marks}
    return {**template, "metadata": {**template.get("metadata", {}), "labels": labels}}


def _difference(old: Json, new: Json) -> Json:
    """The merge patch that turns `old` into `new`."""
    patch: Json = {key: None for key in old if key not in new}
    for key, value in new.items():
        if value != old.get(key):
            nested = isinstance(value, dict) and isinstance(old.get(key), dict)
            patch[key] = _difference(old[key], value) if nested else value
    return patch

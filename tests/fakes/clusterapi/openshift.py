"""OpenShift's Machine API, whose MachineSets count and delete Machines in their own way."""

from collections.abc import Sequence
from typing import Any

from services.sandbox.clusterapi.api import GROUP, OPENSHIFT_GROUP, Machine
from services.sandbox.clusterapi.sets import DeletionRules, Sets, by_age
from services.sandbox.manifests import node_group
from services.sandbox.wire import Json


def openshift_machine_set(name: str, delete_policy: str = "Random", **options: Any) -> Json:
    """Its template has two labels that its selector lacks, as those of the installer do."""
    kinds = {f"{OPENSHIFT_GROUP}/cluster-api-machine-{each}": "worker" for each in ("role", "type")}
    made = node_group(
        "MachineSet", name, **{"version": "v1beta1", "machine_labels": kinds, **options}
    )
    notes = made["metadata"]["annotations"].items()
    made["metadata"]["annotations"] = {k.replace(GROUP, OPENSHIFT_GROUP): v for k, v in notes}
    made["spec"]["deletePolicy"] = delete_policy
    return made | {"apiVersion": f"{OPENSHIFT_GROUP}/v1beta1"}


def _in_openshift_order(machines: Sequence[Machine], order: str) -> list[Machine]:
    def rank(machine: Machine) -> tuple[object, ...]:
        is_annotated = machine.metadata.annotations.get(f"{OPENSHIFT_GROUP}/delete-machine")
        if is_annotated or "errorMessage" in machine.status:
            return 0, 0, machine.metadata.name
        # Only Random prefers a Machine that has no node.
        by_policy = bool(machine.node_name) if order == "Random" else by_age(machine, order)
        return 1, by_policy, machine.metadata.name

    return sorted(machines, key=rank)


class OpenShiftSets(Sets):
    rules = DeletionRules(lambda machine: not machine.deleting, _in_openshift_order)

    def status(self, machine_set, machines, superseded):
        labels = machine_set.spec.template["metadata"]["labels"].items()
        labelled = sum(labels <= each.metadata.labels.items() for each in machines)
        status = super().status(machine_set, machines, superseded)
        return status | {"fullyLabeledReplicas": labelled or None}

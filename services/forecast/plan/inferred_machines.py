"""Fills in the Machines and MachineSets that a dump leaves out, from Nodes and their owners.

Without them, a group's nodes would seem to be in no group, and its machines still to come.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from services.forecast.plan.dump import Dump, plural_of
from services.forecast.plan.files import Json
from services.kube.client import decode
from services.kube.nodes import WireNode
from services.kube.objects import NODES, Meta, Object, Resource
from services.providers.clusterapi.api import DEPLOYMENT, MACHINE, SET, group_name
from services.providers.clusterapi.wire import Scalable, WireMachine

T = TypeVar("T", bound=Object)


def infer_machines(dump: Dump) -> None:
    for kind, infer in ((MACHINE, _machines), (SET, _sets)):
        if not dump.of(_resource(kind)) and (inferred := list(infer(dump))):
            dump.add(f"inferred {kind}s", inferred)


def _machines(dump: Dump) -> Iterator[Json]:
    """Cluster API annotates each Node with its Machine and that Machine's owner."""
    for node in _readable(dump, NODES, WireNode):
        name, namespace, kind, owner = (
            node.metadata.annotations.get(f"{group_name()}/{key}", "")
            for key in ("machine", "cluster-namespace", "owner-kind", "owner-name")
        )
        if name and owner:
            yield _owned(MACHINE, namespace, name, kind or SET, owner) | {
                "spec": {"providerID": node.spec.provider_id},
                "status": {"nodeRef": {"name": node.metadata.name}},
            }


def _sets(dump: Dump) -> Iterator[Json]:
    deployments = {
        each.metadata.key: each for each in _readable(dump, _resource(DEPLOYMENT), Scalable)
    }
    sizes = Counter(
        (machine.metadata.namespace, name, _deployment_of(machine.metadata, name))
        for machine in _readable(dump, _resource(MACHINE), WireMachine)
        if (name := machine.metadata.owner(SET))
    )
    for (namespace, name, owner), size in sizes.items():
        if deployment := deployments.get(f"{namespace}/{owner}"):
            spec = {"replicas": size, "template": deployment.spec.template}
            yield _owned(SET, namespace, name, DEPLOYMENT, owner) | {"spec": spec}


def _deployment_of(machine: Meta, machine_set: str) -> str:
    return machine.labels.get(f"{group_name()}/deployment-name") or machine_set.rpartition("-")[0]


def _owned(kind: str, namespace: str, name: str, owner_kind: str, owner: str) -> Json:
    owners = [{"kind": owner_kind, "name": owner, "controller": True}]
    metadata = {"name": name, "namespace": namespace, "ownerReferences": owners}
    return {"apiVersion": _resource(kind).api_version, "kind": kind, "metadata": metadata}


def _resource(kind: str) -> Resource:
    return Resource(f"{group_name()}/any", plural_of(kind))


def _readable(dump: Dump, resource: Resource, wire: type[T]) -> Iterator[T]:
    for item in dump.of(resource):
        with suppress(msgspec.ValidationError):  # The plan's own listing reports it.
            yield decode(item.body, wire)

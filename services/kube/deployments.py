"""Deployments, and the marks of a pod that is detached from its ReplicaSet.

A ReplicaSet selects its pods by their template's hash. It lets go of a pod without that label, and
makes another. Services, budgets and HPAs do not select by the hash, and see a rollout's surge.
"""

import math
from typing import Any

import msgspec

from events.shapes import TEMPLATE_HASH
from services.kube.objects import Condition, Meta, Object, Resource, Wire
from services.kube.selectors import LabelSelector

DEPLOYMENTS = Resource("apps/v1", "deployments")
KEPT_HASH = f"tidemark.dev/{TEMPLATE_HASH}"
"""The label in which a detached pod keeps its template's hash."""
DETACHED_BY = "tidemark.dev/removal"
"""A label, whose value is the removal's id."""


class _RollingUpdate(Wire):
    """A Deployment's `strategy.rollingUpdate`."""

    max_surge: int | str = "25%"


class _Strategy(Wire):
    """A Deployment's `strategy`."""

    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = msgspec.field(default_factory=_RollingUpdate)


class _Spec(Wire):
    """A Deployment's `spec`."""

    replicas: int = 1
    selector: LabelSelector | None = None
    strategy: _Strategy = msgspec.field(default_factory=_Strategy)
    paused: bool = False
    progress_deadline_seconds: int = 600


class _Status(Wire):
    """A Deployment's `status`."""

    available_replicas: int = 0
    conditions: tuple[Condition, ...] = ()


class WireDeployment(Object):
    """A Deployment."""

    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def max_surge(self) -> int:
        strategy = self.spec.strategy
        surge = strategy.rolling_update.max_surge if strategy.type == "RollingUpdate" else 0
        if isinstance(surge, int):
            return surge
        return math.ceil(self.spec.replicas * int(surge.rstrip("%")) / 100)

    @property
    def cannot_make_pods(self) -> bool:
        """As when a ResourceQuota or a webhook refuses them."""
        conditions = self.status.conditions
        return any((each.type, each.status) == ("ReplicaFailure", "True") for each in conditions)


def detached_by(pod: Meta) -> str | None:
    """The removal that has detached the pod."""
    is_detached = KEPT_HASH in pod.labels and pod.owner("Deployment")
    return pod.labels.get(DETACHED_BY) if is_detached else None


def detaching(pod: Meta, deployment: Meta, removal: str) -> dict[str, Any]:
    """The Deployment becomes an owner, so that the pod goes with it and Argo CD prunes nothing."""
    owner = {"apiVersion": "apps/v1", "kind": "Deployment"}
    owner |= {"name": deployment.name, "uid": deployment.uid}
    labels = {TEMPLATE_HASH: None, KEPT_HASH: pod.labels[TEMPLATE_HASH], DETACHED_BY: removal}
    return {"metadata": {"labels": labels, "ownerReferences": [*pod.owner_references, owner]}}


def reattaching(pod: Meta) -> dict[str, Any]:
    owners = [each for each in pod.owner_references if each.kind != "Deployment"]
    labels = {TEMPLATE_HASH: pod.labels[KEPT_HASH], KEPT_HASH: None, DETACHED_BY: None}
    return {"metadata": {"labels": labels, "ownerReferences": owners or None}}

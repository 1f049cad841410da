"""What a new MachineDeployment takes from its base and its infrastructure template.

The base's labels and annotations are copied only if they are known to be safe. Some would make
ClusterClass delete the shared templates with the new group, or make GitOps tools prune it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from events.orders import PAUSED
from services.kube.objects import Meta
from services.providers.clusterapi import origin
from services.providers.clusterapi.api import DEPLOYMENT, Api
from services.providers.clusterapi.group_objects import cluster_name
from services.providers.clusterapi.marks import MARK
from services.providers.clusterapi.selection import Selection, bound_key
from services.providers.clusterapi.templates import CAPACITY, RESERVED, is_synced
from services.providers.clusterapi.variants import RANCHER_POOL
from services.providers.clusterapi.wire import Scalable
from services.providers.options import DEVICES, OWN_PREFIX

Json = dict[str, Any]

CATALOGUE = "tidemark.dev/catalogue"
CREATED = "tidemark.dev/autoprovisioned"
"""A label for people to select by. Tidemark itself goes by `origin_of`."""
PRICE = "tidemark.dev/price"

_TRACKING = (
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "fluxcd.io/",
    "helm.sh/",
    "meta.helm.sh/",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "kubectl.kubernetes.io/",
    "config.k8s.io/",
    "configmanagement.gke.io/",
    "configsync.gke.io/",
    "objectset.rio.cattle.io/",
    RANCHER_POOL,
    "kapp.k14s.io/",
)
_OF_THE_BASE_ALONE = (
    *(f"{OWN_PREFIX}{key}" for key in ("autoprovision", "headroom", "schedules", PAUSED)),
    *(CATALOGUE, PRICE, MARK),
)
_OF_THE_HARDWARE = (
    "node.kubernetes.io/instance-type",
    "beta.kubernetes.io/",
    "kubernetes.io/arch",
    "cluster-api/accelerator",
    "nvidia.com/",
    "amd.com/",
)
_LABELS, _TAINTS = f"{CAPACITY}labels", f"{CAPACITY}taints"


@dataclass(frozen=True)
class NewDeployment:
    """The MachineDeployment that a base group and one infrastructure template would give."""

    api: Api
    selection: Selection
    base: Scalable
    template: Meta

    @property
    def name(self) -> str:
        base = self.base.metadata
        return origin.name_for(base.namespace, base.name, self.template.name)

    def annotations(self, max_size: int) -> dict[str, str]:
        own = self.template.annotations.items()
        asked = self.selection.labels_asked_of(self.api, self.base).items()
        annotations = {
            **{k: v for k, v in self.base.metadata.annotations.items() if self._is_inherited(k)},
            **{k: v for k, v in own if k.startswith(CAPACITY) or k in (PRICE, RESERVED, DEVICES)},
            _LABELS: self._joined(_LABELS),
            _TAINTS: self._joined(_TAINTS),
            bound_key(self.api, "min"): "0",
            bound_key(self.api, "max"): str(max_size),
            origin.MADE_FROM: self.base.metadata.name,
            origin.MACHINE_TYPE: self.template.name,
            origin.DISCOVERED_AS: ",".join(
                f"{k}={v}" for k, v in asked if self._is_ownership_key(k)
            ),
        }
        return {key: value for key, value in annotations.items() if value}

    def machine_labels(self) -> dict[str, str]:
        """Labels that reach the Node stay even if the base selects by them, as pods may too."""
        selected = self.base.spec.selector.match_labels
        return {
            key: value
            for key, value in self.base.spec.template.metadata.labels.items()
            if is_synced(key) or not (key in selected or self._is_ownership_key(key))
        } | self._selector

    def manifest(self, base_spec: Json, max_size: int) -> Json:
        """`base_spec` is the base's whole spec, with the fields that Tidemark does not read."""
        spec = _without(base_spec, "paused", "rolloutAfter", "rollout")
        if rollout := _without(base_spec.get("rollout") or {}, "after"):
            spec["rollout"] = rollout
        spec["template"] = self._machine(base_spec["template"])
        return {
            "apiVersion": self.api.resources[DEPLOYMENT].api_version,
            "kind": DEPLOYMENT,
            "metadata": {
                "name": self.name,
                "namespace": self.base.metadata.namespace,
                "labels": self._labels(),
                "annotations": self.annotations(max_size),
            },
            "spec": spec | {"replicas": 0, "selector": {"matchLabels": self._selector}},
        }

    @property
    def _selector(self) -> dict[str, str]:
        return {
            self.api.key("cluster-name"): cluster_name(self.api, self.base),
            self.api.key("deployment-name"): self.name,
        }

    def _labels(self) -> dict[str, str]:
        # Controllers that run with --watch-filter ignore an object that lacks their label.
        wanted = (*self.selection.labels_asked_of(self.api, self.base), self._watch_filter)
        labels = self.base.metadata.labels
        kept = {
            key: labels[key] for key in wanted if key in labels and not self._is_ownership_key(key)
        }
        return kept | self._selector | {CREATED: "true"}

    def _machine(self, template: Json) -> Json:
        spec = _without(template["spec"], "providerID")
        reference = _without(spec["infrastructureRef"], "uid", "resourceVersion", "fieldPath")
        spec["infrastructureRef"] = reference | {"name": self.template.name}
        metadata = {"labels": self.machine_labels()}
        annotations = self.base.spec.template.metadata.annotations
        if kept := {
            key: value for key, value in annotations.items() if not self._is_ownership_key(key)
        }:
            metadata["annotations"] = kept
        return {"metadata": metadata, "spec": spec}

    @property
    def _watch_filter(self) -> str:
        return self.api.key("watch-filter")

    def _is_ownership_key(self, key: str) -> bool:
        """Whether some controller takes any object with this label or annotation for its own."""
        of_cluster_api = key.startswith((f"topology.{self.api.group}/", f"{self.api.group}/"))
        is_owned = of_cluster_api or key.startswith(_TRACKING) or key == "machine-template-hash"
        return is_owned and key != self._watch_filter

    def _is_inherited(self, key: str) -> bool:
        if key.startswith(OWN_PREFIX):
            return not key.startswith(_OF_THE_BASE_ALONE)
        return key.startswith((self.api.key("autoscaling-options-"), f"{CAPACITY}maxPods"))

    def _joined(self, key: str) -> str:
        """The base's labels or taints, which its bootstrap config gives, and the template's."""
        inherited, own = (
            [item.strip() for item in each.annotations.get(key, "").split(",") if item.strip()]
            for each in (self.base.metadata, self.template)
        )
        if key == _LABELS:
            inherited = [item for item in inherited if not item.startswith(_OF_THE_HARDWARE)]
        return ",".join((*inherited, *own))


def _without(items: Mapping[str, Any], *keys: str) -> Json:
    return {key: item for key, item in items.items() if key not in keys}

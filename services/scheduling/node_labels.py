"""The labels that a kubelet, a cloud controller and storage drivers will put on a new node."""

from collections.abc import Iterable, Mapping

from services.scheduling.matching import ZONE, Terms

REGION = "topology.kubernetes.io/region"

UNNAMED = "not yet named"
"""In a template, the value of a label that differs on each node. No real value has a space."""

_BY_KUBELET = {
    "kubernetes.io/os": "beta.kubernetes.io/os",
    "kubernetes.io/arch": "beta.kubernetes.io/arch",
}
_BY_CLOUD = {
    "node.kubernetes.io/instance-type": "beta.kubernetes.io/instance-type",
    ZONE: "failure-domain.beta.kubernetes.io/zone",
    REGION: "failure-domain.beta.kubernetes.io/region",
}
REPEATED = (*_BY_KUBELET, *_BY_CLOUD)
"""The labels whose values a node also has under other keys."""


def in_both_spellings(labels: Mapping[str, str], *, by_cloud: bool) -> dict[str, str]:
    """Every cluster has kubelets, but not every cluster has a cloud controller."""
    both = dict(labels)
    for new, old in (_BY_KUBELET | _BY_CLOUD if by_cloud else _BY_KUBELET).items():
        if (value := labels.get(new, labels.get(old))) is not None:
            both = {new: value, old: value} | both
    return both


def driver_labels(labels: Mapping[str, str], volume_terms: Iterable[Terms]) -> dict[str, str]:
    """The keys under which these volumes ask for the node's own zone or region.

    Azure's driver gives a node outside any zone the empty zone.
    """
    places = labels.get(ZONE, ""), labels.get(REGION)
    return {
        requirement.key: value
        for terms in volume_terms
        for term in terms
        for requirement in term
        if requirement.operator == "In" and requirement.key not in labels
        for value in requirement.values
        if value in places
    }

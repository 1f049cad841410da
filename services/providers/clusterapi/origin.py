"""How a group that Tidemark created is told from every other, with no help from the log."""

import re
from hashlib import sha256

from events.groups import Origin
from services.kube.objects import Meta
from services.providers.clusterapi.api import DEPLOYMENT

MADE_FROM = "tidemark.dev/autoprovisioned-from"
MACHINE_TYPE = "tidemark.dev/autoprovisioned-type"
DISCOVERED_AS = "tidemark.dev/autoprovisioned-discovery"
"""Holds labels that discovery asks for, but that would hand the group to another controller."""
PART_LENGTH = 18
"""Keeps a name to 51 characters, so that its Machines' names still fit a label."""


def name_for(namespace: str, base: str, machine_type: str) -> str:
    digest = sha256(f"{namespace}/{base}/{machine_type}".encode()).hexdigest()[:8]
    parts = (re.sub("[^a-z0-9]+", "-", each)[:PART_LENGTH] for each in (base, machine_type))
    return "-".join(("auto", *(part.strip("-") for part in parts), digest))


def origin_of(kind: str, meta: Meta) -> Origin | None:
    """The name must match too, so that a person's copy of a created group is not Tidemark's."""
    base, machine_type = (meta.annotations.get(key) for key in (MADE_FROM, MACHINE_TYPE))
    if kind != DEPLOYMENT or not (base and machine_type):
        return None
    is_ours = meta.name == name_for(meta.namespace, base, machine_type)
    return Origin(f"{DEPLOYMENT}/{meta.namespace}/{base}", machine_type) if is_ours else None


def withheld_labels(meta: Meta) -> dict[str, str]:
    pairs = (each.partition("=") for each in meta.annotations.get(DISCOVERED_AS, "").split(","))
    return {key: value for key, _, value in pairs if key}

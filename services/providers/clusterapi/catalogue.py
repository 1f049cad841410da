"""The groups that could be made from a base: one for each template labelled for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from events.entries import encode
from events.groups import Group
from services.kube.managed_fields import ManagedMeta
from services.providers.clusterapi.api import DEPLOYMENT, Api
from services.providers.clusterapi.family import Family
from services.providers.clusterapi.groups import options_of
from services.providers.clusterapi.new_deployment import CATALOGUE, PRICE, NewDeployment
from services.providers.clusterapi.origin import origin_of
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.templates import CAPACITY, declared, faults_in
from services.providers.clusterapi.wire import Infrastructure, Scalable
from services.providers.options import own_tags

MOST_TYPES = 100
MOST_KIB = 256
"""A catalogue is logged again with every change of its base."""


@dataclass
class Catalogue:
    groups: list[Group] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    """By template: why it cannot be used."""


def offered_to(family: Family, templates: Iterable[Infrastructure]) -> list[Infrastructure]:
    """Of the templates of its kind and namespace. A group that Tidemark made is never a base."""
    base = family.owner.metadata
    if family.kind != DEPLOYMENT or origin_of(family.kind, base):
        return []
    wanted = base.annotations.get(CATALOGUE, "").strip() or base.name
    own = family.owner.spec.template.spec.infrastructure_ref.name
    offered = (
        each
        for each in templates
        if each.metadata.labels.get(CATALOGUE) == wanted
        and not (each.metadata.name == own or each.metadata.deletion_timestamp)
    )
    return sorted(offered, key=lambda each: each.metadata.name)


def catalogue_of(
    api: Api, selection: Selection, base: Scalable, offered: list[Infrastructure], max_size: int
) -> Catalogue:
    catalogue, kind = Catalogue(), base.spec.template.spec.infrastructure_ref.kind
    size = 0
    for template in offered:
        try:
            if len(catalogue.groups) == MOST_TYPES:
                raise ValueError(f"a catalogue may have only {MOST_TYPES}; unlabel some")
            group = _prospective_group(
                NewDeployment(api, selection, base, template.metadata), template, max_size
            )
            if (larger := size + len(encode(group))) > MOST_KIB * 1024:
                raise ValueError(f"it takes the catalogue past {MOST_KIB} KiB; shorten annotations")
            catalogue.groups.append(group)
            size = larger
        except ValueError as error:
            why = f"{error}. No group is made from it until that is mended."
            catalogue.rejected[f"{kind}/{template.metadata.key}"] = why
    return catalogue


def _prospective_group(new: NewDeployment, template: Infrastructure, max_size: int) -> Group:
    """It is read as the real one will be, so that the two cannot differ."""
    for fault in faults_in(template.metadata.annotations):
        raise ValueError(fault)
    owner = _as_created(new, max_size)
    meta, node = owner.metadata, declared(owner, template.status)
    if not (node.allocatable.get("cpu") and node.allocatable.get("memory")):
        raise ValueError(f"it has no status.capacity, so annotate it {CAPACITY}cpu and memory")
    _check_price(meta.annotations.get(PRICE, "0"))
    return Group(
        f"{DEPLOYMENT}/{meta.key}",
        min_size=0,
        max_size=max_size,
        count=0,
        template=node,
        options=options_of(new.api, meta.annotations),
        tags=own_tags(meta.annotations),
        origin=origin_of(DEPLOYMENT, meta),
    )


def _as_created(new: NewDeployment, max_size: int) -> Scalable:
    base, machine = new.base, new.base.spec.template
    reference = replace(machine.spec.infrastructure_ref, name=new.template.name)
    machine = replace(
        machine,
        metadata=replace(machine.metadata, labels=new.machine_labels()),
        spec=replace(machine.spec, infrastructure_ref=reference),
    )
    meta = ManagedMeta(new.name, base.metadata.namespace, annotations=new.annotations(max_size))
    return Scalable(meta, replace(base.spec, template=machine))


def _check_price(text: str) -> None:
    try:
        is_price = 0 <= float(text) < float("inf")
    except ValueError:
        is_price = False
    if not is_price:
        raise ValueError(f"its annotation {PRICE}, {text[:40]!r}, is not a number such as 0.19")

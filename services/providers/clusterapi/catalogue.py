"""The groups that could be created from a base group: one for each template labelled for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from events.entries import encode
from events.groups import Group
from services.kube.objects import ManagedMeta
from services.providers.clusterapi.api import DEPLOYMENT, Api
from services.providers.clusterapi.group_objects import GroupObjects, cluster_name
from services.providers.clusterapi.groups import declared_group
from services.providers.clusterapi.new_deployment import CATALOGUE, PRICE, NewDeployment
from services.providers.clusterapi.origin import origin_of
from services.providers.clusterapi.selection import Selection
from services.providers.clusterapi.templates import CAPACITY, annotation_errors
from services.providers.clusterapi.wire import Infrastructure, Scalable

MOST_TYPES = 100
MOST_KIB = 256
"""A catalogue is logged again with every change of its base."""


@dataclass
class Catalogue:
    """The groups that a base group's templates would give, and the templates that are unusable."""

    groups: list[Group] = field(default_factory=list)
    rejected: dict[str, str] = field(default_factory=dict)
    """By template: why it cannot be used."""


def templates_for(
    objects: GroupObjects, templates: Iterable[Infrastructure]
) -> list[Infrastructure]:
    """The infrastructure templates labelled for this base. A created group is never a base."""
    base = objects.owner.metadata
    if objects.kind != DEPLOYMENT or origin_of(objects.kind, base):
        return []
    wanted = base.annotations.get(CATALOGUE, "").strip() or base.name
    own = objects.owner.spec.template.spec.infrastructure_ref.name
    labelled = (
        each
        for each in templates
        if each.metadata.labels.get(CATALOGUE) == wanted
        and not (each.metadata.name == own or each.metadata.deletion_timestamp)
    )
    return sorted(labelled, key=lambda each: each.metadata.name)


def catalogue_of(
    api: Api, selection: Selection, base: Scalable, labelled: list[Infrastructure], max_size: int
) -> Catalogue:
    catalogue, kind = Catalogue(), base.spec.template.spec.infrastructure_ref.kind
    size = 0
    for template in labelled:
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
    """The group as the watcher would report it once created, so that the two cannot differ."""
    for problem in annotation_errors(template.metadata.annotations):
        raise ValueError(problem)
    owner = _as_created(new, max_size)
    group = declared_group(new.api, DEPLOYMENT, owner, (0, max_size), template.status)
    if not (group.template.allocatable.get("cpu") and group.template.allocatable.get("memory")):
        raise ValueError(f"it has no status.capacity, so annotate it {CAPACITY}cpu and memory")
    _check_price(owner.metadata.annotations.get(PRICE, "0"))
    return group


def _as_created(new: NewDeployment, max_size: int) -> Scalable:
    base, machine = new.base, new.base.spec.template
    reference = replace(machine.spec.infrastructure_ref, name=new.template.name)
    machine = replace(
        machine,
        metadata=replace(machine.metadata, labels=new.machine_labels()),
        spec=replace(machine.spec, infrastructure_ref=reference),
    )
    meta = ManagedMeta(new.name, base.metadata.namespace, annotations=new.annotations(max_size))
    cluster = cluster_name(new.api, base)
    return Scalable(meta, replace(base.spec, cluster_name=cluster, replicas=0, template=machine))


def _check_price(text: str) -> None:
    try:
        is_price = 0 <= float(text) < float("inf")
    except ValueError:
        is_price = False
    if not is_price:
        raise ValueError(f"its annotation {PRICE}, {text[:40]!r}, is not a number such as 0.19")

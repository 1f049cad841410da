"""The mark of a sleep, which is on the target so that it outlives the log and the HPA.

The label says that the target is asleep, and lets it be found. The annotation only adds detail,
since a Deployment copies annotations to its ReplicaSets and a rollback copies them back.
"""

import hashlib
from collections.abc import Collection
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from events.base import Value
from events.shapes import Shape
from events.workloads import Ref
from services.common.errors import Unavailable
from services.kube.client import Denied, Kube, NotFound
from services.kube.discovery import api_groups
from services.kube.objects import Meta, Object
from services.kube.quantities import LARGEST
from services.kube.workloads.rest_mapper import RestMapper, RestMapping

LABEL = "tidemark.dev/asleep"
NOTE = "tidemark.dev/sleep"
MARKER = "tidemark-marks"
"""The mark has its own field manager. If one manager owned both mark and count, the API server
would split it when someone scales from zero to zero, and forget who wrote the count.
"""
LONGEST_NOTE = 16_000
LARGEST_SHAPE = 64_000
MOST_REPLICAS = 2**31 - 1

UNMARKED: dict[str, Any] = {"labels": {LABEL: None}, "annotations": {NOTE: None}}


class SleepAnnotation(Value, frozen=True):
    """What the annotation on a sleeping target holds."""

    since: datetime | None = None
    replicas: int = 1
    """The size to wake the target to if its HPA is gone."""
    pod: Shape | None = None
    """The shape of a pod that really ran, with all that admission added."""
    template: str = ""
    """The hash of the template's shape at the time."""


def label_value(ref: Ref) -> str:
    """Unique to the target, since an operator may copy its labels to the objects that it makes."""
    return hashlib.blake2b(f"{ref.kind}/{ref.name}".encode(), digest_size=6).hexdigest()


def marked(ref: Ref, mark: SleepAnnotation) -> dict[str, Any]:
    """The change of metadata that marks a target."""
    if len(note := msgspec.json.encode(mark)) > LONGEST_NOTE:
        note = msgspec.json.encode(replace(mark, pod=None))
    return {"labels": {LABEL: label_value(ref)}, "annotations": {NOTE: note.decode()}}


def read_mark(meta: Meta) -> SleepAnnotation:
    """Never fails: anyone may edit the annotation, and that must not keep its target asleep."""
    try:
        text = meta.annotations.get(NOTE, "")[:LONGEST_NOTE]
        mark = msgspec.json.decode(text, type=SleepAnnotation)
    except msgspec.DecodeError:
        return SleepAnnotation()
    replicas = mark.replicas if 0 < mark.replicas <= MOST_REPLICAS else 1
    return replace(mark, replicas=replicas, pod=mark.pod and plausible(mark.pod, meta.namespace))


def plausible(pod: Shape, namespace: str) -> Shape | None:
    """The shape, if its numbers are sane. The API server has not validated it as a pod."""
    numbers = [*pod.requests.values(), pod.grace_seconds, abs(pod.priority)]
    numbers += [each.port for each in pod.host_ports]
    positive = [n for each in pod.spread for n in (each.max_skew, each.min_domains)]
    is_sound = all(0 <= n <= LARGEST for n in numbers) and all(0 < n < 2**31 for n in positive)
    is_small = is_sound and len(msgspec.json.encode(pod)) <= LARGEST_SHAPE
    return pod if is_small and pod.namespace == namespace else None


class FoundTargets(NamedTuple):
    """The marked targets that a search found."""

    found: list[Ref]
    missed: dict[str, Unavailable]
    """The API groups that could not be searched, each with the error."""


async def find_marked(kube: Kube, mapper: RestMapper, only: Collection[str] = ()) -> FoundTargets:
    """Find the marked targets in these API groups, or in all, without a log or an HPA."""
    search = FoundTargets([], {})
    for group, versions in (await api_groups(kube)).items():
        try:
            scalable = await mapper.scalable(group, versions) if group in only or not only else []
        except Unavailable as error:
            search.missed[group] = error
            continue
        for mapping in scalable:
            await _look(kube, mapping, search)
    return search


async def _look(kube: Kube, mapping: RestMapping, search: FoundTargets) -> None:
    try:
        items = await kube.list(mapping.resource.path(), Object, {"labelSelector": LABEL})
    except Unavailable as error:
        # Most custom kinds are closed to Tidemark, which puts to sleep only what it can list.
        if mapping.group == "apps" or not isinstance(error, Denied | NotFound):
            search.missed[mapping.group] = error
    else:
        metas = (each.metadata for each in items)
        search.found.extend(Ref(mapping.group, mapping.kind, m.namespace, m.name) for m in metas)

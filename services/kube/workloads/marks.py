"""The mark of a sleep, which is on the target so that it outlives the log and the HPA.

The label says that the target is asleep, and lets it be found. The annotation only adds detail:
a Deployment copies annotations to its ReplicaSets, and a rollback copies them back.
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
from services.kube.workloads.kinds import RestMapper, RestMapping

LABEL = "tidemark.dev/asleep"
NOTE = "tidemark.dev/sleep"
MARKER = "tidemark-marks"
"""The mark's field manager is not the count's. The API server would split one that had both when
someone scales from zero to zero, and then forget the half that says whose count it is."""
LONGEST_NOTE = 16_000
LARGEST_SHAPE = 64_000
MOST_REPLICAS = 2**31 - 1

UNMARKED: dict[str, Any] = {"labels": {LABEL: None}, "annotations": {NOTE: None}}


class SleepAnnotation(Value, frozen=True):
    since: datetime | None = None
    replicas: int = 1
    """What to wake it to without its HPA."""
    pod: Shape | None = None
    """One that really ran, with all that admission added."""
    template: str = ""
    """The hash of the template's shape at the time."""


def label_value(ref: Ref) -> str:
    """Operators copy a resource's labels to those that they make, where it must mean nothing."""
    return hashlib.blake2b(f"{ref.kind}/{ref.name}".encode(), digest_size=6).hexdigest()


def marked(ref: Ref, mark: SleepAnnotation) -> dict[str, Any]:
    """A change of metadata."""
    if len(note := msgspec.json.encode(mark)) > LONGEST_NOTE:
        note = msgspec.json.encode(replace(mark, pod=None))
    return {"labels": {LABEL: label_value(ref)}, "annotations": {NOTE: note.decode()}}


def read_mark(meta: Meta) -> SleepAnnotation:
    """Anyone may have edited it, and a spoilt note must not keep its target asleep."""
    try:
        text = meta.annotations.get(NOTE, "")[:LONGEST_NOTE]
        mark = msgspec.json.decode(text, type=SleepAnnotation)
    except msgspec.DecodeError:
        return SleepAnnotation()
    replicas = mark.replicas if 0 < mark.replicas <= MOST_REPLICAS else 1
    return replace(mark, replicas=replicas, pod=mark.pod and plausible(mark.pod, meta.namespace))


def plausible(pod: Shape, namespace: str) -> Shape | None:
    """For a shape that the API server has not validated as a pod's."""
    numbers = [*pod.requests.values(), pod.grace_seconds, abs(pod.priority)]
    numbers += [each.port for each in pod.host_ports]
    positive = [n for each in pod.spread for n in (each.max_skew, each.min_domains)]
    is_sound = all(0 <= n <= LARGEST for n in numbers) and all(0 < n < 2**31 for n in positive)
    is_small = is_sound and len(msgspec.json.encode(pod)) <= LARGEST_SHAPE
    return pod if is_small and pod.namespace == namespace else None


class FoundTargets(NamedTuple):
    found: list[Ref]
    missed: dict[str, Unavailable]
    """The API groups that may hold more."""


async def find_marked(kube: Kube, mapper: RestMapper, only: Collection[str] = ()) -> FoundTargets:
    """In these API groups, or in all. One that is down, or one broken kind, hides only its own."""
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

"""Capacity ahead of need: room that is kept free, and minimum sizes by the clock."""

import re
from dataclasses import dataclass

from services.kube.quantities import parse_resources
from services.policies.schedules import Schedule, parse_schedules
from services.policies.schema import Schema
from services.policies.values import parse_share

MOST_PERCENT = 90

_PODS = re.compile(r"([0-9]{1,4}) +(?:x +(.{1,500})|like +([^/ ]+)/([^= ]+)=(\S*))", re.IGNORECASE)
_USUAL = ("cpu", "memory", "ephemeral-storage")
_FORMS = "'10%', '5 x cpu=1 memory=2Gi' or '5 like NAMESPACE/LABEL=VALUE'"


@dataclass(frozen=True)
class SpareShare:
    """Headroom as a share of the group's capacity."""

    percent: int


@dataclass(frozen=True)
class SparePods:
    """Headroom for a number of pods with these requests."""

    pods: int
    requests: dict[str, int]


@dataclass(frozen=True)
class SparePodsLike:
    """Headroom for more pods as large as the largest that have this label."""

    pods: int
    namespace: str
    label: str
    value: str


Headroom = SpareShare | SparePods | SparePodsLike


@dataclass(frozen=True)
class SparePolicy:
    """A group's settings for capacity ahead of need."""

    headroom: Headroom | None = None
    schedules: tuple[Schedule, ...] = ()


def parse_headroom(text: str) -> Headroom | None:
    if text in ("", "0"):
        return None
    if match := _PODS.fullmatch(text):
        pods, requests, *selector = match.groups()
        return (
            SparePods(int(pods), _requests(requests))
            if requests
            else SparePodsLike(int(pods), *selector)
        )
    if not text.endswith(("%", "percent")):
        raise ValueError(f"{text[:60]!r} should be like {_FORMS}")
    if (percent := parse_share(text).amount) > MOST_PERCENT:
        raise ValueError(f"{text[:60]!r} is more than {MOST_PERCENT}%")
    return SpareShare(percent)


def _requests(text: str) -> dict[str, int]:
    pairs = [word.partition("=") for word in re.split("[, ]+", text.strip(", "))]
    if not all(name and equals for name, equals, _ in pairs):
        raise ValueError(f"{text[:60]!r} should be requests such as cpu=1 memory=2Gi")
    requests = parse_resources({_resource(name): quantity for name, _, quantity in pairs})
    if min(requests.values()) <= 0:
        raise ValueError(f"{text[:60]!r} should ask for more than nothing of each resource")
    return requests


def _resource(name: str) -> str:
    if name.lower() in _USUAL:
        return name.lower()
    if "/" not in name and not name.startswith("hugepages-"):
        raise ValueError(f"{name[:60]!r} is not a resource such as cpu, memory or nvidia.com/gpu")
    return name


SPARE = Schema(SparePolicy, {"headroom": parse_headroom, "schedules": parse_schedules})

"""A pod's shape: all that bears on scheduling and eviction, less what differs between replicas."""

import hashlib

import msgspec

from events.base import Value


class Taint(Value, frozen=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class Toleration(Value, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Requirement(Value, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


Selector = tuple[Requirement, ...]
"""Matches the labels that meet every requirement."""


class Shape(Value, frozen=True):
    namespace: str
    labels: dict[str, str] = {}
    requests: dict[str, int] = {}
    """CPU in thousandths of a core, and all else in whole units."""
    tolerations: tuple[Toleration, ...] = ()
    priority: int = 0
    controller: str = ""
    """The kind of the pod's controller, if it has one."""
    grace_seconds: int = 30

    @property
    def name(self) -> str:
        return hashlib.blake2b(msgspec.json.encode(self, order="sorted"), digest_size=8).hexdigest()

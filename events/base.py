"""The base classes of all that is in the log. It is stored as JSON: a new field needs a default."""

import hashlib
from typing import ClassVar

import msgspec


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """A plain value. Its defaults are not stored, so they may never change."""


class Reason(msgspec.Struct, frozen=True, tag_field="kind"):
    """Why something was done or not done. Reasons are data; the CLI words them."""


class Fact(msgspec.Struct, frozen=True, tag_field="kind"):
    """An event: something that happened, named in the past tense."""

    skippable: ClassVar[bool] = False
    """Whether a reader too old to know this kind of event may skip it."""


class GroupFact(Fact, frozen=True):
    """An event that changes one group's intent."""

    group: str


def digest_of(value: Value) -> str:
    """A name for a value that is logged once, however many objects have it."""
    return hashlib.blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()


def kind_of(tagged: Fact | Reason | type[Fact]) -> str:
    return str(tagged.__struct_config__.tag)

"""The settings file, as the log has it."""

from events.base import Fact, Value


class Policies(Value, frozen=True):
    """The settings file. Its keys and values are those of a group's tags."""

    defaults: dict[str, str] = {}
    groups: dict[str, dict[str, str]] = {}
    """By pattern of group names. Later patterns win."""
    error: str = ""
    """What is wrong with the file as it now stands. The rest is from its last good version."""


class PoliciesChanged(Fact, frozen=True, tag="policies_changed"):
    """The settings file was read for the first time, or changed."""

    policies: Policies

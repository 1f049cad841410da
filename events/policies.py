"""The settings file, as the log has it."""

from events.base import Fact, Value


class Policies(Value, frozen=True):
    """The settings file, in the words of a group's tags."""

    defaults: dict[str, str] = {}
    groups: dict[str, dict[str, str]] = {}
    """By pattern of group names. Later ones win."""
    error: str = ""
    """What is wrong with the file as it now stands. The rest is from its last good version."""


class PoliciesChanged(Fact, frozen=True, tag="policies_changed"):
    policies: Policies

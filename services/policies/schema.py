"""A group's policy: the settings file's defaults, then its entries, then the group's own tags."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Generic, TypeVar

from events.groups import Group
from events.settings import Policies

T = TypeVar("T")

MOST_REMEMBERED = 4096


class Schema(Generic[T]):
    """Parses one feature's keys into its policy. The key `a-b` fills the field `a_b`."""

    def __init__(
        self,
        policy: Callable[..., T],
        keys: dict[str, Callable[[str], Any]],
        *,
        are_independent: bool = False,
    ) -> None:
        """Keys that `are_independent` are each a feature, so a malformed one spoils no other."""
        self.keys, self._are_independent = keys, are_independent
        self._policy = policy
        self._parse = lru_cache(maxsize=MOST_REMEMBERED)(self._parse_afresh)
        self._last: dict[str, tuple[Group, Policies, T]] = {}

    def of(self, group: Group, policies: Policies) -> T:
        """Raises `ValueError`, naming the tag, if one is malformed."""
        # Decisions ask thousands of times between two changes, and these values are frozen.
        known = self._last.get(group.name)
        if known is None or known[0] is not group or known[1] is not policies:
            if len(self._last) >= MOST_REMEMBERED:
                self._last.clear()
            known = self._last[group.name] = group, policies, self._of_afresh(group, policies)
        return known[2]

    def _of_afresh(self, group: Group, policies: Policies) -> T:
        try:
            return self.parse(_written(group, policies))
        except ValueError as error:
            raise ValueError(f"tidemark.dev/{error}") from None

    def or_default(self, group: Group, policies: Policies) -> T:
        """A malformed tag switches its feature off for that group. `policy_errors` reports it."""
        try:
            return self.of(group, policies)
        except ValueError:
            written = _written(group, policies).items() if self._are_independent else ()
            own = (item for item in written if item[0] in self.keys)
            return self.parse(
                dict(each for each in own if not isinstance(self._parse((each,)), str))
            )

    def parse(self, written: Mapping[str, str]) -> T:
        parsed = self._parse(tuple(item for item in written.items() if item[0] in self.keys))
        if isinstance(parsed, str):
            raise ValueError(parsed)
        return parsed

    def _parse_afresh(self, written: tuple[tuple[str, str], ...]) -> T | str:
        """An error is returned as text, so that it is cached too: every decision asks again."""
        values = {}
        for key, text in written:
            try:
                values[key.replace("-", "_")] = self.keys[key](" ".join(text.split()))
            except ValueError as error:
                return f"{key}: {error}"
        return self._policy(**values)


def _written(group: Group, policies: Policies) -> dict[str, str]:
    written = dict(policies.defaults)
    for pattern, entry in policies.groups.items():
        if applies_to(pattern, group.name):
            written |= entry
    return written | group.tags


def applies_to(pattern: str, group: str) -> bool:
    return fnmatchcase(group, pattern) or fnmatchcase(group, f"*/{pattern}")

"""YAML documents as JSON values, in one bounded pass over the parser's events.

PyYAML's own loader bounds neither depth nor aliases, and is several times slower on a large dump.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from services.common.yaml_errors import explain_yaml_error

DEEPEST = 100
MOST_ALIASED = 8 * 2**20
"""About how many bytes aliases may add to a file."""
VALUE_WEIGHT = 8

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {
    spelling: value
    for words, value in (("null ~", None), ("true yes on", True), ("false no off", False))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")


@dataclass
class _Open:
    """A mapping or a list that has yet to end."""

    value: Any
    anchor: str | None
    weight_before: int
    key: str | None = None


def documents(text: str) -> Iterator[Any]:
    """Raises `ValueError`. Null fields are left out, as the API server leaves them out."""
    builder = _Builder()
    try:
        for event in yaml.parse(text, _LOADER):
            builder.take(event)
            if builder.done:
                yield builder.done.pop()
    except yaml.MarkedYAMLError as error:
        line, cause = explain_yaml_error(error, text)
        raise ValueError(f"is not valid YAML at line {line}: {cause}") from None
    except yaml.YAMLError:
        raise ValueError("holds control characters; give it as plain text") from None


class _Builder:
    def __init__(self) -> None:
        self.done: list[Any] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._weight = self._aliased = 0

    def take(self, event: yaml.Event) -> None:
        if isinstance(event, yaml.ScalarEvent):
            self._weight += (weight := VALUE_WEIGHT + len(event.value))
            is_text = event.style or event.tag == "tag:yaml.org,2002:str" or self._wants_key()
            self._add(event.value if is_text else _plain(event.value), event.anchor, weight)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) >= DEEPEST:
                raise ValueError(f"is nested more than {DEEPEST} deep, as no Kubernetes object is")
            value: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(value, event.anchor, self._weight))
            self._weight += VALUE_WEIGHT
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = self._open.pop()
            self._add(ended.value, ended.anchor, self._weight - ended.weight_before)
        elif isinstance(event, yaml.AliasEvent):
            self._add(self._expand(str(event.anchor)), None, 0)

    def _expand(self, anchor: str) -> Any:
        if anchor not in self._anchors:
            raise ValueError(f"uses the alias *{anchor[:40]} before its anchor has ended")
        value, weight = self._anchors[anchor]
        self._weight += weight
        self._aliased += weight
        if self._aliased > MOST_ALIASED:
            raise ValueError(
                f"has aliases that expand to over {MOST_ALIASED // 2**20} MiB; write them out"
            )
        return value

    def _wants_key(self) -> bool:
        top = self._open[-1] if self._open else None
        return top is not None and top.key is None and isinstance(top.value, dict)

    def _add(self, value: Any, anchor: str | None, weight: int) -> None:
        if anchor:
            self._anchors[anchor] = value, weight
        if not self._open:
            self.done.append(value)
        elif isinstance((top := self._open[-1]).value, list):
            top.value.append(value)
        elif top.key is None:
            self._begin_field(top, value)
        else:
            _set(top.value, top.key, value)
            top.key = None

    def _begin_field(self, top: _Open, key: Any) -> None:
        if isinstance(key, dict | list):
            raise ValueError("has a key that is not text; if it is a template, render it first")
        top.key = str(key)
        # Two outputs of kubectl, joined with no --- between them.
        if len(self._open) == 1 and top.key in top.value:
            self.done.append(top.value)
            top.value = {}


def _set(mapping: dict[str, Any], key: str, value: Any) -> None:
    if key == "<<":
        for merged in value if isinstance(value, list) else [value]:
            for name, each in merged.items() if isinstance(merged, dict) else ():
                mapping.setdefault(name, each)
    elif value is None:
        mapping.pop(key, None)
    else:
        mapping[key] = value


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return decimal(text) if number[1] else int(text)
    return text


def decimal(text: str) -> int | float:
    """A script may write a count as 3.0, and kubectl takes it."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number

"""The one reader of YAML: PyYAML's loader, with limits on size, nesting and alias expansion.

PyYAML has no limits of its own. Deep nesting overflows the stack of its C code, and a few lines
of aliases can stand for gigabytes. Errors quote no line of the input, since one may be secret.
"""

import json
import re
import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import yaml
from yaml.composer import Composer
from yaml.constructor import SafeConstructor

KIB, MIB = 2**10, 2**20
BYTES_PER_VALUE = 8
"""What each value counts for in an alias's size, beside its text."""

_TAG = "tag:yaml.org,2002:"
_NUMBER = re.compile(r"[+-]?(?:0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?\Z")
_TYPOS = {
    "```": "it is a code fence; remove it",
    "\N{NO-BREAK SPACE}": "it has a no-break space, as web pages do; type a plain one",
    "\t": "it has a tab; indent with spaces",
}


class Limits(NamedTuple):
    """How much YAML one kind of input may hold."""

    size: int
    depth: int
    aliased: int
    """How many bytes aliases may add, were they written out."""
    if_too_large: str
    """The fix to suggest."""


class InvalidYaml(ValueError):
    """A syntax error, with the number of its line."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"is not valid YAML at line {line}: {cause}")
        self.line, self.cause = line, cause


def read_documents(data: str | bytes, limits: Limits) -> list[yaml.Node]:
    """The documents that are not empty. Raises `ValueError`, worded to follow the input's name."""
    if len(data) > limits.size:
        raise ValueError(f"is more than {_size(limits.size)} of YAML; {limits.if_too_large}")
    text = data if isinstance(data, str) else decode_text(data)
    try:
        loader: Any = partial(_Loader, limits=limits)
        return [node for node in yaml.compose_all(text, loader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml scans ahead, and has its own limit.
            raise _too_deep(error.problem_mark, limits) from None
        raise _explain(error, text) from None
    except (yaml.YAMLError, UnicodeError):
        raise ValueError("holds control characters; give it as plain text") from None


def read_plain(
    text: str, limits: Limits, object_hook: Callable[[dict[str, Any]], Any] = dict
) -> list[Any] | None:
    """The documents' `json_value`s, at a fraction of the cost, since no nodes are built.

    It reads only plain YAML, such as kubectl prints. For an anchor, a tag, a merge, a repeated key,
    an error or a passed limit it returns None, and leaves the text to `read_documents`.
    """
    if len(text) > limits.size:
        return None
    try:
        return _plain_documents(_Loader(text, limits), limits.depth, object_hook)
    except (yaml.YAMLError, UnicodeError, _NotPlain):
        return None


def json_value(node: yaml.Node, object_hook: Callable[[dict[str, Any]], Any] = dict) -> Any:
    """Keys stay text, and so do dates and times of day. `object_hook` is as for `json.loads`."""
    try:
        return _JsonConstructor(object_hook).construct_object(node)
    except yaml.MarkedYAMLError as error:
        raise _explain(error, "") from None
    except RecursionError:
        raise ValueError("is nested too deeply, once its aliases are written out") from None


def decode_text(data: bytes) -> str:
    """Files that were joined may have a byte order mark in the middle."""
    try:
        return data.decode(json.detect_encoding(data)).replace("\ufeff", "")
    except UnicodeDecodeError:
        raise ValueError("is not text; save it as UTF-8") from None


def decimal(text: str) -> int | float:
    """A script may write a count as 3.0, and kubectl takes it."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


class _LimitedComposer(Composer):
    """PyYAML's composer, which stops at the first node that passes a limit."""

    def __init__(self, limits: Limits) -> None:
        Composer.__init__(self)
        self._limits = limits
        self._depth = self._size = self._aliased = 0
        self._anchor_sizes: dict[str, int | None] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[attr-defined]
        anchor, size_before = event.anchor, self._size
        if isinstance(event, yaml.AliasEvent):
            self._count_alias(anchor)
            return Composer.compose_node(self, parent, index)
        if self._depth >= self._limits.depth and isinstance(event, yaml.CollectionStartEvent):
            raise _too_deep(event.start_mark, self._limits)
        if anchor:
            self.anchors.pop(anchor, None)  # YAML lets an anchor be used again, but PyYAML not.
            self._anchor_sizes[anchor] = None
        self._size += BYTES_PER_VALUE + len(getattr(event, "value", ""))
        self._depth += 1
        node: Any = Composer.compose_node(self, parent, index)
        self._depth -= 1
        node.end_mark = None  # Nothing reads it, and a large dump has millions.
        if anchor:
            self._anchor_sizes[anchor] = self._size - size_before
        return node

    def _count_alias(self, anchor: str) -> None:
        if (size := self._anchor_sizes.get(anchor)) is None:
            raise ValueError(f"uses the alias *{anchor[:40]} before its anchor has ended")
        self._size += size
        self._aliased += size
        if self._aliased > self._limits.aliased:
            most = _size(self._limits.aliased)
            raise ValueError(f"has aliases that expand to over {most}; write them out")


_Parser: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_LimitedComposer, _Parser):  # type: ignore[misc]
    """The limited composer, fed by libyaml's parser where PyYAML was built with it."""

    yaml_implicit_resolvers = {
        first: [(tag, form) for tag, form in forms if tag.endswith(("null", "bool", "merge"))]
        for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
    } | {first: [(f"{_TAG}float", _NUMBER)] for first in "+-0123456789"}

    def __init__(self, text: str, limits: Limits) -> None:
        _Parser.__init__(self, text)
        _LimitedComposer.__init__(self, limits)


class _JsonConstructor(SafeConstructor):
    """PyYAML's constructor, held to the types of JSON."""

    def __init__(self, object_hook: Callable[[dict[str, Any]], Any]) -> None:
        super().__init__()
        self._object_hook = object_hook

    def _mapping(self, node: yaml.MappingNode) -> Any:
        self.flatten_mapping(node)
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise ValueError("has a key that is not text; if it is a template, render it first")
        return self._object_hook({k.value: self.construct_object(v) for k, v in node.value})

    def _number(self, node: yaml.ScalarNode) -> Any:
        if number := _NUMBER.match(text := self.construct_scalar(node)):
            return decimal(text) if number[1] else int(text)
        return text

    def _bool(self, node: yaml.ScalarNode) -> Any:
        return self.bool_values.get(self.construct_scalar(node).lower(), node.value)

    def _by_kind(self, node: Any) -> Any:
        """Text, a list or a mapping. A tag for which JSON has no type is ignored."""
        if isinstance(node, yaml.ScalarNode):
            return node.value
        return self._mapping(node) if node.id == "mapping" else self.construct_sequence(node)

    yaml_constructors = {
        f"{_TAG}null": SafeConstructor.construct_yaml_null,
        f"{_TAG}bool": _bool,
        f"{_TAG}int": _number,
        f"{_TAG}float": _number,
        None: _by_kind,
    }


class _NotPlain(Exception):
    """The text needs more of YAML than `read_plain` knows."""


def _plain_documents(
    loader: _Loader, depth: int, object_hook: Callable[[dict[str, Any]], Any]
) -> list[Any]:
    next_event = loader.get_event

    @lru_cache(maxsize=4096)
    def unquoted(text: str) -> Any:
        tag = loader.resolve(yaml.ScalarNode, text, (True, False))
        return json_value(yaml.ScalarNode(tag, text))

    def value(event: Any, room: int) -> Any:
        if event.anchor or event.tag:
            raise _NotPlain
        if (kind := type(event)) is yaml.ScalarEvent:
            return unquoted(event.value) if event.implicit[0] else event.value
        if not room:
            raise _NotPlain
        if kind is yaml.SequenceStartEvent:
            items = []
            while type(event := next_event()) is not yaml.SequenceEndEvent:
                items.append(value(event, room - 1))
            return items
        fields: dict[str, Any] = {}
        while type(key := next_event()) is yaml.ScalarEvent:
            if key.anchor or key.tag or key.value == "<<" or key.value in fields:
                raise _NotPlain
            fields[sys.intern(key.value)] = value(next_event(), room - 1)
        if type(key) is not yaml.MappingEndEvent:
            raise _NotPlain
        return object_hook(fields)

    starts = (each for each in iter(next_event, None) if isinstance(each, yaml.NodeEvent))
    return [value(event, depth) for event in starts if getattr(event, "value", None) != ""]


def _explain(error: yaml.MarkedYAMLError, text: str) -> InvalidYaml:
    at = error.problem_mark.line if error.problem_mark else 0
    lines = text.split("\n", at + 1)
    # A parser often stumbles one line after the typo.
    for number in (at, at - 1):
        for typo, cause in _TYPOS.items() if 0 <= number < len(lines) else ():
            if typo in lines[number]:
                return InvalidYaml(number + 1, cause)
    return InvalidYaml(at + 1, str(error.problem))


def _too_deep(mark: Any, limits: Limits) -> ValueError:
    return ValueError(
        f"is nested too deeply at line {mark.line + 1}; "
        f"nothing may be nested more than {limits.depth} deep"
    )


def _size(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"

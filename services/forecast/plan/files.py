"""Kubernetes objects out of whatever kubectl, Helm or a person wrote."""

import gc
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import yaml

from services.common.errors import SetupError
from services.common.yaml_reader import (
    MIB,
    InvalidYaml,
    Limits,
    decimal,
    decode_text,
    json_value,
    read_documents,
    read_plain,
)

MOST_BYTES = 256 * MIB
YAML_LIMITS = Limits(32 * MIB, 100, 8 * MIB, "make it with -o json instead")
"""YAML takes far more time and memory to read than JSON."""
LONGEST_INTEGER = 18
SUFFIXES = (".yaml", ".yml", ".json")

_BETWEEN = re.compile(r"(?:\s|---)*")

Json = dict[str, Any]


def expand(names: Sequence[str]) -> list[str]:
    """A folder stands for its YAML and JSON files, as it does for kubectl."""
    files: list[str] = []
    for name in names:
        if name != "-" and Path(name).is_dir():
            files += sorted(str(each) for each in Path(name).iterdir() if each.suffix in SUFFIXES)
        else:
            files.append(name)
    return files


def read_objects(name: str) -> list[Any]:
    """A List gives its items. They are not checked here, so that a bad one stops no other."""
    shown = "Standard input" if name == "-" else name
    try:
        if name == "-":
            return parse_objects(_bounded(sys.stdin.buffer, 0))
        with Path(name).open("rb") as file:
            return parse_objects(_bounded(file, Path(name).stat().st_size))
    except OSError as error:
        raise SetupError(f"{shown} cannot be read: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise SetupError(f"{shown} {error}.") from None


def parse_objects(data: bytes) -> list[Any]:
    """Raises `ValueError`, worded to follow the file's name."""
    text = decode_text(data)
    try:
        objects = [each for document in _documents(text) for each in _items_of(document)]
    except RecursionError:
        raise ValueError("is nested more deeply than any Kubernetes object") from None
    if objects and not any(isinstance(each, dict) and "kind" in each for each in objects):
        raise ValueError("holds no Kubernetes objects; make it with kubectl get -o yaml or -o json")
    return objects


def _bounded(file: IO[bytes], size: int) -> bytes:
    if size > MOST_BYTES or len(data := file.read(MOST_BYTES + 1)) > MOST_BYTES:
        raise ValueError(
            f"is larger than {MOST_BYTES // MIB} MiB; split it, or read the cluster by --kubeconfig"
        )
    return data


def _documents(text: str) -> list[Any]:
    if re.match(r"\s*/[/*]", text):
        raise ValueError("begins with a comment that neither JSON nor YAML allows; remove it")
    if not re.match(r"\s*[{\[]", text):
        return _yaml(text)
    try:
        return list(_json(text))
    except json.JSONDecodeError as error:
        try:
            return _yaml(text)
        except ValueError:
            raise ValueError(f"is not valid JSON at line {error.lineno}: {error.msg}") from None


def _yaml(text: str) -> list[Any]:
    gc.disable()  # Searching a large dump's nodes for cycles would triple the time.
    try:
        if (plain := read_plain(text, YAML_LIMITS, _without_nulls)) is not None:
            return plain
        documents = (part for each in read_documents(text, YAML_LIMITS) for part in _split(each))
        return [json_value(document, _without_nulls) for document in documents]
    except InvalidYaml as error:
        raise ValueError(f"is not valid YAML at line {error.line}: {error.cause}") from None
    finally:
        gc.enable()


def _split(document: yaml.Node) -> list[yaml.Node]:
    """Where outputs of kubectl were joined with no ---, a repeated key begins the next one."""
    if not isinstance(document, yaml.MappingNode):
        return [document]
    parts: list[dict[object, object]] = [{}]
    for key, value in document.value:
        if (name := key.value if isinstance(key, yaml.ScalarNode) else key) in parts[-1]:
            parts.append({})
        parts[-1][name] = key, value
    return [yaml.MappingNode(document.tag, list(part.values())) for part in parts]


def _json(text: str) -> Iterator[Any]:
    """One value after another, as several kubectl commands or jq print them."""
    decoder = json.JSONDecoder(
        object_hook=_without_nulls,
        parse_float=decimal,
        parse_int=_integer,
        parse_constant=str,
    )
    at = 0
    while (gap := _BETWEEN.match(text, at)) and gap.end() < len(text):
        value, at = decoder.raw_decode(text, gap.end())
        yield value


def _integer(text: str) -> int | str:
    """An integer too long for Kubernetes stays text, as in YAML, and spoils only its object."""
    return int(text) if len(text) <= LONGEST_INTEGER else text


def _without_nulls(fields: Json) -> Json:
    """The API server leaves out null fields too."""
    if None not in fields.values():
        return fields
    return {key: value for key, value in fields.items() if value is not None}


def _items_of(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _items_of(item)
    elif isinstance(value, dict) and "items" in value and "kind" not in value:
        # kubectl prints a list's kind after its items.
        raise ValueError("is cut short: its list of items ends without a kind; make it again")
    elif isinstance(value, dict) and _is_list(value):
        # The API server's own lists, such as a PodList, do not repeat their items' kind.
        implied = {"apiVersion": value.get("apiVersion"), "kind": value["kind"][: -len("List")]}
        for item in value.get("items", ()):
            yield from _items_of(implied | item if implied["kind"] and type(item) is dict else item)
    elif value is not None:
        yield value


def _is_list(value: Json) -> bool:
    kind = value.get("kind")
    return isinstance(kind, str) and kind.endswith("List") and type(value.get("items", [])) is list

"""The optional settings file. A bad edit keeps the last good settings."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import structlog
import yaml
from msgspec.structs import replace

from events.entries import encode
from events.settings import Policies
from services.common.errors import SetupError
from services.common.parsing import parse_switch
from services.common.yaml_reader import KIB, MIB, InvalidYaml, Limits, read_documents
from services.policies import KEYS, SCHEMAS

MOST_BYTES = 256 * KIB
YAML_LIMITS = Limits(MOST_BYTES, 4, 8 * MIB, "use patterns of names")
LONGEST_VALUE = 4096
SECTIONS = ("defaults", "groups")
_LISTS = ("maintenance-windows", "schedules")
_SWITCHES = {"yes": "true", "on": "true", "no": "false", "off": "false"}

logger = structlog.get_logger()


class ConfigFile:
    """The file that --config names, parsed again whenever its bytes change."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._parsed: tuple[bytes, Policies] | None = None

    def check(self, logged: Policies) -> None:
        """At the start a bad file is fatal, unless the log has good settings to go on with."""
        if not (logged.defaults or logged.groups or logged.error) and (error := self._load().error):
            raise SetupError(error)

    def read(self, logged: Policies) -> Policies:
        loaded = self._load()
        # An editor empties a file before it writes, and a roll must not lose its window meanwhile.
        if self._parsed and not self._parsed[0] and (logged.defaults or logged.groups):
            loaded = Policies(error=f"{self._path} is empty; to have no policies, write {{}}.")
        if loaded.error and loaded.error != logged.error:
            logger.error("keeping the last good settings", error=loaded.error)
        return replace(logged, error=loaded.error) if loaded.error else loaded

    def _load(self) -> Policies:
        try:
            with self._path.open("rb") as file:
                data = file.read(MOST_BYTES + 1)
        except OSError as error:
            return Policies(error=f"--config {self._path} cannot be read: {error.strerror}.")
        if self._parsed is None or self._parsed[0] != data:
            try:
                self._parsed = data, parse_config(data)
            except ValueError as error:
                self._parsed = data, Policies(error=f"In {self._path}, {error}.")
        return self._parsed[1]


def read_config(path: str) -> Policies:
    """Read the file once, for a command that has no last good settings to fall back on."""
    file = ConfigFile(path)
    file.check(Policies())
    return file.read(Policies())


def parse_config(data: bytes) -> Policies:
    sections = _mapping(_document(data), "the file")
    for name in sections:
        _check_key(name, SECTIONS, "")
    groups = _mapping(sections.get("groups"), "groups", fold=False)
    policies = Policies(
        _policy(sections.get("defaults"), "defaults"),
        {pattern: _policy(entry, f"groups.{pattern}") for pattern, entry in groups.items()},
    )
    if len(encode(policies)) > 2 * MOST_BYTES:  # The policies are logged as one event.
        raise ValueError("its aliases expand too far; use patterns of names")
    return policies


def _document(data: bytes) -> yaml.Node | None:
    """YAML nodes keep every value as it was written, where a loader would read 22:00 as 1320."""
    try:
        documents = read_documents(data, YAML_LIMITS)
    except InvalidYaml as error:
        raise ValueError(f"line {error.line} is not valid YAML: {error.cause}") from None
    except ValueError as error:
        raise ValueError(f"the file {error}") from None
    if len(documents) > 1:
        raise ValueError("there are several documents; keep one")
    return documents[0] if documents else None


def _mapping(node: yaml.Node | None, where: str, *, fold: bool = True) -> dict[str, Any]:
    if node is None or node.tag.endswith(":null"):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise ValueError(f"{where} should be lines of `key: value`")
    entries = {}
    for key, value in node.value:
        name = _text(key, where)
        name = name.lower().replace("_", "-") if fold else name
        if name in entries:
            raise ValueError(f"{where} has {name} twice; keep one")
        entries[name] = value
    return entries


def _text(node: yaml.Node, where: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ValueError(f"{where} should be a single value, on line {node.start_mark.line + 1}")
    return str(node.value).strip()


def _policy(node: yaml.Node | None, where: str) -> dict[str, str]:
    written = {}
    for key, value in _mapping(node, where).items():
        _check_key(key, tuple(KEYS), f"{where}.")
        text = _value(value, f"{where}.{key}", may_be_list=key in _LISTS)
        is_switch = KEYS[key] is parse_switch
        written[key] = _SWITCHES.get(text.lower(), text.lower()) if is_switch else text
    try:
        for schema in SCHEMAS:
            schema.parse(written)
    except ValueError as error:
        raise ValueError(f"{where}.{error}") from None
    return written


def _value(node: yaml.Node, where: str, *, may_be_list: bool) -> str:
    items = node.value if may_be_list and isinstance(node, yaml.SequenceNode) else [node]
    # Measured before it is joined: aliases can repeat a long text thousands of times.
    if sum(len(each.value) + 1 for each in items) > LONGEST_VALUE:
        raise ValueError(f"{where} is longer than {LONGEST_VALUE} characters")
    return "; ".join(_text(each, where) for each in items)


def _check_key(key: str, known: tuple[str, ...], prefix: str) -> None:
    if key not in known:
        close = get_close_matches(key, known, n=1)
        fix = f"did you mean {close[0]}" if close else f"the keys are {', '.join(known)}"
        raise ValueError(f"{prefix}{key[:60]} is no key of Tidemark's; {fix}")

"""A CEL selector: compiled once, priced in steps, and tried on devices."""

import re
from functools import cache
from math import prod
from typing import Any, NamedTuple

from cel_expr_python import cel

from events.devices import Device
from events.reasons import DeviceCause
from services.scheduling.devices.cel_functions import attribute_value, declarations, quantity_value

MOST_BYTES = 10 * 1024
"""The API server's limit on an expression."""
MOST_STEPS = 20_000
"""For one selector and one device."""
STEPS_A_DEVICE = 40
LOOP_LENGTH = 32
"""A device has at most this many attributes and capacities."""

_TOKEN = re.compile(
    r"""//[^\n]*|[bB]?[rR](?P<raw>'''|\"\"\"|'|").*?(?:(?P=raw)|$)"""
    r"""|(?P<quote>'''|\"\"\"|'|")(?:\\.?|[^\\])*?(?:(?P=quote)|$)|\w+|\S""",
    re.DOTALL,
)
_NO_SUCH_KEY = re.compile(r'Key not found in map : "?([^"]*)')
_LOOPS = ("all", "exists", "exists_one", "map", "filter", "sortBy")
_MAPS = ("attributes", "capacity")
_PADDED = "_or_empty"


class Failure(NamedTuple):
    """Why a selector gives no answer. The scheduler then gives up on the pod."""

    cause: DeviceCause
    detail: str = ""


class CelSelector:
    """One expression. If `failure` is set, it cannot be tried on any device."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.failure: Failure | None = None
        found = (each[0] for each in _TOKEN.finditer(expression[:MOST_BYTES]))
        tokens = [each for each in found if not each.startswith("//")]
        self.words = frozenset(each.lstrip("rR")[1:-1] for each in tokens if each[-1] in "'\"")
        self.words |= {each for each in tokens if each.isidentifier()}
        """Its names and strings, among which are the domains and attributes that it reads."""
        self.steps = STEPS_A_DEVICE + _operations(tokens) // 4
        if len(expression.encode()) > MOST_BYTES or self.steps > MOST_STEPS:
            self.failure = Failure(DeviceCause.TOO_COSTLY)
            return
        try:
            self._program = _compile(_with_default_domains(expression))
        except RuntimeError as error:
            unknown = re.findall(r"undeclared reference to '([\w.]+)'", str(error))
            called = (name for name in unknown if re.search(rf"\b{name}\s*\(", expression))
            self.failure = Failure(DeviceCause.UNSUPPORTED, next(called, ""))

    def matches(self, driver: str, device: Device) -> bool | Failure:
        try:
            result = self._program.eval(data={"device": self._variable(driver, device)})
            kind, value = result.type(), result.value()
        except ValueError:
            return Failure(DeviceCause.SELECTOR_FAILS)
        except RuntimeError as error:
            is_long = "budget" in str(error)
            return Failure(DeviceCause.TOO_COSTLY if is_long else DeviceCause.SELECTOR_FAILS)
        if kind == cel.Type.BOOL:
            return bool(value)
        if kind == cel.Type.ERROR and (key := _NO_SUCH_KEY.search(str(value))):
            return Failure(DeviceCause.NO_ATTRIBUTE, key[1])
        return Failure(DeviceCause.SELECTOR_FAILS)

    def _variable(self, driver: str, device: Device) -> dict[str, Any]:
        variable: dict[str, Any] = {
            "driver": driver,
            "allowMultipleAllocations": device.allows_multiple,
        }
        attributes = {name: attribute_value(each) for name, each in device.attributes.items()}
        capacity = {name: quantity_value(each) for name, each in device.capacity.items()}
        for field, values in zip(_MAPS, (attributes, capacity), strict=True):
            domains: dict[str, dict[str, Any]] = {}
            for name, value in values.items():
                domain, _, key = name.rpartition("/")
                domains.setdefault(domain or driver, {})[key] = value
            variable[field] = domains
            variable[field + _PADDED] = {word: {} for word in (driver, *self.words)} | domains
        return variable


def _with_default_domains(expression: str) -> str:
    """To Kubernetes an unknown domain is an empty map, but is not `in` the map of domains.

    The library's maps have no defaults. So a look-up is sent to a copy that has an empty map for
    every word of the expression.
    """
    tokens = [each for each in _TOKEN.finditer(expression) if not each[0].startswith("//")]
    texts = ["", "", "", "", *(each[0] for each in tokens), "", "", ""]
    for at, token in reversed(list(enumerate(tokens, 4))):
        if token[0] in _MAPS and texts[at - 2 : at] == ["device", "."]:
            after = texts[at + 1 : at + 4]
            is_field = after[0] == "." and after[2] != "("
            is_bound = texts[at - 3] == after[0] == ","
            if after[0] == "[" or is_field or is_bound:
                expression = expression[: token.end()] + _PADDED + expression[token.end() :]
    return expression


def _operations(tokens: list[str]) -> int:
    """A bound on an evaluation's work: each token counts once for each turn of its loops."""
    if "range" in tokens and "lists" in tokens:
        return 4 * MOST_STEPS
    longest_list = max(LOOP_LENGTH, tokens.count(","))
    if "split" in tokens:
        longest_list = max(longest_list, 2 * LOOP_LENGTH, *map(len, tokens))
    total, turns = 0, list[int]()
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            turns.append(longest_list if before in _LOOPS else 1)
        elif token == ")" and turns:
            turns.pop()
        if (total := total + prod(turns)) > 4 * MOST_STEPS:
            break
    return total


def _compile(expression: str) -> cel.Expression:
    try:
        return _environment(extended=False).compile(expression)
    except RuntimeError:
        return _environment(extended=True).compile(expression)


@cache
def _environment(*, extended: bool) -> cel.Env:
    """Each extension is a large library of its own, and most selectors need none."""
    extensions: list[Any] = []
    if extended:
        from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

        extensions += (ext_bindings.ExtBindings(), ext_optional.ExtOptional())
        extensions += (ext_strings.ExtStrings(), ext_lists.ExtLists())
    variables = {"device": cel.Type.DYN}
    return cel.NewEnv(variables=variables, extensions=extensions, functions=declarations())

"""A CEL selector: compiled once, priced in steps, and tried on devices."""

import re
from functools import cache
from math import prod
from typing import Any, NamedTuple

from cel_expr_python import cel

from events.devices import Device
from events.reasons import DeviceCause
from services.common.caching import cached_property
from services.scheduling.devices.cel_functions import attribute_value, declarations, quantity_value

MOST_BYTES = 10 * 1024
"""The API server's limit on an expression."""
MOST_STEPS = 20_000
"""For one selector and one device."""
STEPS_A_DEVICE = 40
STEPS_TO_COMPILE = 200
"""And two for each character."""
LOOP_LENGTH = 32
"""A device has at most this many attributes and capacities."""

_TOKEN = re.compile(
    r"""//[^\n]*|[bB]?[rR](?P<raw>'''|\"\"\"|'|").*?(?:(?P=raw)|$)"""
    r"""|(?P<quote>'''|\"\"\"|'|")(?:\\.?|[^\\])*?(?:(?P=quote)|$)|\w+|\S""",
    re.DOTALL,
)
_NO_SUCH_KEY = re.compile(r'Key not found in map : "?([^"]*)')
_LOOPS = ("all", "exists", "exists_one", "map", "filter", "sortBy")
_BINDERS = ("bind", "map", "optMap", "optFlatMap")
_MAPS = ("attributes", "capacity")
_PADDED = "_or_empty"


class Failure(NamedTuple):
    """Why a selector gives no answer. The scheduler then gives up on the pod."""

    cause: DeviceCause
    detail: str = ""


class CelSelector:
    """One expression. It is read only once a decision has the steps for one of its pods."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        self.steps_to_compile = STEPS_TO_COMPILE + 2 * len(expression)

    @cached_property
    def words(self) -> frozenset[str]:
        """Its names and strings, among which are the domains and attributes that it reads."""
        tokens = self._tokens()
        strings = frozenset(each.lstrip("rR")[1:-1] for each in tokens if each[-1] in "'\"")
        return strings | {each for each in tokens if each.isidentifier()}

    @cached_property
    def steps(self) -> int:
        """To try it on one device."""
        tokens = self._tokens()
        return STEPS_A_DEVICE + _operations(tokens) * _growth(tokens) // 4

    @property
    def failure(self) -> Failure | None:
        """Why it cannot be tried on any device."""
        return self._program if isinstance(self._program, Failure) else None

    @cached_property
    def _program(self) -> cel.Expression | Failure:
        expression = self.expression
        if len(expression.encode()) > MOST_BYTES or self.steps > MOST_STEPS:
            return Failure(DeviceCause.TOO_COSTLY)
        try:
            return _compile(_with_default_domains(expression))
        except RuntimeError as error:
            unknown = re.findall(r"undeclared reference to '([\w.]+)'", str(error))
            called = (name for name in unknown if re.search(rf"\b{name}\s*\(", expression))
            return Failure(DeviceCause.UNSUPPORTED, next(called, ""))

    def _tokens(self) -> list[str]:
        found = (each[0] for each in _TOKEN.finditer(self.expression[:MOST_BYTES]))
        return [each for each in found if not each.startswith("//")]

    def matches(self, driver: str, device: Device) -> bool | Failure:
        if isinstance(self._program, Failure):
            return self._program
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


def _growth(tokens: list[str]) -> int:
    """How many times larger a value can get, where each binding repeats the one before it.

    The compiler's work on the value's type grows as fast.
    """
    starts = [
        at for at, each in enumerate(tokens[:-2]) if each in _BINDERS and tokens[at + 1] == "("
    ]
    variables, growth = {tokens[at + 2] for at in starts}, 1
    for start in starts:
        depth = uses = 0
        for token in tokens[start + 4 :]:
            depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
            if depth < 0 or (not depth and token == "," and tokens[start] == "bind"):
                break
            uses += token in variables
        if (growth := growth * max(1, uses)) > MOST_STEPS:
            break
    return growth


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

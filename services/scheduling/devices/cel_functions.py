"""The functions that Kubernetes adds to CEL for quantities, versions, sets and lists.

The CEL library takes no types of ours. So a quantity or a version is a byte string: a tag, and then
a spelling that equal values share, which makes `==` work.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from cel_expr_python.cel import FunctionDecl, Overload, Type

from events.devices import Attribute, Version
from services.kube.quantities import parse_quantity

_QUANTITY, _VERSION = b"\xff", b"\xfe"
"""Neither is UTF-8, so `string()` fails on such a value, as it does in Kubernetes."""

_NUMBER = "0|[1-9][0-9]*"
_LABEL = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SEMVER = re.compile(
    rf"(({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?)"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


def quantity_value(thousandths: int) -> bytes:
    return _QUANTITY + str(thousandths).encode()


def attribute_value(attribute: Attribute) -> Any:
    if isinstance(attribute, tuple):
        return [attribute_value(each) for each in attribute]
    return _semver(attribute.version) if isinstance(attribute, Version) else attribute


def declarations() -> list[FunctionDecl]:
    overloads: dict[str, list[Overload]] = {}
    for number, (name, result, parameters, function) in enumerate(_functions()):
        overload = Overload(f"k8s_{number}", result, parameters, name.startswith("."), function)
        overloads.setdefault(name.removeprefix("."), []).append(overload)
    return [FunctionDecl(name, each) for name, each in overloads.items()]


def _functions() -> Iterator[tuple[str, Type, list[Type], Callable[..., Any]]]:
    """Each one's name, result and parameters. A name that begins with a dot is a method's."""
    ours, text, integer, boolean, items = Type.BYTES, Type.STRING, Type.INT, Type.BOOL, Type.LIST
    yield "quantity", ours, [text], _parse_quantity
    yield "isQuantity", boolean, [text], lambda q: _succeeds(_parse_quantity, q)
    yield "sign", integer, [ours], lambda q: _order(_thousandths(q), 0)
    yield ".isInteger", boolean, [ours], lambda q: _succeeds(_as_integer, q)
    yield ".asInteger", integer, [ours], _as_integer
    yield ".asApproximateFloat", Type.DOUBLE, [ours], lambda q: _thousandths(q) / 1000
    for other in (ours, integer):
        yield ".add", ours, [ours, other], lambda a, b: _sum(a, b, 1)
        yield ".sub", ours, [ours, other], lambda a, b: _sum(a, b, -1)
    for parameters in ([text], [text, boolean]):
        yield "semver", ours, parameters, _semver
        yield "isSemver", boolean, parameters, lambda *given: _succeeds(_semver, *given)
    yield ".major", integer, [ours], lambda version: _precedence(version)[0]
    yield ".minor", integer, [ours], lambda version: _precedence(version)[1]
    yield ".patch", integer, [ours], lambda version: _precedence(version)[2]
    yield ".compareTo", integer, [ours, ours], _compare
    yield ".isGreaterThan", boolean, [ours, ours], lambda a, b: _compare(a, b) > 0
    yield ".isLessThan", boolean, [ours, ours], lambda a, b: _compare(a, b) < 0
    yield "sets.contains", boolean, [items, items], lambda a, b: _set(a) >= _set(b)
    yield "sets.equivalent", boolean, [items, items], lambda a, b: _set(a) == _set(b)
    yield "sets.intersects", boolean, [items, items], lambda a, b: bool(_set(a) & _set(b))
    yield ".isSorted", boolean, [items], lambda values: values == sorted(values)
    yield ".sum", Type.DYN, [items], sum
    yield ".min", Type.DYN, [items], min
    yield ".max", Type.DYN, [items], max


def _succeeds(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        function(*arguments)
    except ValueError:
        return False
    return True


def _parse_quantity(text: str) -> bytes:
    if text != text.strip():
        raise ValueError("not a quantity")
    return quantity_value(parse_quantity(text, 1000))


def _thousandths(value: bytes | int) -> int:
    return value * 1000 if isinstance(value, int) else int(_spelling(value, _QUANTITY))


def _as_integer(quantity: bytes) -> int:
    whole, rest = divmod(_thousandths(quantity), 1000)
    if rest:
        raise ValueError("not an integer")
    return whole


def _sum(quantity: bytes, other: bytes | int, sign: int) -> bytes:
    return quantity_value(_thousandths(quantity) + sign * _thousandths(other))


def _semver(text: str, normalize: bool = False) -> bytes:
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", each) for each in text.removeprefix("v").split(".", 2)]
        text = ".".join([*parts, "0", "0"][:3]) if parts[-1].isdigit() else ".".join(parts)
    if (match := _SEMVER.fullmatch(text)) is None:
        raise ValueError("not a semantic version")
    return _VERSION + match[1].encode()


def _precedence(version: bytes) -> tuple[Any, ...]:
    """A release comes after its pre-releases, whose numeric labels come before the others."""
    numbers, _, pre_release = _spelling(version, _VERSION).partition("-")
    labels = [(0, int(each)) if each.isdigit() else (1, each) for each in pre_release.split(".")]
    return *map(int, numbers.split(".")), not pre_release, labels


def _compare(one: bytes, other: bytes) -> int:
    value_of = _thousandths if one.startswith(_QUANTITY) else _precedence
    return _order(value_of(one), value_of(other))


def _order(one: Any, other: Any) -> int:
    return int(one > other) - int(one < other)


def _spelling(value: bytes, tag: bytes) -> str:
    if not value.startswith(tag):
        raise ValueError("no such overload")
    return value[1:].decode()


def _set(values: list[Any]) -> set[tuple[bool, Any]]:
    """To Python, though not to CEL, true equals 1."""
    plain = (bytes(each) if isinstance(each, bytearray) else each for each in values)
    return {(isinstance(each, bool), each) for each in plain}

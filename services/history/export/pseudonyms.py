"""Replaces the words of any text, such that whatever the logic asks of it has the same answer.

The logic compares texts with each other and with its own constants, takes them apart at
separators, and builds new ones from pieces. So a word has one pseudonym wherever it stands, and
separators, small numbers and the logic's own words stay. Pseudonyms are counted, not hashed, so
no guess at a name can be confirmed.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.resources import files
from importlib.resources.abc import Traversable

from events.matching import short_id

LOGIC = (
    "events",
    "services.scheduling",
    "services.decider",
    "services.policies",
    "services.roller_coordinator",
)
FOR_THE_READER = {
    "services": ("roles.py",),
    "services.kube": ("pods.py", "requests.py", "shapes.py"),
    "services.providers.clusterapi": ("api.py", "vetoes.py"),
}
"""No decision needs their words, but a bug report is easier to read with them."""
NOT_THESE = ("settings.py", "wording.py")
"""No decision needs their prose, and its words are just the names that people use."""

_WORD = re.compile(r"""[^\s/:,;=()'"]*[^\s/:,;=()'".]""")
_NUMBER = re.compile(r"[+-]?[0-9]{1,6}")
_PARTS = re.compile(r"((?:old|surge|roll)-)?(.+?)(-[0-9]{1,6})?", re.DOTALL)
"""An operation's id is a prefix, a token and a number. A replica's name ends in its index."""


class Pseudonyms:
    def __init__(self) -> None:
        self._given: dict[str, str] = {}

    def text(self, text: str) -> str:
        if "/" in text and short_id(text) == text.lower():
            text = text.lower()  # An id in which case means nothing.
        return _WORD.sub(self._word, text)

    def _word(self, found: re.Match[str]) -> str:
        if found[0] in vocabulary() or _NUMBER.fullmatch(found[0]):
            return found[0]
        parts = _PARTS.fullmatch(found[0])
        assert parts is not None
        prefix, name, number = parts.groups("")
        return prefix + self._given.setdefault(name, f"x{len(self._given) + 1}") + number


@cache
def vocabulary() -> frozenset[str]:
    """Every word that the logic spells out. It is read from the source, so it cannot go stale."""
    modules = [module for package in LOGIC for module in _modules(package)]
    modules += [(p, files(p) / name) for p, names in FOR_THE_READER.items() for name in names]
    return frozenset(
        word for module in modules for text in _constants(*module) for word in _WORD.findall(text)
    )


def _modules(package: str) -> Iterator[tuple[str, Traversable]]:
    for each in files(package).iterdir():
        if each.joinpath("__init__.py").is_file():
            yield from _modules(f"{package}.{each.name}")
        elif each.name.endswith(".py") and each.name not in NOT_THESE:
            yield package, each


def _constants(package: str, source: Traversable) -> Iterator[str]:
    nodes = list(ast.walk(ast.parse(source.read_bytes())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if isinstance(node, ast.Constant) and type(node.value) is str and node not in docstrings:
            yield node.value
    # Some constants are put together from others.
    module = import_module(f"{package}.{source.name.removesuffix('.py')}".removesuffix(".__init__"))
    yield from (each for name, each in vars(module).items() if name.isupper() and type(each) is str)

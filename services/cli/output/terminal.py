"""Printing. Text comes from the cluster, so its control characters are always escaped."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import msgspec

from services.common.names import ShortNames

_UPPER_CONTROLS = re.compile(r"[\x7f-\x9f]")


_groups: ContextVar[ShortNames] = ContextVar("groups")


@contextmanager
def shortening_groups() -> Iterator[None]:
    """For one command. JSON, CSV and errors keep whole names."""
    token = _groups.set(ShortNames())
    try:
        yield
    finally:
        _groups.reset(token)


def know_groups(names: Iterable[str]) -> None:
    """From now on, `say` prints each of these by its short name, if no other group shares that."""
    if groups := _groups.get(None):
        groups.learn(names)


def _shown(text: str) -> str:
    groups = _groups.get(None)
    return printable(groups.shorten(text) if groups else text)


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(line: str = "") -> None:
    print(_shown(line), flush=True)


def warn(line: str) -> None:
    print(printable(line), file=sys.stderr)


def say_json(value: object) -> None:
    print(json_text(value), flush=True)


def json_text(value: object) -> str:
    """JSON escapes the lower control characters itself, but not the upper ones."""
    text = msgspec.json.encode(value).decode()
    return _UPPER_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[_shown(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())


@contextmanager
def progress(doing: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar, if standard error is a terminal. Yields `advance(done, total)`."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)

"""Printing. Names and messages come from the cluster, and must stay text on a terminal."""

import re
from collections.abc import Sequence

import msgspec

from services.common.times import moment as moment

_UPPER_CONTROLS = re.compile(r"[\x7f-\x9f]")


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def say(line: str = "") -> None:
    print(printable(line), flush=True)


def say_json(value: object) -> None:
    print(json_text(value), flush=True)


def json_text(value: object) -> str:
    """JSON escapes the lower control characters itself, but not the upper ones."""
    text = msgspec.json.encode(value).decode()
    return _UPPER_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  ".join(map(str.ljust, row, widths)).rstrip())

"""Printing a query's answer. CSV and JSON are streamed, so their size has no bound."""

import csv
import re
import sys
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from services.cli.output.terminal import json_text, printable, say, say_table
from services.common.times import moment

if TYPE_CHECKING:
    from store.queries import Cell, ResultPage

MOST_TABLE_ROWS = 10_000
MOST_TABLE_CHARACTERS = 20_000_000
"""A table is held whole, to align it. Each cell counts for 50 more, as it does in memory."""
LONGEST_CELL = 2000
_FORMULA_STARTS = ("=", "+", "-", "@")
_CONTROLS = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
"""All that a terminal acts on, but for tabs and ends of lines. A file may be shown in one later."""


class Format(StrEnum):
    """The values of --format."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


async def print_answer(pages: AsyncIterator["ResultPage"], form: Format) -> None:
    await {Format.TABLE: _table, Format.CSV: _csv, Format.JSON: _json}[form](pages)
    sys.stdout.flush()


async def _table(pages: AsyncIterator["ResultPage"]) -> None:
    rows: list[list[str]] = []
    size, is_cut = 0, False
    async for page in pages:
        for row in page.rows:
            if is_cut := len(rows) == MOST_TABLE_ROWS or size > MOST_TABLE_CHARACTERS:
                break
            rows.append([*map(_for_reading, row)])
            size += sum(len(cell) + 50 for cell in rows[-1])
        if is_cut:
            break
    say_table(page.columns, rows)
    if is_cut:
        say(f"Only the first {len(rows):,} rows are shown. For all, pass --format csv.")
    elif not rows:
        say("No rows.")


async def _csv(pages: AsyncIterator["ResultPage"]) -> None:
    begun = False
    async for page in pages:
        say_csv(page.rows if begun else [page.columns, *page.rows])
        begun = True


def say_csv(rows: Iterable[Sequence["Cell"]]) -> None:
    csv.writer(sys.stdout).writerows(map(for_a_spreadsheet, row) for row in rows)


async def _json(pages: AsyncIterator["ResultPage"]) -> None:
    separator = "["
    async for page in pages:
        keys = _distinct(page.columns)
        for row in page.rows:
            text = json_text(dict(zip(keys, row, strict=True)))
            sys.stdout.write(separator + text)
            separator = ",\n"
    print("[]" if separator == "[" else "]")


def _for_reading(cell: "Cell") -> str:
    match cell:
        case None:
            return ""
        case datetime() if 1 < cell.year < 9999:
            return moment(cell)
        case float():
            return f"{cell:.6f}".rstrip("0").rstrip(".")
    text = str(cell)
    if len(text) > LONGEST_CELL:
        return f"{text[:LONGEST_CELL]}... ({len(text):,} characters; --format csv has all)"
    return text


def for_a_spreadsheet(cell: "Cell") -> "Cell":
    """Names and notes come from the cluster's users, and a spreadsheet would run `=...`."""
    if isinstance(cell, datetime):
        return cell.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if not isinstance(cell, str):
        return cell
    if cell.startswith(("\t", "\r")) or cell.lstrip().startswith(_FORMULA_STARTS):
        cell = f"'{cell}"
    if sys.stdout.isatty():
        return printable(cell)
    return _CONTROLS.sub(lambda found: printable(found[0]), cell)


def _distinct(columns: Sequence[str]) -> list[str]:
    """A join can give two columns one name, and a JSON object would keep only the last."""
    keys: list[str] = []
    for name in columns:
        while name in keys:
            name += "_"
        keys.append(name)
    return keys

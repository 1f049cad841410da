"""The manual's tables of flags and events. `python -m tests.reference` makes them from the code."""

import inspect
from functools import cache
from pathlib import Path

import msgspec
from typer.main import get_command

from events.entries import KINDS, Skipped
from services.cli.flags.cluster_autoscaler import (
    DIFFERENCES,
    HONOURED,
    OTHERS,
    Needless,
    Renamed,
    Unsafe,
)
from services.cli.main import app

DOCS = Path(__file__).parents[1] / "docs/reference"
MARKER = "<!-- The rest is generated: python -m tests.reference -->\n"


@cache
def own_flags():
    parameters = get_command(app).commands["run"].params
    return {each.opts[0]: each for each in parameters if each.opts[0][0] == "-" and not each.hidden}


def flags_table():
    return _table(
        ("flag", "default", "meaning"),
        [
            (f"`{name}`", _default(flag), _meaning(flag))
            for name, flag in sorted(own_flags().items())
        ],
    )


def autoscaler_tables():
    rules = sorted(OTHERS.items())
    honoured = dict.fromkeys(HONOURED.split(), "") | DIFFERENCES
    for name, rule in rules:
        if isinstance(rule, Renamed):
            honoured[name] = f"Taken as `--{rule.to}`. {rule.note}".strip()
    alike = [name for name, note in honoured.items() if not note]
    differing = [(_flags([name]), note) for name, note in sorted(honoured.items()) if note]
    needless = {}
    for name, rule in rules:
        if isinstance(rule, Needless):
            needless.setdefault(rule.why, []).append(name)
    refused = [
        (_flags([name]), " or ".join(f"`{v}`" if v else "empty" for v in rule.harmless), rule.why)
        for name, rule in rules
        if isinstance(rule, Unsafe)
    ]
    return "\n".join(
        (
            "### Honoured\n",
            _table(("flag", "difference"), [*differing, (_flags(alike), "None.")]),
            "### Accepted, and not needed\n",
            _table(("flag", "why"), [(_flags(names), why) for why, names in needless.items()]),
            "### Refused\n",
            _table(("flag", "unless", "because"), refused),
        )
    )


def events_table():
    return _table(
        ("kind", "meaning", "fields"),
        [
            (f"`{tag}`", _summary(kind), _fields(kind))
            for tag, kind in sorted(KINDS.items())
            if kind is not Skipped  # It is never logged.
        ],
    )


PAGES = {
    "flags.md": flags_table,
    "cluster-autoscaler.md": autoscaler_tables,
    "events.md": events_table,
}


def current(page):
    prose, marker, _ = (DOCS / page).read_text().partition(MARKER)
    assert marker, f"{page} has lost its marker"
    return f"{prose}{MARKER}\n{PAGES[page]()}"


def _default(flag):
    default = getattr(flag.default, "value", flag.default)
    return "" if default in (None, "") else f"`{default}`"


def _meaning(flag):
    return flag.help + (" Repeats." if flag.multiple and "Repeats" not in flag.help else "")


def _summary(kind):
    first_paragraph = inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0]
    return " ".join(first_paragraph.split()) + (" Skippable." if kind.skippable else "")


def _fields(kind):
    return ", ".join(f"`{each.encode_name}`" for each in msgspec.structs.fields(kind))


def _flags(names):
    return ", ".join(f"`--{name}`" for name in names)


def _table(header, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    head, *body = (f"| {line} |\n" for line in lines)
    return head + "|---" * len(header) + "|\n" + "".join(body)


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current(page))

"""What the fork server imports once, so that no `tidemark` that it starts has to."""

import gc
import importlib
from pathlib import Path

import typer

from services.cli.main import app

ROOT = Path(__file__).parents[2]
IMPORTED_LATE = (
    "aiobotocore.session",
    "aiosqlite",
    "alembic.command",
    "asyncpg",
    "pytest",  # multiprocessing runs its parent's script again in each child.
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "tests.e2e.forks",
)


def _own_modules():
    for package in ("store", "services"):
        for path in sorted((ROOT / package).rglob("[!_]*.py")):
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts)


for name in (*IMPORTED_LATE, *_own_modules()):
    importlib.import_module(name)
# Typer imports more as it reads its first flags.
typer.main.get_command(app).commands["run"].make_context("run", [])
gc.freeze()  # A collection would touch, and so copy, every page that a child shares.

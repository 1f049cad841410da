"""A test for many names in one parameter, so that the statement is compiled and prepared once."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from events.entries import encode


class _Among(FunctionElement[Any]):
    inherit_cache = True


def among_names(column: sa.ColumnElement[str]) -> sa.ColumnElement[Any]:
    """For a statement that is run with `names(...)` among its parameters."""
    return _Among(column, sa.bindparam("names", type_=sa.Text))


def names(each: Iterable[str]) -> dict[str, str]:
    return {"names": encode(list(each)).decode()}


@compiles(_Among, "sqlite")
def _on_sqlite(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, array = (compiler.process(each, **options) for each in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({array}))"


@compiles(_Among, "postgresql")
def _on_postgres(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, array = (compiler.process(each, **options) for each in element.clauses)
    return f"{column} = ANY (ARRAY(SELECT json_array_elements_text(CAST({array} AS json))))"

"""`tidemark history`."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from events.wording import listed
from services.cli.flags import options
from services.cli.flags.options import AS_TEXT, typed_flag
from services.cli.flags.times import AS_WHEN, When
from services.cli.output.terminal import moment, say, say_json, say_table
from services.common.errors import SetupError

if TYPE_CHECKING:
    import sqlalchemy as sa

    from store.history.steps import SizeChange

MOST_NAMES = 10

GroupName = Annotated[
    str | None, typer.Argument(help="A group's name, or its last part.", parser=AS_TEXT["parser"])
]


def history(
    group: GroupName = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    all_clusters: options.AllClusters = False,
    since: Annotated[When | None, typed_flag("from", "From this moment on.", **AS_WHEN)] = None,
    until: Annotated[When | None, typed_flag("to", "Up to this moment.", **AS_WHEN)] = None,
    limit: Annotated[int, typed_flag("limit", "Show the last this many.", min=1, max=10**6)] = 50,
    as_json: options.AsJson = False,
) -> None:
    """Show who changed each group's size, from what to what, and why."""
    from services.app.storage import open_log, open_storage
    from store.history import steps
    from store.tables import history as table

    if all_clusters and any(when and when.at is None for when in (since, until)):
        raise SetupError("A position belongs to one cluster. With --all-clusters, give a time.")
    bounds = [_bound(when, is_start) for when, is_start in ((since, True), (until, False)) if when]

    def select(connection: "sa.Connection", *scope: "sa.ColumnElement[bool]") -> list["SizeChange"]:
        if group:
            scope += (table.c.group_name.in_(_meant(group, steps.groups(connection, *scope))),)
        return steps.latest(connection, limit + 1, *scope, *bounds)

    async def read() -> list["SizeChange"]:
        if all_clusters:
            async with open_storage(database) as opened:
                return await opened.read(select)
        async with open_log(database, cluster) as log:
            return await log.database.read(lambda sql: select(sql, table.c.cluster == log.cluster))

    found = asyncio.run(read())
    if as_json:
        say_json(found[-limit:])
    elif not found:
        say(f"No group's size has changed{' in that time' if bounds else ' yet'}.")
    else:
        _say_steps(found[-limit:], all_clusters)
        if len(found) > limit:
            say(f"These are the last {limit}. For earlier ones, raise --limit or pass --to.")


def _bound(when: When, is_start: bool) -> "sa.ColumnElement[bool]":
    from store.tables import history as table

    column, value = (table.c.at, when.at) if when.at else (table.c.position, when.position)
    return column >= value if is_start else column <= value


def _meant(typed: str, known: list[str]) -> list[str]:
    if found := [typed] if typed in known else [n for n in known if n.endswith(f"/{typed}")]:
        return found
    raise SetupError(
        f"No group {typed!r} is in the history. It has {listed(known, MOST_NAMES) or 'none yet'}."
    )


def _say_steps(steps: Sequence["SizeChange"], with_cluster: bool) -> None:
    header = ("CLUSTER", "POSITION", "TIME", "GROUP", "FROM", "TO", "WHO", "WHY")
    rows = [
        (
            *(step.cluster, step.position, moment(step.at), step.group_name),
            *("-" if size is None else size for size in (step.from_size, step.to_size)),
            step.who,
            f"{step.why or step.reason}{f' ({step.note})' if step.note else ''}",
        )
        for step in steps
    ]
    first = 0 if with_cluster else 1
    say_table(header[first:], [row[first:] for row in rows])

"""`tidemark history`."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_TEXT, typed_flag
from services.cli.flags.storage import storage_from
from services.cli.flags.times import Since, Until
from services.cli.output.terminal import say, say_json, say_table
from services.common.errors import SetupError
from services.common.times import moment

if TYPE_CHECKING:
    from store.history.steps import SizeChange


GroupName = Annotated[
    str | None, typer.Argument(help="A group's name, or its last part.", parser=AS_TEXT["parser"])
]


def history(
    group: GroupName = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    all_clusters: options.AllClusters = False,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, typed_flag("limit", "Show the last this many.", min=1, max=10**6)] = 50,
    as_json: options.AsJson = False,
) -> None:
    """Show who changed each group's size, from what to what, and why."""
    from services.app.queries import size_changes

    if all_clusters and any(when and when.at is None for when in (since, until)):
        raise SetupError("A position belongs to one cluster. With --all-clusters, give a time.")
    storage = storage_from(database, cluster)
    found = asyncio.run(size_changes(storage, group, since, until, limit + 1, all_clusters))
    if as_json:
        say_json(found[-limit:])
    elif not found:
        say(f"No group's size has changed{' in that time' if since or until else ' yet'}.")
    else:
        _say_steps(found[-limit:], all_clusters)
        if len(found) > limit:
            say(f"These are the last {limit}. For earlier ones, raise --limit or pass --to.")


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

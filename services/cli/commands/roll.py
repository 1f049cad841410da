"""`tidemark roll`."""

import asyncio
from typing import Annotated, Any

import typer

from services.cli.flags import options
from services.cli.flags.storage import storage_from, submitter_from, with_order_flags
from services.cli.output.terminal import say, say_json, say_table

app = typer.Typer(help="Replace a group's machines.", rich_markup_mode=None)

GroupName = Annotated[
    str, typer.Argument(metavar="GROUP", help="Its name, or the last part of it.")
]

_VERBS = {
    "start": ("Replace every machine that the group has now.", "has started"),
    "pause": ("Stop drains and take no more steps, until resumed.", "is paused"),
    "resume": ("Go on with a roll that is paused or halted.", "goes on"),
    "abort": ("End the roll, and keep the nodes as they are.", "is aborted"),
}


def _add_command(verb: str, meaning: str, outcome: str) -> None:
    @app.command(verb, help=meaning)
    @with_order_flags
    def steer(group: GroupName, as_json: options.AsJson = False, **flags: Any) -> None:
        from services.app.submission import receipt
        from services.roller_coordinator.requests import ROLL_REQUESTS

        entry = submitter_from(**flags).run(group, ROLL_REQUESTS[verb])
        if as_json:
            say_json(receipt(entry))
        else:
            say(f"The roll of {getattr(entry.event, 'group', group)} {outcome}.")


for _verb, _words in _VERBS.items():
    _add_command(_verb, *_words)


@app.command()
def status(
    group: Annotated[str | None, typer.Argument(metavar="GROUP", help="Only this group.")] = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    as_json: options.AsJson = False,
) -> None:
    """Show how far each roll is, and what it waits for."""
    from services.app.roll_status import RollStatus, roll_statuses

    async def read() -> list[RollStatus]:
        async with storage_from(database, cluster).follow() as follower:
            return roll_statuses(follower.state, group, follower.now())

    statuses = asyncio.run(read())
    if as_json:
        say_json(statuses)
    elif statuses:
        rows = [
            (s.group, s.phase or "none", s.cause or "", s.old, s.new, s.surge, s.detail)
            for s in statuses
        ]
        say_table(("GROUP", "PHASE", "CAUSE", "OLD", "NEW", "SURGE", "DETAIL"), rows)
    else:
        say("No group is being rolled.")

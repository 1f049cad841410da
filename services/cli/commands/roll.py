"""`tidemark roll`."""

import asyncio
from typing import Annotated

import typer

from services.cli import order_copies
from services.cli.flags import options
from services.cli.output.terminal import say, say_json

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
    def steer(
        group: GroupName,
        why: options.Why = None,
        database: options.DatabaseUrl = options.DEFAULT_DATABASE,
        cluster: options.ClusterName = options.DEFAULT_CLUSTER,
        nats: options.NatsUrl = None,
        kubeconfig: order_copies.Kubeconfig = None,
        namespace: order_copies.Namespace = order_copies.NAMESPACE,
        lease_name: order_copies.LeaseName = order_copies.LEASE_NAME,
        as_json: options.AsJson = False,
    ) -> None:
        from services.app.submission import command, receipt
        from services.roller_coordinator.requests import ROLL_REQUESTS

        copies = order_copies.OrderCopies(database, kubeconfig, namespace, lease_name)
        entry = command(database, cluster, nats, group, ROLL_REQUESTS[verb], why or "", copies)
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
    from services.app.storage import follow
    from services.cli.output.rolls import RollStatus, roll_statuses, say_rolls

    async def read() -> list[RollStatus]:
        async with follow(database, cluster) as follower:
            return roll_statuses(follower.state, group, follower.now())

    (say_json if as_json else say_rolls)(asyncio.run(read()))

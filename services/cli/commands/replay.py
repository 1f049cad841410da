"""`tidemark replay`."""

import asyncio
from datetime import timedelta
from functools import partial
from typing import Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_DURATION, AS_TEXT
from services.cli.flags.storage import storage_from
from services.cli.flags.times import From, To, resolve_range
from services.cli.output.terminal import progress, say_json
from services.common.errors import SetupError

# These flags have no environment variables: one meant for `tidemark run` would start a what-if.
StepFlag = Annotated[
    bool, typer.Option("--step", help="Show each event with the state. A terminal waits for Enter.")
]
Group = Annotated[
    str | None, typer.Option("--group", help="Show this group's events with its state.", **AS_TEXT)
]
Patience = Annotated[
    timedelta,
    typer.Option(
        "--patience",
        help="Report a decision that was due for this long; 0 never does.",
        **AS_DURATION,
    ),
]
KeepGoing = Annotated[bool, typer.Option("--keep-going", help="Go on past a difference.")]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="What if this flag of `run` had been so?",
        **options.AS_FILLED,
    ),
]
Config = Annotated[
    str | None,
    typer.Option(
        "--config", metavar="FILE", help="What if this had been the file?", **options.AS_FILLED
    ),
]


def replay(
    start: From = None,
    end: To = None,
    step: StepFlag = False,
    group: Group = None,
    patience: Patience = "1m",  # type: ignore[assignment]
    keep_going: KeepGoing = False,
    assignments: Set = None,
    config: Config = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    as_json: options.AsJson = False,
) -> None:
    """Make the logged decisions again and compare them, or try them with other settings."""
    from services.cli.output.replay import say_comparison, say_report
    from services.cli.output.replay_steps import steps_for
    from services.forecast import whatif
    from services.history import replay as replaying
    from services.runtime.config_file import read_config
    from store.log import Log

    variant = whatif.Variant(
        whatif.parse_settings(assignments or ()), None if config is None else read_config(config)
    )
    if variant != whatif.Variant() and (step or group):
        raise SetupError("--step and --group show the real log. Drop them, or --set and --config.")

    async def compare(log: Log, first: int, last: int) -> bool:
        with progress("Simulating") as show:
            comparison = await whatif.what_if(
                log, first, last, variant, lambda share: show(int(share * 1000), 1000)
            )
        (say_json if as_json else say_comparison)(comparison)
        return True

    async def check(log: Log, first: int, last: int) -> bool:
        run = partial(replaying.replay, log, first, last, patience=patience, keep_going=keep_going)
        if step or group:
            steps = await steps_for(log, last, group, pause=step, as_json=as_json)
            report = await run(watch=steps.show)
        else:
            with progress("Replaying") as show:
                report = await run(
                    watch=lambda entry, _: show(entry.position - first, last - first)
                )
        (say_json if as_json else say_report)(report)
        return report.ok

    async def run() -> bool:
        async with storage_from(database, cluster).open_log() as log:
            work = check if variant == whatif.Variant() else compare
            return await work(log, *await resolve_range(log, start, end))

    if not asyncio.run(run()):
        raise typer.Exit(1)

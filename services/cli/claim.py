"""`tidemark claim`."""

from datetime import datetime
from typing import Annotated

import msgspec
import typer

from services.cli import options
from services.cli.options import AS_TEXT, flag
from services.cli.output import moment, say, say_json
from services.errors import SetupError


def claim(
    words: Annotated[list[str], typer.Argument(metavar="[renew|release] GROUP", help="The group.")],
    owner: Annotated[str, flag("owner", "Whose claim it is. Each has one on a group.", **AS_TEXT)],
    extra: Annotated[int, flag("extra", "How many machines, on top of what demand needs.")] = 1,
    length: Annotated[str, flag("for", "It expires unless renewed.", metavar="DURATION")] = "30m",
    why: options.Why = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Hold extra machines in a group for a while."""
    from services.cli.claims_service import ClaimRequest, receipt
    from services.cli.commands import command

    *verb, group = words
    if verb not in ([], ["renew"], ["release"]):
        raise SetupError("Write `claim GROUP`, `claim renew GROUP` or `claim release GROUP`.")
    fields = {"group": group, "owner": owner, "extra": extra, "for": length, "why": why or ""}
    try:
        ask = msgspec.convert(fields | {"action": (*verb, "take")[0]}, ClaimRequest).ask()
    except msgspec.ValidationError:
        raise SetupError("--extra must be 1 or more.") from None
    except ValueError as error:
        raise SetupError(f"In --for, {error}.") from None
    done = receipt(command(database, cluster, nats, group, ask, why or ""))
    if as_json:
        say_json(done)
    elif isinstance(until := done["until"], datetime):
        say(f"The claim of {owner} on {done['group']} stands until {moment(until)}.")
    else:
        say(f"The claim of {owner} on {done['group']} is released. Idle nodes will go as usual.")

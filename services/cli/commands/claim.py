"""`tidemark claim`."""

from datetime import datetime
from typing import Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_TEXT, typed_flag
from services.cli.flags.storage import storage_from
from services.cli.output.terminal import moment, say, say_json
from services.common.errors import SetupError


def claim(
    words: Annotated[list[str], typer.Argument(metavar="[renew|release] GROUP", help="The group.")],
    owner: Annotated[
        str, typed_flag("owner", "Whose claim it is. Each has one on a group.", **AS_TEXT)
    ],
    extra: Annotated[
        int, typed_flag("extra", "How many machines, on top of what demand needs.", min=1)
    ] = 1,
    length: options.For = "30m",  # type: ignore[assignment]
    why: options.Why = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    as_json: options.AsJson = False,
) -> None:
    """Hold extra machines in a group for a while. The claim expires unless it is renewed."""
    from services.app.claim_requests import claim_maker, claim_receipt
    from services.app.submission import Submitter

    *verb, group = words
    if verb not in ([], ["renew"], ["release"]):
        raise SetupError("Write `claim GROUP`, `claim renew GROUP` or `claim release GROUP`.")
    make_event = claim_maker((*verb, "take")[0], owner, extra, length, why or "")
    done = claim_receipt(
        Submitter(storage_from(database, cluster), nats, why or "").run(group, make_event)
    )
    if as_json:
        say_json(done)
    elif isinstance(until := done["until"], datetime):
        say(f"The claim of {owner} on {done['group']} stands until {moment(until)}.")
    else:
        say(f"The claim of {owner} on {done['group']} is released. Idle nodes will go as usual.")

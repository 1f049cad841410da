"""`tidemark web`."""

import asyncio
from ipaddress import ip_address
from typing import Annotated

from services.cli.flags import options
from services.cli.flags.options import flag
from services.cli.flags.storage import storage_from
from services.cli.output.terminal import say, say_json
from services.common.tasks import stop_signal

# Not TIDEMARK_ADDRESS: the chart sets that to every interface, and the page has no login.
Address = Annotated[
    str,
    flag(
        "address",
        "Where to listen. The page has no login.",
        metavar="HOST:PORT",
        envvar="TIDEMARK_WEB_ADDRESS",
    ),
]


def web(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    address: Address = "127.0.0.1:8086",
    allow_host: Annotated[
        list[str] | None,
        flag("allow-host", "A name that it may be opened under. Repeats.", metavar="NAME"),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Serve a read-only page with each group's timeline, following the log."""
    from services.runtime.health import serve_app
    from services.web.app import make_app

    storage = storage_from(database, cluster)

    async def serve() -> None:
        async with storage.open() as opened:
            app = make_app(opened, await storage.cluster_in(opened), allow_host or ())
            async with serve_app(address, app) as bound:
                stopping = stop_signal()
                _announce(bound, as_json)
                await stopping.wait()

    asyncio.run(serve())


def _announce(bound: str, as_json: bool) -> None:
    host, _, port = bound.rpartition(":")
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{bound}/"
    if as_json:
        say_json({"url": url})
        return
    say(f"Open {url}  (Ctrl-C stops it)")
    if not ip_address(host).is_loopback:
        say("It has no login: whoever can reach that address can read the history.")

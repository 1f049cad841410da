"""`tidemark web`."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

from services.cli.flags import options
from services.cli.flags.options import flag
from services.cli.flags.storage import storage_from
from services.cli.output.terminal import say, say_json
from services.common.tasks import stop_signal


def _web_flag(name: str, help: str, metavar: str) -> Any:
    """Its variable says WEB, since the chart sets TIDEMARK_ADDRESS for the metrics."""
    variable = f"TIDEMARK_WEB_{name.upper().replace('-', '_')}"
    return flag(name, help, metavar=metavar, envvar=variable, **options.AS_FILLED)


def web(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    address: Annotated[
        str,
        _web_flag(
            "address", "Where to listen. Beyond loopback, it needs a token or a proxy.", "HOST:PORT"
        ),
    ] = "127.0.0.1:8086",
    allow_host: Annotated[
        list[str] | None,
        flag(
            "allow-host",
            "A name that it may be opened under. Repeats.",
            metavar="NAME",
            **options.AS_FILLED,
        ),
    ] = None,
    token_file: Annotated[
        str | None, _web_flag("token-file", "Let in whoever has the token in this file.", "FILE")
    ] = None,
    proxy_header: Annotated[
        str | None,
        _web_flag("proxy-header", "Let in the user whom a proxy names in this header.", "NAME"),
    ] = None,
    proxy_from: Annotated[
        list[str] | None, _web_flag("proxy-from", "That proxy's address or range. Repeats.", "CIDR")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Serve the console: a read-only page of health, nodes, history and cost."""
    from services.runtime.health import serve_app
    from services.web.access import choose_access
    from services.web.app import make_app
    from services.web.source import Source

    access = choose_access(
        address, Path(token_file) if token_file else None, proxy_header, proxy_from or ()
    )
    storage = storage_from(database, cluster)

    async def serve() -> None:
        async with Source(storage.open) as source:
            await storage.cluster_in(source)
            async with serve_app(
                address, make_app(source, cluster, allow_host or (), access)
            ) as bound:
                stopping = stop_signal()
                _announce(bound, as_json)
                await stopping.wait()

    asyncio.run(serve())


def _announce(bound: str, as_json: bool) -> None:
    host, _, port = bound.rpartition(":")
    url = f"http://[{host}]:{port}/" if ":" in host else f"http://{bound}/"
    if as_json:
        say_json({"url": url})
    else:
        say(f"Open {url}  (Ctrl-C stops it)")

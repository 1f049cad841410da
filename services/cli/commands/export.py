"""`tidemark export` and `tidemark import`."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import NamedTemporaryFile
from typing import IO, TYPE_CHECKING, Annotated

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_TEXT, flag
from services.cli.flags.storage import storage_from
from services.cli.flags.times import From, To, resolve_range
from services.cli.output.terminal import progress, say, say_json
from services.common.errors import SetupError

if TYPE_CHECKING:
    from store.archive import Header

Target = Annotated[str, typer.Argument(metavar="FILE", help="Such as log.jsonl.gz; - for a pipe.")]
Redact = Annotated[bool, typer.Option("--redact", help="Hide names. Decisions stay the same.")]
NewName = Annotated[
    str | None, flag("cluster", "Its name in the database, if not the file's own.", **AS_TEXT)
]


def export(
    file: Target,
    start: From = None,
    end: To = None,
    redact: Redact = False,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    as_json: options.AsJson = False,
) -> None:
    """Write the log, or a stretch of it, to one file that any command reads as --database."""
    from services.history.export import exporter

    async def write() -> "Header":
        async with storage_from(database, cluster).open_log() as log:
            first, final = await resolve_range(log, start, end)
            after, last = first if start else None, final if end else None
            with _opened(file) as out, progress("Exporting") as advance:
                return await exporter.export(
                    log, out, after, last, redact=redact, on_progress=advance
                )

    header = asyncio.run(write())
    if file != "-":
        _report(header, header.cluster, f"Wrote {_stretch(header)} to {file}.", as_json)


def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `tidemark export` wrote.")],
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: NewName = None,
    as_json: options.AsJson = False,
) -> None:
    """Load an export into a database that has no log for that cluster: all of it, or nothing."""
    from services.history.cost.recorder import record_costs
    from store import archive, transfer
    from store.database import open_database
    from store.log import Log

    async def load(reader: archive.Reader, name: str) -> str:
        async with open_database(database, create=True, upgrade=True) as opened:
            with progress("Importing") as advance:
                await opened.write(lambda sql: transfer.load(sql, name, reader, advance))
            await record_costs(Log(opened, name, Random()), reader.header.last)
            return str(opened.url)

    with archive.read(Path("/dev/stdin") if str(file) == "-" else file) as reader:
        header, name = reader.header, cluster or reader.header.cluster
        url = asyncio.run(load(reader, name))
    _report(header, name, f"Loaded {_stretch(header)} into {url}, as cluster {name}.", as_json)


@contextmanager
def _opened(name: str) -> Iterator[IO[bytes]]:
    """The file appears only once it is whole, and only its owner may read it."""
    from store.archive import is_export

    if name == "-":
        if sys.stdout.isatty():
            raise SetupError("An export is compressed, and not for a terminal. Name a file.")
        yield sys.stdout.buffer
        return
    path = Path(name)
    try:
        if path.exists() and not (path.is_file() and (is_export(path) or not path.stat().st_size)):
            raise SetupError(f"{name} exists and is not an export. Choose another name.")
        with NamedTemporaryFile(dir=path.parent, prefix=".tidemark-", delete=False) as file:
            try:
                yield file
                file.close()
                Path(file.name).replace(path)
            finally:
                Path(file.name).unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"{name} cannot be written: {error.strerror}. Check the path.") from None


def _stretch(header: "Header") -> str:
    kind = "redacted events" if header.redacted else "events"
    return f"{header.last - header.after} {kind} (after position {header.after}, to {header.last})"


def _report(header: "Header", cluster: str, line: str, as_json: bool) -> None:
    if as_json:
        span = {"after": header.after, "last": header.last, "events": header.last - header.after}
        say_json({"cluster": cluster, **span, "redacted": header.redacted})
    else:
        say(line)

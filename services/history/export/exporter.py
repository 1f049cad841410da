"""Writes a stretch of the log, and the state that it starts from, as an archive."""

from collections.abc import AsyncIterator
from datetime import datetime
from gzip import GzipFile
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec
import sqlalchemy as sa

from events.entries import Entry, Skipped, UnreadableEvent, encode
from services.history.export.redaction import NameCollector, Redaction
from store import archive, heads, past, transfer
from store.database import begin_snapshot
from store.log import Log

REDACTED = "redacted"


async def export(
    log: Log,
    file: IO[bytes],
    after: int | None = None,
    last: int | None = None,
    *,
    redact: bool = False,
    on_progress: transfer.OnProgress = lambda done, total: None,
) -> archive.Header:
    """With no range and no redaction the file is the whole history, pruned part included."""
    if not redact:
        return await _write(log, file, after, last, on_progress, redact=False)
    # Redaction takes two passes, and the log's oldest events may be pruned during the first.
    with TemporaryFile() as plain:
        header = await _write(log, plain, after, last, on_progress, redact=True)
        _redact(plain, file)
    return header


async def _write(
    log: Log,
    file: IO[bytes],
    after: int | None,
    last: int | None,
    on_progress: transfer.OnProgress,
    *,
    redact: bool,
) -> archive.Header:
    is_whole = after is None and last is None and not redact
    with_rows = is_whole and bool((await past.extent(log)).first)
    with TemporaryFile() as rows:
        head, now = await log.database.read(
            lambda connection: _snapshot(connection, log, rows if with_rows else None)
        )
        last, until = (head.position, now) if last is None else await _end(log, last, now)
        if after is None:
            # Pruning may have gone on while the rows were read, so the log's start is read again.
            # With no rows, the history is whole only from position 0.
            after = 0 if is_whole and not with_rows else (await past.extent(log)).first
        start = await past.state_at(log, after)
        header = archive.Header(
            archive.FORMAT,
            archive.VERSION,
            cluster=REDACTED if redact else log.cluster,
            after=after,
            last=last,
            until=until,
            cluster_uid=None if redact else head.cluster_uid,
            log_id=REDACTED if redact else head.log_id,
            redacted=redact,
        )
        with archive.write(file, header, start) as put:
            async for entry in _entries(log, header, start.token, on_progress):
                put(entry)
            rows.seek(0)
            for line in rows:
                put(msgspec.Raw(line.rstrip()))
    return header


def _redact(plain: IO[bytes], file: IO[bytes]) -> None:
    def read() -> archive.Reader:
        plain.seek(0)
        return archive.Reader("The export", GzipFile(fileobj=plain, mode="rb"))

    reader = read()
    hide = Redaction(NameCollector.of(reader.start, reader.entries()))
    with archive.write(file, reader.header, hide.state(reader.start)) as put:
        for entry in read().entries():
            put(hide.entry(entry))


def _snapshot(
    connection: sa.Connection, log: Log, rows: IO[bytes] | None
) -> tuple[sa.Row[Any], datetime]:
    """Reads the head and the history tables at one moment, while Tidemark goes on appending."""
    begin_snapshot(connection)
    head = heads.row(connection, log.cluster)
    if head is None or not head.position:
        raise past.BrokenLog("The log is empty, so there is nothing to export. Check --database.")
    now = log.database.now(connection)
    if rows:
        rows.writelines(
            encode(row) + b"\n" for row in transfer.history_rows(connection, log.cluster)
        )
    return head, now


async def _end(log: Log, last: int, now: datetime) -> tuple[int, datetime]:
    """A range ends with a whole decision: half of one would replay as a difference."""
    if not (entries := (await log.tail(max(0, last - 1), most=1)).entries):
        return last, now
    end = entries[0]
    while end.basis and (following := (await log.tail(end.position, most=1)).entries):
        if (following[0].author, following[0].basis) != (end.author, end.basis):
            break
        end = following[0]
    return end.position, end.at


async def _entries(
    log: Log, header: archive.Header, token: str, on_progress: transfer.OnProgress
) -> AsyncIterator[Entry]:
    async for entry in past.entries(log, header.after, header.last, token):
        if isinstance(entry.event, Skipped):
            raise UnreadableEvent(
                f"The event at position {entry.position} is of a kind that this Tidemark does "
                f"not know, {entry.event.unknown_kind!r}, and would be lost. Upgrade Tidemark."
            )
        on_progress(entry.position - header.after, header.last - header.after)
        yield entry

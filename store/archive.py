"""An exported log: one gzipped file of JSON Lines.

It holds a header, the state to start from, one line for each entry, the history rows that the
entries cannot rebuild, and an end mark. The header says what follows, so a cut file is noticed.
"""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import IO, Annotated, Any, TypeVar

import msgspec

from events.entries import Basis, Entry, UnreadableEvent, decode_event, encode
from events.state import State
from store.checkpoints import upgraded
from store.errors import Misconfigured
from store.heads import LogPosition

T = TypeVar("T")

FORMAT = "tidemark-export"
VERSION = 1
MIB = 2**20
LONGEST_HEADER = 16 * 1024
LONGEST_STATE = 256 * MIB
LONGEST_LINE = 16 * MIB
MOST_BYTES = 64 * 1024 * MIB
"""The size of a whole export, before compression."""

_GZIP = b"\x1f\x8b"
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_AGAIN = "Copy or export it again."

Position = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Time = Annotated[datetime, msgspec.Meta(tz=True)]


class BadArchive(Misconfigured):
    """The file is not an export, or is damaged."""


class _Format(msgspec.Struct, frozen=True):
    """The part of the header that every version of the format has."""

    format: str
    version: int


class Header(_Format, frozen=True, kw_only=True):
    """The first line of an export: whose log it is, and which range."""

    cluster: str
    after: Position
    """The position of the starting state."""
    last: Position
    until: Time
    """The file holds all that was logged up to this time."""
    cluster_uid: str | None = None
    log_id: str = ""
    redacted: bool = False


class Row(msgspec.Struct, frozen=True):
    """One row of a history table."""

    table: str
    row: dict[str, Any]


class _End(msgspec.Struct, frozen=True):
    """The last line of an export."""

    end: bool


class _Line(msgspec.Struct):
    """An entry whose event is yet to be read."""

    position: int
    token: str
    previous: str
    at: Time
    author: str
    event: msgspec.Raw
    basis: Basis | None = None
    note: str = ""
    skippable: bool = False


@contextmanager
def write(file: IO[bytes], header: Header, start: State) -> Iterator[Callable[[object], object]]:
    """Gives a function to call with each entry, and then with each row."""
    # No name and no time in gzip's own header: a redacted file must not tell either.
    with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:

        def put(line: object) -> int:
            return packed.write(encode(line) + b"\n")

        put(header)
        put(start)
        yield put
        put(_End(True))


def is_archive(path: Path) -> bool:
    """Whether the file looks like an export, packed or not, rather than a database."""
    try:
        with path.open("rb") as file:
            return file.read(4).removeprefix(codecs.BOM_UTF8).startswith((_GZIP, b"{", *_UTF_16))
    except (OSError, ValueError):
        return False


def is_export(path: Path) -> bool:
    """Whether the file's header says that it is an export, so that it may be overwritten."""
    with suppress(OSError, EOFError, zlib.error), path.open("rb") as file:
        text = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file
        return bool(re.match(rb'.{0,3}\{\s*"format":\s*"%b"' % FORMAT.encode(), text.read(100)))
    return False


class _Transcoded:
    """An unpacked export as Windows PowerShell writes it, read as UTF-8."""

    def __init__(self, file: IO[bytes]) -> None:
        self._text = io.TextIOWrapper(file, "utf-16")

    def readline(self, longest: int) -> bytes:
        return self._text.readline(longest).encode()


class Reader:
    """Reads an export: `entries`, then `rows`. Only when both end is the file known to be whole."""

    def __init__(self, name: str, file: IO[bytes] | gzip.GzipFile | _Transcoded) -> None:
        self._name, self._file = name, file
        self._lines = self._bytes = 0
        self.header = self._header()
        start = self._line(LONGEST_STATE)
        try:
            self.start = upgraded(self._decode(start, State), start)
        except msgspec.ValidationError as error:
            raise self.garbled(error) from None
        if not self.start.position == self.header.after <= self.header.last:
            raise self.garbled("its starting state is not where its header says")

    def entries(self) -> Iterator[Entry]:
        place = LogPosition(self.start.position, self.start.token)
        while place.position < self.header.last:
            entry = self._entry(place)
            if (entry.position - 1, entry.previous) != place:
                raise self._gap(place)
            place = LogPosition(entry.position, entry.token)
            yield entry

    def rows(self) -> Iterator[Row]:
        while not _is_end(line := self._line(LONGEST_LINE)):
            yield self._decode(line, Row)
        if self._read(LONGEST_LINE).strip():  # Reading on also has gzip check its sum.
            raise self.garbled("it goes on after its end mark")

    def garbled(self, cause: object) -> BadArchive:
        return BadArchive(f"{self._name} is garbled at line {self._lines}: {cause}. {_AGAIN}")

    def _header(self) -> Header:
        line = self._read(LONGEST_HEADER).removeprefix(codecs.BOM_UTF8)
        try:
            found = msgspec.json.decode(line, type=_Format)
        except (ValueError, msgspec.DecodeError, RecursionError):
            found = _Format("", 0)
        if found.format != FORMAT:
            raise BadArchive(f"{self._name} is not a Tidemark export. Make one: tidemark export.")
        if found.version > VERSION:
            raise BadArchive(
                f"{self._name} is in export format {found.version}, and this Tidemark reads up "
                f"to {VERSION}. Upgrade Tidemark."
            )
        return self._decode(line, Header)

    def _entry(self, place: LogPosition) -> Entry:
        if _is_end(text := self._line(LONGEST_LINE)):
            raise self._gap(place)
        line = self._decode(text, _Line)
        try:
            event = decode_event(bytes(line.event), line.position, line.skippable)
        except UnreadableEvent as error:
            raise BadArchive(f"{self._name}, line {self._lines}: {error}") from None
        return Entry(**{**msgspec.structs.asdict(line), "event": event})

    def _gap(self, place: LogPosition) -> BadArchive:
        return BadArchive(
            f"{self._name} has a gap after position {place.position}, at line {self._lines}. "
            + _AGAIN
        )

    def _decode(self, line: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(line, type=kind)
        except (ValueError, msgspec.DecodeError) as error:
            raise self.garbled(error) from None
        except RecursionError:
            raise self.garbled("its values are nested too deeply") from None

    def _line(self, longest: int) -> bytes:
        line = self._read(longest)
        if len(line) > longest or self._bytes > MOST_BYTES:
            limit = f"{longest // MIB} MiB a line, {MOST_BYTES // MIB // 1024} GiB in all"
            raise BadArchive(
                f"{self._name} is too large at line {self._lines} (at most {limit}, unpacked). "
                "Export a shorter time."
            )
        if not (line.endswith(b"\n") or _is_end(line)):
            raise self._cut()
        return line

    def _read(self, longest: int) -> bytes:
        self._lines += 1
        try:
            line = self._file.readline(longest + 1)
        except EOFError:
            raise self._cut() from None
        except (OSError, UnicodeError, zlib.error) as error:
            raise self.garbled(error) from None
        self._bytes += len(line)
        return line

    def _cut(self) -> BadArchive:
        return BadArchive(f"{self._name} is cut short at line {self._lines}. {_AGAIN}")


def _is_end(line: bytes) -> bool:
    return len(line) < 32 and b"".join(line.split()) == encode(_End(True))


@contextmanager
def read(path: Path) -> Iterator[Reader]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise BadArchive(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    with file:
        if (beginning := file.peek(2)).startswith(_GZIP):
            yield Reader(str(path), gzip.GzipFile(fileobj=file))
        else:
            yield Reader(str(path), _Transcoded(file) if beginning.startswith(_UTF_16) else file)

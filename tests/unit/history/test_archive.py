import gzip
from pathlib import Path

import pytest

from events import KINDS
from services.history.export.schema import schema_text
from store import archive
from tests.unit.history.recorded import afternoon, folded, packed

SCHEMA = Path(__file__).parents[3] / "docs/events.schema.json"


def lines():
    return gzip.decompress(packed()).splitlines(keepends=True)


def edited(old, new):
    return b"".join(lines()).replace(old, new, 1)


def with_a_wrong_sum():
    data = packed()
    return data[:-8] + bytes(4) + data[-4:]


def read(data, folder):
    (path := folder / "log.jsonl.gz").write_bytes(data)
    with archive.read(path) as file:
        return file.start, list(file.entries()), list(file.rows())


REFUSED = {
    "is cut short at line": lambda: packed()[:-300],
    "is cut short at line 21": lambda: b"".join(lines()[:20]),
    "is cut short at line 3": lambda: b"".join(lines()[:3])[:-9],
    "has a gap after position 4, at line 7": lambda: b"".join(lines()[:6] + lines()[7:]),
    "has a gap after position 18": lambda: b"".join(lines()[:20] + lines()[-1:]),
    "is garbled at line .*CRC": with_a_wrong_sum,
    "is garbled at line 3": lambda: edited(b'"position":1,', b'"position":"1",'),
    "is garbled .* nested too deeply": lambda: edited(b'"author"', b'"x":' + b"[" * 10**5),
    "is garbled .* goes on after its end": lambda: packed() + packed(),
    "is too large at line 3": lambda: b"".join(lines()[:2]) + bytes(archive.LONGEST_LINE + 1),
    "is in export format 2, .* Upgrade": lambda: edited(b'"version":1', b'"version":2'),
    "line .* 'moon_rose', .* upgrade": lambda: edited(b"watcher_started", b"moon_rose"),
    "is not a Tidemark export": lambda: b'{"kind": "List"}\n',
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_refused_by_name_with_its_cause(cause, tmp_path):
    with pytest.raises(archive.BadArchive, match=f"log.jsonl.gz,? {cause}"):
        read(REFUSED[cause](), tmp_path)


def test_a_file_gives_back_its_starting_state_and_its_entries(tmp_path):
    entries = afternoon().entries

    assert read(packed(after=30), tmp_path) == (folded(entries[:30]), entries[30:], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_may_be_unpacked_and_saved_on_windows(encoding, tmp_path):
    text = gzip.decompress(packed()).decode().replace("\n", "\r\n").rstrip()

    assert read(text.encode(encoding), tmp_path)[1] == afternoon().entries
    assert archive.is_archive(tmp_path / "log.jsonl.gz")


def test_the_published_schema_is_current_and_has_every_kind():
    fix = "uv run python -m services.history.export.schema docs/events.schema.json"

    is_current = (published := SCHEMA.read_text()) == schema_text()

    assert is_current, f"The events have changed. Run: {fix}"
    assert [kind for kind in KINDS if f'"{kind}"' not in published] == []

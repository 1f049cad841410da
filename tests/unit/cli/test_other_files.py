"""A path that was mistyped must not cost anyone another program's file."""

import gzip
import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from store.archive import is_export
from store.database import open_database
from store.errors import Misconfigured


async def test_reading_another_programs_database_adds_nothing_to_it(tmp_path):
    path = tmp_path / "other.db"
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE theirs (a)")
        with pytest.raises(Misconfigured, match="not a Tidemark database"):
            await AsyncExitStack().enter_async_context(open_database(str(path)))

        assert other.execute("SELECT name FROM sqlite_master").fetchall() == [("theirs",)]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("text", "expected"), [(b'{"format":"tidemark-export"}', True), (b'{"kind":"List"}', False)]
)
def test_only_an_export_may_be_replaced_by_one(tmp_path, pack, text, expected):
    (tmp_path / "file").write_bytes(pack(text))

    assert is_export(tmp_path / "file") is expected

"""Database URLs as people write them. Printed, they show no secret."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from store.errors import Misconfigured

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9]*)(?:\+\w+)?://")


@dataclass(frozen=True)
class DatabaseUrl:
    """Where a database is. As a string, it shows no password."""

    is_sqlite: bool
    target: str = field(repr=False)
    """A file's path, or a URL that libpq would take."""

    def __str__(self) -> str:
        return self.target if self.is_sqlite else redact(self.target)


def parse_database_url(text: str) -> DatabaseUrl:
    text = text.strip()
    match = _SCHEME.match(text)
    scheme, rest = (match[1].lower(), text[match.end() :]) if match else ("", text)
    if scheme in ("postgres", "postgresql"):
        return DatabaseUrl(False, f"postgresql://{rest}")
    path = rest.removeprefix("/") if scheme else rest
    mistyped_url = not scheme and re.search(r"[@=]|:/|^\w\w+:", text)
    if scheme in ("sqlite", "") and path not in ("", ":memory:") and not mistyped_url:
        return DatabaseUrl(True, os.path.expanduser(Path(path)))  # noqa: PTH111  It does not raise.
    raise Misconfigured(
        "The database URL is not one that Tidemark knows. "
        "Write sqlite:///FILE, or postgresql://user:password@host:5432/name."
    )


def redact(url: str) -> str:
    """The URL without credentials or parameters, even if a password has an unescaped @, / or ?."""
    match = _SCHEME.match(url)
    scheme, rest = (match[0], url[match.end() :]) if match else ("", url)
    rest = re.split(r"[?&]\w*password=", rest)[0]
    return scheme + rest.rpartition("@")[2].partition("?")[0]

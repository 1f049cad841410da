"""The JSON Schema of an entry of the log: `python -m services.history.export.schema FILE`."""

import json
import sys
from pathlib import Path

import msgspec

from events.entries import Entry


def schema_text() -> str:
    about = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An entry of Tidemark's log",
    }
    return json.dumps(about | msgspec.json.schema(Entry), indent=1) + "\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(schema_text())

"""A copy of the orders beside a SQLite file, for orders given while Tidemark is stopped."""

import os
from pathlib import Path
from urllib.parse import quote

import msgspec
import structlog

from events.entries import encode
from services.runtime.rewinds import KnownOrders
from store.urls import parse_database_url

logger = structlog.get_logger()


def order_file(database: str, cluster: str) -> Path | None:
    """The copy's path. It has a prefix, so that restoring `DATABASE*` does not overwrite it."""
    url = parse_database_url(database)
    path = Path(url.target)
    name = f"orders-{path.name}-{quote(cluster, safe='')[:100]}.json"
    return path.with_name(name) if url.is_sqlite else None


def read_orders(path: Path | None) -> KnownOrders:
    try:
        if path and path.exists():
            return msgspec.json.decode(path.read_bytes(), type=KnownOrders)
    except (OSError, msgspec.DecodeError) as error:
        logger.warning("ignoring the copy of the orders", file=str(path), error=str(error))
    return KnownOrders()


def add_orders(path: Path, orders: KnownOrders) -> None:
    """Raises `OSError`."""
    draft = path.with_name(f"{path.name}.{os.getpid()}")
    with draft.open("wb") as file:
        file.write(encode(read_orders(path).merged(orders)))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)

"""Times as Tidemark prints them: local, with their zone."""

from datetime import datetime


def moment(at: datetime) -> str:
    return at.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")

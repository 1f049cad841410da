"""Warning of each failure once, in a loop that will meet it again and again."""

import structlog

MOST_REMEMBERED = 100

logger = structlog.get_logger()


class Complaints:
    def __init__(self, event: str, **fields: str) -> None:
        self._event = event
        self._fields = fields
        self._made: set[str] = set()

    def make(self, error: Exception) -> None:
        if len(self._made) >= MOST_REMEMBERED:
            self.forget()
        if (text := str(error)) not in self._made:
            self._made.add(text)
            logger.warning(self._event, **self._fields, cause=type(error).__name__, error=text)

    def forget(self) -> None:
        self._made.clear()

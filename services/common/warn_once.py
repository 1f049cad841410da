"""Warning of each failure once, in a loop that will meet it again and again."""

import structlog

MOST_REMEMBERED = 100

logger = structlog.get_logger()


class WarnOnce:
    """Logs a warning for each distinct error, and not for its repeats until `forget`."""

    def __init__(self, event: str, **fields: str) -> None:
        self._event = event
        self._fields = fields
        self._warned: set[str] = set()

    def warn(self, error: Exception) -> None:
        if len(self._warned) >= MOST_REMEMBERED:
            self.forget()
        if (text := str(error)) not in self._warned:
            self._warned.add(text)
            logger.warning(self._event, **self._fields, cause=type(error).__name__, error=text)

    def forget(self) -> None:
        self._warned.clear()

"""Structured logs, on standard error."""

import logging
import sys
from enum import StrEnum


class LogFormat(StrEnum):
    """The values of --log-format."""

    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    """The values of --log-level."""

    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def configure_logs(form: LogFormat = LogFormat.AUTO, level: LogLevel = LogLevel.WARNING) -> None:
    import structlog

    on_terminal = sys.stderr.isatty()
    as_text = form is LogFormat.TEXT or (form is LogFormat.AUTO and on_terminal)
    # Values are printed as Python would quote them, so none can drive the terminal.
    text = structlog.dev.ConsoleRenderer(colors=on_terminal, repr_native_str=True)
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            text if as_text else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level.value),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # These libraries' logs can quote credentials, and their errors arrive as exceptions anyway.
    for library in ("kubernetes_asyncio", "nats", "sqlalchemy", "botocore", "aiobotocore"):
        logging.getLogger(library).setLevel(logging.CRITICAL)

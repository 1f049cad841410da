"""The flags that several commands share."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, Any, TypeVar

import typer

from services.cli.flags.launch import LogFormat, LogLevel
from services.common.switches import parse_switch
from services.common.times import parse_duration
from services.providers.options import parse_wait

T = TypeVar("T")

DEFAULT_DATABASE = "sqlite:///tidemark.db"
DEFAULT_CLUSTER = "default"
LONGEST_TEXT = 253


def flag(name: str, help: str, **details: Any) -> Any:
    details.setdefault("envvar", f"TIDEMARK_{name.upper().replace('-', '_')}")
    details.setdefault("metavar", "VALUE")
    return typer.Option(f"--{name}", help=help, **details)


def typed_flag(name: str, help: str, **details: Any) -> Any:
    """With no variable: one that was left in a shell must not widen or force a command."""
    return flag(name, help, envvar=None, **details)


def checked(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """A parser whose complaint reaches the user. Defaults pass through it, already parsed."""

    def parser(value: Any) -> Any:
        try:
            return parse(value) if isinstance(value, str) else value
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def parse_text(text: str) -> str:
    if not (0 < len(text) <= LONGEST_TEXT and text.isprintable()):
        raise ValueError(f"it must be 1 to {LONGEST_TEXT} printable characters")
    return text


def parse_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,240}[a-z0-9])?", text):
        raise ValueError("it must be a Kubernetes name: lower-case letters, digits, - and .")
    return text


def parse_span(text: str) -> timedelta:
    if not (span := parse_duration(text)):
        raise ValueError("it must be above zero")
    return span


AS_SPAN: dict[str, Any] = {"parser": checked(parse_span), "metavar": "DURATION"}
AS_NAME: dict[str, Any] = {"parser": checked(parse_name), "metavar": "NAME"}
AS_SWITCH: dict[str, Any] = {"parser": checked(parse_switch), "metavar": "true|false"}
AS_DURATION: dict[str, Any] = {"parser": checked(parse_duration), "metavar": "DURATION"}
AS_WAIT: dict[str, Any] = {"parser": checked(parse_wait), "metavar": "DURATION"}
AS_TEXT: dict[str, Any] = {"parser": checked(parse_text), "metavar": "TEXT"}

DatabaseUrl = Annotated[
    str,
    flag(
        "database",
        "sqlite:///FILE, postgresql://user:password@host/name, or an export to read.",
        metavar="URL",
    ),
]
ClusterName = Annotated[str, flag("cluster", "This cluster's name in the database.", **AS_TEXT)]
AllClusters = Annotated[
    bool, typed_flag("all-clusters", "Every cluster in the database.", metavar="")
]
NatsUrl = Annotated[str | None, flag("nats", "nats://host:4222; several by commas.", metavar="URL")]
AsJson = Annotated[bool, flag("json", "Print JSON.", metavar="")]
LogFormatFlag = Annotated[LogFormat, flag("log-format", "json, text, or auto: text on a terminal.")]
LogLevelFlag = Annotated[LogLevel, flag("log-level", "debug, info, warning or error.")]
Needless = Annotated[list[str] | None, typer.Option("--needless", hidden=True)]
"""Those of Cluster Autoscaler's flags that were dropped from the command line."""
For = Annotated[timedelta, typed_flag("for", "How long it stands.", **AS_DURATION)]
Why = Annotated[str | None, typed_flag("why", "Your reason, for the log.", **AS_TEXT)]

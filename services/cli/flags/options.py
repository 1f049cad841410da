"""The flags that several commands share."""

import re
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from datetime import timedelta
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, TypeVar, get_args

import typer

from services.cli.output.logs import LogFormat, LogLevel
from services.cli.output.rows import Format
from services.common.errors import SetupError
from services.common.parsing import parse_switch, parse_text
from services.common.run_options import DEFAULT_CLUSTER as DEFAULT_CLUSTER
from services.common.run_options import DEFAULT_DATABASE as DEFAULT_DATABASE
from services.common.times import parse_duration
from services.common.webhook import URL_VARIABLE
from services.providers.options import parse_wait

T = TypeVar("T")
Command = Callable[..., None]

NAMESPACE, LEASE_NAME = "kube-system", "cluster-autoscaler"
MAY_BE_EMPTY = ("TIDEMARK_JSON", URL_VARIABLE)
"""A shell empties the first to switch it off. The second is reported, and stops no scaling."""


def flag(name: str, help: str, **details: Any) -> Any:
    details.setdefault("envvar", f"TIDEMARK_{name.upper().replace('-', '_')}")
    details.setdefault("metavar", "VALUE")
    return typer.Option(f"--{name}", help=help, **details)


def typed_flag(name: str, help: str, **details: Any) -> Any:
    """A flag with no environment variable, which if left set could widen or force a command."""
    return flag(name, help, envvar=None, **details)


def flags_of(function: Callable[..., object]) -> list[Parameter]:
    parameters = signature(function).parameters.values()
    return [
        each.replace(kind=each.KEYWORD_ONLY) for each in parameters if each.kind != each.VAR_KEYWORD
    ]


def with_flags(
    shared: Sequence[Parameter], *, hidden: bool = False, first: bool = False
) -> Callable[[Command], Command]:
    """Add shared flags to a command, which receives them in `**flags` unless it names them.

    `hidden` leaves the flags out of --help, and `first` lists them before the command's own.
    """

    def decorate(command: Command) -> Command:
        own = {each.name: each for each in flags_of(command)}
        added = [_hide(each) if hidden else each for each in shared if each.name not in own]
        parameters = [*added, *own.values()] if first else [*own.values(), *added]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def _hide(parameter: Parameter) -> Parameter:
    kind, option = map(copy, get_args(parameter.annotation))
    option.hidden = True
    return parameter.replace(annotation=Annotated[kind, option])


def checked(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """Wrap a parser so that its error reaches the user. Parsed defaults pass through."""

    def parser(value: Any) -> Any:
        try:
            return parse(value) if isinstance(value, str) else value
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def parse_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,240}[a-z0-9])?", text):
        raise ValueError("it must be a Kubernetes name: lower-case letters, digits, - and .")
    return text


def parse_span(text: str) -> timedelta:
    if not (span := parse_duration(text)):
        raise ValueError("it must be above zero")
    return span


def parse_optional(text: str) -> str:
    """For a value that is parsed later, or used as it is. It may be a secret, so none is quoted."""
    if "\N{NO-BREAK SPACE}" in text:
        raise ValueError("it has a no-break space, as web pages do; type the value again")
    return text


def parse_filled(text: str) -> str:
    if not parse_optional(text).strip():
        raise ValueError("it is empty; give a value, or leave the flag out")
    return text


def refuse_empty_variables(environment: Mapping[str, str]) -> None:
    """An empty Secret must not pass for the default: a new SQLite file, every group, or no TLS."""
    for name, value in environment.items():
        if name.startswith("TIDEMARK_") and name not in MAY_BE_EMPTY and not value.strip():
            raise SetupError(f"The variable {name} is empty. Give it a value, or unset it.")


AS_SPAN: dict[str, Any] = {"parser": checked(parse_span), "metavar": "DURATION"}
AS_NAME: dict[str, Any] = {"parser": checked(parse_name), "metavar": "NAME"}
AS_SWITCH: dict[str, Any] = {"parser": checked(parse_switch), "metavar": "true|false"}
AS_DURATION: dict[str, Any] = {"parser": checked(parse_duration), "metavar": "DURATION"}
AS_WAIT: dict[str, Any] = {"parser": checked(parse_wait), "metavar": "DURATION"}
AS_TEXT: dict[str, Any] = {"parser": checked(parse_text), "metavar": "TEXT"}
AS_FILLED: dict[str, Any] = {"parser": checked(parse_filled)}
AS_OPTIONAL: dict[str, Any] = {"parser": checked(parse_optional)}
"""An empty value is passed on, since Cluster Autoscaler's manifests write it for "none"."""

DatabaseUrl = Annotated[
    str,
    flag(
        "database",
        "sqlite:///FILE, postgresql://user:password@host/name, or an export to read.",
        metavar="URL",
        **AS_FILLED,
    ),
]
ClusterName = Annotated[str, flag("cluster", "This cluster's name in the database.", **AS_TEXT)]
AllClusters = Annotated[
    bool, typed_flag("all-clusters", "Every cluster in the database.", metavar="")
]
NatsUrl = Annotated[
    str | None, flag("nats", "nats://host:4222; several by commas.", metavar="URL", **AS_FILLED)
]
AsJson = Annotated[bool, flag("json", "Print JSON.", metavar="")]
FormatFlag = Annotated[Format, typed_flag("format", "How to print.", metavar="table|csv|json")]
LogFormatFlag = Annotated[LogFormat, flag("log-format", "json, text, or auto: text on a terminal.")]
LogLevelFlag = Annotated[LogLevel, flag("log-level", "debug, info, warning or error.")]
NeedlessFlags = Annotated[list[str] | None, typer.Option("--needless", hidden=True)]
"""Those of Cluster Autoscaler's flags that were dropped from the command line."""
For = Annotated[timedelta, typed_flag("for", "How long it stands.", **AS_DURATION)]
Why = Annotated[str | None, typed_flag("why", "Your reason, for the log.", **AS_TEXT)]
Kubeconfig = Annotated[
    str | None,
    flag("kubeconfig", "The cluster to scale, if not the one that this runs in.", **AS_OPTIONAL),
]
CloudProvider = Annotated[
    str,
    flag("cloud-provider", "An installed provider, or several with commas between.", **AS_FILLED),
]
Nodes = Annotated[
    list[str] | None, flag("nodes", "A group, as MIN:MAX:NAME. Repeats.", **AS_FILLED)
]
Discovery = Annotated[
    list[str] | None,
    flag(
        "node-group-auto-discovery", "Finds groups, in the provider's syntax. Repeats.", **AS_FILLED
    ),
]
CloudConfig = Annotated[
    str | None,
    flag("cloud-config", "The provider's own file. For Cluster API, a kubeconfig.", **AS_OPTIONAL),
]
CloudConfigAuthoritative = Annotated[
    str,
    flag(
        "clusterapi-cloud-config-authoritative",
        "With no --cloud-config, the management cluster is the one that this runs in.",
        **AS_SWITCH,
    ),
]
Namespace = Annotated[str, flag("namespace", "Where the Lease and the ConfigMaps are.", **AS_NAME)]
LeaseName = Annotated[
    str, flag("leader-elect-resource-name", "The actuator's Kubernetes Lease.", **AS_NAME)
]
StatusMap = Annotated[
    str | None,
    flag("status-config-map-name", "By default, the Lease's name and -status.", **AS_NAME),
]

"""Turns each field of the settings into a flag, so that the two cannot drift apart."""

import inspect
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any, get_args, get_origin

import msgspec

from events.settings import Settings
from services.cli.flags.options import AS_DURATION, AS_FILLED, AS_OPTIONAL, AS_SWITCH, AS_WAIT, flag
from services.common.errors import SetupError
from services.common.times import format_duration

_FIELDS = [each for each in msgspec.structs.fields(Settings) if get_origin(each.type) is Annotated]

_WAITS = ("scale_down_", "new_pod_", "node_delet", "unremovable_", "blocking_")
"""Prefixes of the durations that may be negative, which means no wait. Time limits may not."""

SETTINGS_SWITCHES = [
    each.name.replace("_", "-") for each in _FIELDS if get_args(each.type)[0] is bool
]


def settings_from(flags: Mapping[str, Any]) -> Settings:
    values = {}
    for field in _FIELDS:
        try:
            given = flags[field.name]
            values[field.name] = msgspec.convert(() if given is None else given, field.type)
        except msgspec.ValidationError as error:
            name = field.name.replace("_", "-")
            raise SetupError(f"--{name}={given} is out of range. {error}.") from None
    try:
        return Settings(**values)
    except ValueError as error:
        raise SetupError(f"{error}.") from None


def _parameter(field: msgspec.structs.FieldInfo) -> inspect.Parameter:
    kind, meta = get_args(field.type)
    default, details = field.default, {}
    if kind is bool:
        kind, default, details = str, str(default).lower(), AS_SWITCH
    elif kind is timedelta:
        default = format_duration(default)
        details = AS_WAIT if field.name.startswith(_WAITS) else AS_DURATION
    elif get_origin(kind) is tuple:
        kind, default, details = list[str] | None, None, AS_FILLED
    elif kind is str:
        details = AS_FILLED if default else AS_OPTIONAL
    option = flag(field.name.replace("_", "-"), meta.description, **details)
    return inspect.Parameter(
        field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[kind, option],
    )


SETTINGS_FLAGS = [_parameter(each) for each in _FIELDS]

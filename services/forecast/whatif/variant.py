"""What a what-if changes: some settings, the settings file, or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from difflib import get_close_matches
from typing import Annotated, Any, get_args, get_origin

import msgspec
from msgspec.structs import asdict

from events.entries import Event
from events.settings import Policies, PoliciesChanged, Settings, SettingsChanged
from services.common.errors import SetupError
from services.common.parsing import parse_switch
from services.common.times import parse_duration


@dataclass(frozen=True)
class Variant:
    """The settings and policies that replace the recorded ones."""

    settings: dict[str, Any] = field(default_factory=dict)
    policies: Policies | None = None

    def applied_to(self, event: Event) -> Event:
        """The variant also overrides any change of settings that was recorded along the way."""
        if isinstance(event, SettingsChanged):
            recorded: dict[str, Any] = asdict(event.settings) | {"shadow": False}
            return SettingsChanged(Settings(**recorded | self.settings))
        if isinstance(event, PoliciesChanged) and self.policies is not None:
            return PoliciesChanged(self.policies)
        return event


def parse_settings(assignments: Sequence[str]) -> dict[str, Any]:
    """Each assignment is NAME=VALUE, as a flag of `tidemark run` without its dashes."""
    types = {each.name: each.type for each in msgspec.structs.fields(Settings)}
    values: dict[str, Any] = {}
    for assignment in assignments:
        flag, equals, text = assignment.lstrip("-").partition("=")
        name = flag.replace("-", "_")
        try:
            if name not in types:
                raise ValueError(_unknown(name, list(types)))
            if not equals:
                raise ValueError(f"it has no value; write {flag}=VALUE")
            values[name] = _parse(text, types[name], values.get(name, ()))
            Settings(**values)
        except (ValueError, msgspec.ValidationError) as error:
            raise SetupError(f"--set {assignment[:80]} cannot be used: {error}.") from None
    return values


def _parse(text: str, annotated: Any, earlier: Any) -> object:
    kind = get_args(annotated)[0] if get_origin(annotated) is Annotated else annotated
    if kind is timedelta:
        return parse_duration(text)
    if kind is bool:
        return parse_switch(text)
    if get_origin(kind) is tuple:
        return msgspec.convert((*earlier, text) if text else (), annotated)
    return msgspec.convert(text, annotated, strict=False)


def _unknown(name: str, known: list[str]) -> str:
    if close := get_close_matches(name, known, n=1):
        return f"there is no such setting; the nearest is {close[0].replace('_', '-')}"
    return "no decision depends on such a setting; `tidemark run --help` lists every flag"

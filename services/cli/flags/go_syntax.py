"""Reads a command line as Go's flag packages do, and turns it into one of `tidemark run`."""

import re
from collections.abc import Collection, Iterator, Sequence

from services.cli.flags.cluster_autoscaler import OTHERS, Needless, Renamed, Unsafe
from services.common.errors import SetupError
from services.common.parsing import parse_switch

_FLAG = re.compile(r"--?([A-Za-z][\w-]*)(?:=(.*))?", re.DOTALL)
_BARE = {"h": "--help", **{name: f"--{name}" for name in ("help", "json", "force", "take-lease")}}
_OTHER_SWITCHES = {
    name
    for name, each in OTHERS.items()
    if not isinstance(each, Renamed) and each.parse is parse_switch
}


def translate(arguments: Sequence[str], switches: Collection[str]) -> list[str]:
    """`switches` are Tidemark's own boolean flags. A dropped flag becomes --needless=NAME."""
    kept, renamed, needless, unsafe = [], [], [], {}
    for name, value in read_flags(arguments, switches):
        if not name:
            kept.append(value)
            continue
        try:
            match OTHERS.get(name):
                case None:
                    kept.append(f"--{name}={value}")
                case Renamed(to, convert):
                    renamed.append(f"--{to}={convert(value)}")
                case Needless(_, parse):
                    parse(value)
                    needless.append(name)
                case Unsafe(_, parse) as rule:
                    unsafe[name] = rule, parse(value)
        except ValueError as error:
            raise SetupError(f"--{name} is not valid: {error}.") from None
    _refuse(unsafe)
    dropped = [f"--needless={name}" for name in dict.fromkeys([*needless, *unsafe])]
    # A flag's last value counts, so Tidemark's spelling wins over Cluster Autoscaler's.
    return [*dropped, *renamed, *kept]


def read_flags(arguments: Sequence[str], switches: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yields (name, value). An argument that is passed on as it is has an empty name."""
    rest = iter(arguments)
    for argument in rest:
        if argument == "--":
            yield from (("", each) for each in (argument, *rest))
            return
        found = _FLAG.fullmatch(re.sub(r"^-v(?=[0-9]+$)", "-v=", argument))
        name, value = (found[1].replace("_", "-"), found[2]) if found else ("", argument)
        if value is None and name in _BARE:
            name, value = "", _BARE[name]
        elif value is None and (name in switches or name in _OTHER_SWITCHES):
            value = "true"
        elif value is None and (value := next(rest, None)) is None:
            name, value = "", f"--{name}"  # Typer says what is wrong with it.
            if value[2:] in OTHERS:
                raise SetupError(f"{value} needs a value.")
        yield name, value


def _refuse(given: dict[str, tuple[Unsafe, object]]) -> None:
    """Name every unsafe flag at once, so that one edit fixes the command line."""
    refusals = [
        f"--{name} cannot be honoured, and ignoring it is unsafe: {rule.why}."
        for name, (rule, value) in given.items()
        if value not in map(rule.parse, rule.harmless)
    ]
    if refusals:
        raise SetupError(f"{' '.join(refusals)} Remove {'it' if len(refusals) == 1 else 'them'}.")

"""The `tidemark` command."""

import io
import os
import sys
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from events.entries import UnreadableEvent
from services.cli.commands import (
    cost,
    db,
    demo,
    evacuate,
    events,
    export,
    history,
    pause,
    plan,
    release,
    replay,
    roll,
    run,
    scale,
    shadow,
    sql,
    status,
    web,
    why,
)
from services.cli.flags.go_syntax import translate
from services.cli.flags.options import refuse_empty_variables
from services.cli.flags.run import SWITCHES
from services.cli.output.terminal import shortening_groups, warn
from services.common.errors import SetupError, Unavailable
from store.errors import Conflict, DatabaseDown, Misconfigured

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)
app.command()(run.run)
app.command()(status.status)
app.command()(events.events)
app.command()(history.history)
app.command()(sql.sql)
app.command()(web.web)
app.command()(why.why)
app.command()(replay.replay)
app.command()(scale.claim)
app.command()(plan.plan)
app.command()(export.export)
app.command("import")(export.import_)
app.command()(why.savings)
app.command()(cost.cost)
app.command()(run.doctor)
app.command()(pause.pause)
app.command()(pause.resume)
app.command()(scale.scale)
app.command()(evacuate.remove)
app.command()(evacuate.replace)
app.command()(evacuate.evacuate)
app.command()(evacuate.retire)
app.command()(evacuate.orders)
app.command()(evacuate.cancel)
app.command()(release.release)
app.add_typer(shadow.app, name="shadow")
app.add_typer(roll.app, name="roll")
app.add_typer(db.app, name="db")
app.add_typer(demo.app, name="demo")


@app.callback(invoke_without_command=True)
def tidemark(
    context: typer.Context,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A Kubernetes autoscaler that records why each machine exists before it acts."""
    if show_version:
        print(version("tidemark-autoscaler"))
        raise typer.Exit
    refuse_empty_variables(os.environ)
    context.with_resource(shortening_groups())
    if context.invoked_subcommand is None:
        print(context.get_help())


def command_line(arguments: list[str]) -> list[str]:
    """Flags with no command mean `run`, since that is how Cluster Autoscaler is started."""
    first = arguments[0] if arguments else ""
    if first.startswith("-") and first not in ("--help", "-h", "--version"):
        arguments, first = ["run", *arguments], "run"
    if first in ("run", "doctor", "plan", "release"):
        return [first, *translate(arguments[1:], SWITCHES)]
    return arguments


def main() -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Names from a cluster may not fit the locale.
    try:
        sys.exit(app(command_line(sys.argv[1:]), prog_name="tidemark", standalone_mode=False))
    except typer.TyperException as error:
        _fail(f"{error.format_message().rstrip('.')}. See --help.", status=2)
    except (SetupError, Misconfigured, UnreadableEvent, Conflict) as error:
        _fail(str(error))
    except DatabaseDown as error:
        _fail(f"{str(error).rstrip('.')}. Check --database.")
    except Unavailable as error:
        _fail(f"{str(error).rstrip('.')}. Check the address and the credentials.")
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except BrokenPipeError:
        os._exit(0)
    except OSError as error:
        if error.filename is None:
            raise
        _fail(f"{str(error.filename)[:200]} cannot be used: {error.strerror}. Check the path.")


def _fail(message: str, status: int = 1) -> NoReturn:
    warn(f"tidemark: {' '.join(message.split())}")
    sys.exit(status)

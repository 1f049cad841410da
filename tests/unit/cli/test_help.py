"""What `--help` shows, and what it costs to start the command at all."""

import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from services.cli.main import app

MOST_LINES = 40
COMMANDS = get_command(app).commands


def paths(commands):
    for name, command in commands.items():
        yield name
        yield from (f"{name} {each}" for each in paths(getattr(command, "commands", {})))


def help_of(path):
    result = CliRunner().invoke(app, [*path.split(), "--help"], terminal_width=80)
    assert result.exit_code == 0
    return result.output


def flags(name):
    return {each.opts[0] for each in COMMANDS[name].params if each.opts[0].startswith("--")}


@pytest.mark.parametrize("path", [each for each in paths(COMMANDS) if each != "run"])
def test_a_commands_help_fits_on_one_screen(path):
    assert len(help_of(path).splitlines()) <= MOST_LINES


def test_the_help_of_run_lists_all_its_flags():
    assert flags("run") - set(help_of("run").split()) == {"--needless"}


@pytest.mark.parametrize("name", ["plan", "doctor"])
def test_a_command_that_hides_the_flags_of_run_points_to_them_and_takes_them(name):
    words = " ".join(help_of(name).split())
    given = COMMANDS[name].make_context(name, ["--nodes=1:5:a", "--max-nodes-total=7"]).params

    assert "`tidemark run --help` and the manual" in words
    assert "--max-nodes-total" not in words
    assert flags("run") <= flags(name)
    assert (list(given["nodes"]), given["max_nodes_total"]) == (["1:5:a"], 7)


def test_no_heavy_library_is_imported_before_a_command_runs():
    script = "import sys, services.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    heavy = {"aiohttp", "kubernetes_asyncio", "numpy", "rich", "sqlalchemy", "structlog", "yaml"}
    assert heavy.isdisjoint(loaded)

"""Runs a story: a control plane, simulated machines, the real Tidemark, and a view of it all."""

import asyncio
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console
from rich.live import Live

from services.common.errors import SetupError
from services.sandbox.autoscaler import TIDEMARK, Autoscaler, clean_environment
from services.sandbox.cluster import open_sandbox
from services.sandbox.clusterapi import Behaviour
from services.sandbox.control_plane import PROGRAMS, control_plane
from services.sandbox.demo.story import DATABASE, Narrator, Story
from services.sandbox.demo.view import picture
from services.sandbox.processes import Process, Processes
from services.sandbox.tools import find_tool, require_posix

FOLDER = Path("tidemark-demo")
DATABASE_FLAG = f"--database=sqlite:///{FOLDER / DATABASE}"
FRAME_S = 0.2


def run_demo(story: Story, *, keep: bool) -> None:
    console = Console(highlight=False, markup=False)
    require_posix()
    for program in PROGRAMS:
        find_tool(program)
    with ExitStack() as stack:
        folder = stack.enter_context(_fresh_folder())
        console.print("Starting a throwaway Kubernetes control plane, with simulated machines.")
        kubeconfig = stack.enter_context(control_plane())
        processes = stack.enter_context(Processes())
        stack.callback(_print_afterword, console)
        asyncio.run(_play(story, console, processes, kubeconfig, folder, keep))


async def _play(
    story: Story, console: Console, processes: Processes, kubeconfig: Path, folder: Path, keep: bool
) -> None:
    command = [
        *TIDEMARK,
        "run",
        f"--kubeconfig={kubeconfig}",
        *story.provider,
        "--address=127.0.0.1:0",
        "--leader-elect=false",
        *story.flags,
    ]
    began = time.monotonic()

    def narrate(line: str) -> None:
        if not console.is_terminal:
            console.print(f"{time.monotonic() - began:5.1f} s  {line}", soft_wrap=True)

    async with (
        open_sandbox(kubeconfig, behaviour=Behaviour(boot_s=2)) as sandbox,
        story.prepare(sandbox) as environment,
    ):
        tidemark = Autoscaler(processes, folder, {"tidemark": command}, environment)
        await asyncio.to_thread(_create_database, folder)
        tidemark.start()
        narrator = Narrator(sandbox, tidemark, narrate)
        if console.is_terminal:
            follow = [*TIDEMARK, "events", "--follow"]
            events = processes.start("events", follow, cwd=folder, env=clean_environment())
            await _tell_live(story, narrator, events, console)
        else:
            await story.tell(narrator)
        await narrator.settle()
        if keep:
            _print_invitation(console, kubeconfig)
            await asyncio.Event().wait()


async def _tell_live(story: Story, narrator: Narrator, events: Process, console: Console) -> None:
    telling = asyncio.ensure_future(story.tell(narrator))
    try:
        with Live(console=console, auto_refresh=False) as live:
            while not telling.done():
                await asyncio.wait([telling], timeout=FRAME_S)
                tail = events.output().splitlines()
                live.update(picture(narrator, tail, console.height, story.draw), refresh=True)
    finally:
        telling.cancel()
    telling.result()


@contextmanager
def _fresh_folder() -> Iterator[Path]:
    """A log is bound to its cluster, so the last demo's is of no use to this one."""
    import fcntl

    folder = FOLDER.absolute()
    with ExitStack() as stack:
        try:
            folder.mkdir(exist_ok=True)
            lock = stack.enter_context((folder / ".lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for name in (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm", "tidemark.log"):
                (folder / name).unlink(missing_ok=True)
            for orders in folder.glob(f"orders-{DATABASE}-*.json"):
                orders.unlink()
        except BlockingIOError:
            raise SetupError(f"Another demo is using {folder}. Run this one elsewhere.") from None
        except OSError as error:
            raise SetupError(
                f"The demo cannot keep its database in {folder}: {error.strerror}. "
                "Run it from a folder that you can write."
            ) from None
        yield folder


def _create_database(folder: Path) -> None:
    """So that the view can follow the log from its first event."""
    command = [*TIDEMARK, "db", "upgrade"]
    done = subprocess.run(
        command, cwd=folder, env=clean_environment(), capture_output=True, text=True
    )
    if done.returncode:
        raise SetupError(f"The demo's database cannot be made: {done.stderr.strip()}")


def _print_invitation(console: Console, kubeconfig: Path) -> None:
    console.print("\nThe cluster and Tidemark stay up until Ctrl-C. In another terminal:")
    console.print(f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}", soft_wrap=True)
    try:
        kubectl = shlex.quote(str(find_tool("kubectl")))
    except SetupError:
        kubectl = "kubectl"
    console.print(f"  {kubectl} get nodes,pods,machinedeployments --all-namespaces", soft_wrap=True)


def _print_afterword(console: Console) -> None:
    console.print(
        f"\nEvery decision is kept in {FOLDER / DATABASE}. In a clone, put `uv run` first:"
    )
    for command in ("history", "events", "web"):
        console.print(f"  tidemark {command} {DATABASE_FLAG}", soft_wrap=True)

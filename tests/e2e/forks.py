"""Starts the `tidemark` command by forking a process that has already imported it.

Imports take two seconds, far more than most commands do, and the suite runs hundreds. A fork is a
real process all the same, with its own folder, variables, streams, signals and exit status. The
demos and the image's test start from cold.
"""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from services.cli.main import main
from services.sandbox.autoscaler import TIDEMARK, clean_environment
from services.sandbox.processes import Processes

POLL_S = 0.02
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["tests.e2e.preload"])


class Fork:
    """As much of a `subprocess.Popen` as the sandbox uses. Its streams are paths."""

    def __init__(self, arguments, streams, cwd=None, env=None, group=None):
        setting = (Path(cwd or ".").absolute(), env or clean_environment(), group or os.getpgrp())
        self._arguments = list(map(str, arguments))
        self._process = SERVER.Process(target=_become, args=(self._arguments, streams, *setting))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(self._arguments, timeout)
        return self.returncode

    def send_signal(self, signal):
        if self.returncode is None:
            os.kill(self.pid, signal)

    def kill(self):
        self._process.kill()


class ForkingProcesses(Processes):
    def spawn(self, command, log, **options):
        if tuple(command[: len(TIDEMARK)]) != TIDEMARK:
            return super().spawn(command, log, **options)
        return Fork(command[len(TIDEMARK) :], (os.devnull, log, log), group=self.group, **options)


async def run_tidemark(*arguments, **options):
    """As `subprocess.run` would, with its output captured as text."""
    with _captured(arguments, **options) as (fork, out, err):
        while fork.poll() is None:
            await asyncio.sleep(POLL_S)
        return subprocess.CompletedProcess(arguments, fork.poll(), out.read_text(), err.read_text())


async def lines_of_tidemark(*arguments, **options):
    """Its output as it comes, until it ends or this is closed."""
    with _captured(arguments, **options) as (fork, out, _), out.open("rb") as output:
        rest, running = b"", True
        while running:
            await asyncio.sleep(POLL_S)
            running = fork.poll() is None
            *lines, rest = (rest + output.read()).split(b"\n")
            for line in lines:
                yield line.decode()


@contextmanager
def _captured(arguments, stdin=b"", **options):
    with tempfile.TemporaryDirectory() as folder:
        given, out, err = streams = [Path(folder, name) for name in ("in", "out", "err")]
        given.write_bytes(stdin)
        out.touch()
        fork = Fork(arguments, streams, **options)
        try:
            yield fork, out, err
        finally:
            fork.kill()
            fork.wait()


def _become(arguments, streams, cwd, env, group):
    os.setpgid(0, group)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.stdin, sys.stdout, sys.stderr = map(_reopen, (0, 1, 2), streams, "raa")
    sys.argv = ["tidemark", *arguments]
    main()


def _reopen(number, path, mode):
    with Path(path).open(mode) as file:
        os.dup2(file.fileno(), number)
    return open(number, mode, buffering=1, closefd=False)

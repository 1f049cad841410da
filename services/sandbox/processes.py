"""Child processes and a scratch folder that never outlive their parent, however it ends."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from services.common.errors import SetupError
from services.sandbox.tools import require_posix

HOST = "127.0.0.1"
START_TIMEOUT_S = 90
STOP_TIMEOUT_S = 10

# This shell leads the children's process group, and ends the group when its own input closes.
# That happens whenever the parent dies, even by SIGKILL.
_REAPER = 'trap "" INT HUP; read _; kill -INT 0; sleep 1; rm -rf "$1"; kill -KILL 0'


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind((HOST, 0))
        return [each.getsockname()[1] for each in sockets]


@dataclass
class Process:
    """A child process, with the file that takes its output."""

    name: str
    popen: "subprocess.Popen[bytes]"
    log: Path
    stop_signal: signal.Signals

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def last_words(self) -> str:
        return next(reversed(self.output().strip().splitlines()), "it printed nothing")

    def stop(self, how: signal.Signals | None = None) -> int:
        self.popen.send_signal(how or self.stop_signal)
        try:
            return self.popen.wait(STOP_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            return self.popen.wait()

    def wait_until(self, ready: Callable[[], bool], every_s: float = 0.05) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not ready():
            if not self.running or time.monotonic() > deadline:
                raise SetupError(f"{self.name} did not start: {self.last_words()}")
            time.sleep(every_s)


class Processes:
    """A context that starts child processes, and ends them and their folder on exit."""

    def __enter__(self) -> Self:
        require_posix()
        self.folder = Path(tempfile.mkdtemp(prefix="tidemark-"))
        self.started: list[Process] = []
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "tidemark-sandbox", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.group = self._reaper.pid
        return self

    def __exit__(self, *_: object) -> None:
        try:
            for process in reversed(self.started):
                process.stop()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.group, signal.SIGKILL)
            self._reaper.communicate()
            shutil.rmtree(self.folder, ignore_errors=True)

    def start(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path | None = None,
        stop_signal: signal.Signals = signal.SIGKILL,
        **options: Any,
    ) -> Process:
        """Throwaway servers hold nothing worth a graceful stop. `options` are Popen's."""
        log = log or self.folder / f"{name}.log"
        log.touch()
        try:
            popen = self.spawn(command, log, **{"cwd": self.folder, **options})
        except OSError as error:
            raise SetupError(f"{name} did not start: {error}") from None
        self.started.append(Process(name, popen, log, stop_signal))
        return self.started[-1]

    def spawn(
        self, command: Sequence[str | Path], log: Path, **options: Any
    ) -> "subprocess.Popen[bytes]":
        with log.open("ab") as output:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self.group,
                **options,
            )

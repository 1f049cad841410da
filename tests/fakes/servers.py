"""Throwaway PostgreSQL and NATS servers on 127.0.0.1."""

import os
import secrets
import shutil
import signal
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import asyncpg

from services.common.errors import SetupError
from services.sandbox.processes import HOST, Process, Processes, free_ports
from tests.fakes.programs import find_program


class Postgres:
    """It keeps its URL and its data when it is stopped and started again."""

    def __init__(self, processes: Processes, password: str, user: dict[str, Any]) -> None:
        self._processes = processes
        self._user = user
        [self._port] = free_ports(1)
        self.server_url = f"postgresql://tidemark:{password}@{HOST}:{self._port}"
        self._process: Process | None = None

    def start(self) -> None:
        if self._process is None:
            flags = ["-D", "data", "-h", HOST, "-p", str(self._port), "-k", "", "-F", "-N", "200"]
            # SIGKILL would leak its shared memory. This is as abrupt: it recovers as from a crash.
            self._process = process = self._processes.start(
                "postgres",
                [find_program("postgres"), *flags],
                stop_signal=signal.SIGQUIT,
                **self._user,
            )
            process.wait_until(lambda: "ready to accept connections" in process.output())

    def stop(self) -> None:
        if self._process:
            self._process.stop()
            self._process.log.unlink()
            self._process = None

    async def create_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"tidemark_{secrets.token_hex(6)}"
        connection = await asyncpg.connect(f"{self.server_url}/postgres")
        try:
            await connection.execute(f"CREATE DATABASE {name}")
        finally:
            await connection.close()
        return f"{self.server_url}/{name}"


@contextmanager
def postgres(files: Mapping[str, str] | None = None) -> Iterator[Postgres]:
    """`files` go into its data folder, by name: pg_hba.conf, say, or a certificate."""
    with Processes() as processes:
        initdb = find_program("initdb")
        folder, password = processes.folder, secrets.token_hex(12)
        (folder / "password").write_text(password)
        user = _unprivileged(folder)
        flags = ["--username=tidemark", "--pwfile=password", "--auth=password", "--no-sync"]
        command: list[str | Path] = [initdb, *flags, "--encoding=UTF8", "--locale=C", "data"]
        setup = processes.start("initdb", command, **user)
        if setup.popen.wait() != 0:
            raise SetupError(f"initdb failed: {setup.last_words()}")
        for name, text in (files or {}).items():
            (path := folder / "data" / name).write_text(text)
            path.chmod(0o600)
            os.chown(path, user.get("user", -1), user.get("group", -1))
        server = Postgres(processes, password, user)
        server.start()
        yield server


def _unprivileged(folder: Path) -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    for path in (folder, *folder.iterdir()):
        shutil.chown(path, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Nats:
    """It keeps its URL when it is stopped and started again."""

    def __init__(self, processes: Processes, *flags: str, port: int | None = None) -> None:
        self._processes = processes
        self._flags = flags
        self._port = port or free_ports(1)[0]
        self.url = f"nats://{HOST}:{self._port}"
        self._process: Process | None = None

    def start(self) -> None:
        if self._process is None:
            flags = ["--addr", HOST, "--port", str(self._port), *self._flags]
            self._process = self._processes.start("nats", [find_program("nats-server"), *flags])
            self._process.wait_until(self._listens)

    def stop(self) -> None:
        if self._process:
            self._process.stop()
            self._process = None

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port)) == 0


@contextmanager
def nats(*flags: str, port: int | None = None) -> Iterator[Nats]:
    with Processes() as processes:
        server = Nats(processes, *flags, port=port)
        server.start()
        yield server

"""Finds the programs that only tests run, and installs those that are missing into the cache."""

import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from services.common.errors import SetupError
from services.sandbox import tools

CONDA_PACKAGES = tools.CONDA_PACKAGES | {
    "helm": "kubernetes-helm",
    "docker-compose": "docker-compose >=2",
    "uv": "uv",
    **dict.fromkeys(["postgres", "initdb", "psql", "pg_dump", "pg_restore"], "postgresql >=15"),
}
DEBIAN_PACKAGES = {
    "nats-server": ("usr/sbin", ("nats-server",)),
    "promtool": ("usr/bin", ("promtool", "prometheus")),
}
"""What conda-forge lacks: its folder, and the package that holds it, newest release first."""


def find_program(name: str) -> Path:
    if name not in DEBIAN_PACKAGES:
        return tools.find_tool(name, CONDA_PACKAGES)
    folder, packages = DEBIAN_PACKAGES[name]
    unpack = partial(_unpack_debian, name, packages)
    return tools.on_path(name) or tools.install_once(name, unpack) / folder / name


def _unpack_debian(program: str, packages: Sequence[str], prefix: Path) -> None:
    """Unpacked, not installed: that needs no root, and starts no service."""

    def download() -> bool:
        return any(_succeeds(["apt-get", "download", each], prefix) for each in packages)

    prefix.mkdir()
    if not download() and _succeeds(["apt-get", "update"], prefix):
        download()
    package = next(prefix.glob("*.deb"), None)
    if package is None or not _succeeds(["dpkg-deb", "--extract", str(package), "."], prefix):
        raise SetupError(
            f"{program} is not on PATH, and apt could not fetch it. "
            f"Install it with your system's package manager, such as: brew install {packages[-1]}"
        )
    package.unlink()


def _succeeds(command: Sequence[str], folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
    return False

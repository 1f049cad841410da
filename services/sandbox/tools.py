"""Finds the programs that the sandbox runs, and installs those that are missing into a cache."""

import asyncio
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from services.common.errors import SetupError

CONDA_PACKAGES = {
    "etcd": "etcd >=3.4",
    "kube-apiserver": "kubernetes-server 1.34.*",
    "kube-scheduler": "kubernetes-server 1.34.*",
    "kube-controller-manager": "kubernetes-server 1.34.*",
    "kubectl": "kubernetes-client 1.34.*",
    "helm": "kubernetes-helm",
    "docker-compose": "docker-compose >=2",
    "uv": "uv",
    "postgres": "postgresql >=15",
    "initdb": "postgresql >=15",
    "psql": "postgresql >=15",
    "pg_dump": "postgresql >=15",
    "pg_restore": "postgresql >=15",
}
DEBIAN_PACKAGES = {
    "nats-server": ("usr/sbin", ("nats-server",)),
    "promtool": ("usr/bin", ("promtool", "prometheus")),
}
"""What conda-forge lacks: its folder, and the package that holds it, newest release first."""
SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/sbin")
"""Debian puts nats-server here, which is not on an ordinary user's PATH."""


def find_tool(name: str) -> Path:
    search_path = os.pathsep.join([os.environ.get("PATH", os.defpath), *SYSTEM_FOLDERS])
    if found := shutil.which(name, path=search_path):
        return Path(found)
    if name in DEBIAN_PACKAGES:
        folder, packages = DEBIAN_PACKAGES[name]
        return _installed(name, lambda to: _unpack_debian(name, packages, to)) / folder / name
    spec = CONDA_PACKAGES[name]
    return _installed(spec.split()[0], lambda prefix: _install_conda(spec, prefix)) / "bin" / name


def cache_folder() -> Path:
    if named := os.environ.get("TIDEMARK_CACHE_DIR"):
        return Path(named).absolute()
    # PostgreSQL will not run as root, and no other user can read root's home.
    if os.geteuid() == 0 and os.access("/var/cache", os.W_OK):
        return Path("/var/cache/tidemark")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tidemark"


def require_posix() -> None:
    if os.name != "posix":
        raise SetupError(
            f"The sandbox cannot run on {platform.system()}, which has no kube-apiserver. "
            "Use Linux, or WSL."
        )


def _installed(package: str, install: Callable[[Path], None]) -> Path:
    import fcntl

    prefix = cache_folder() / package
    done = prefix / ".installed"
    if done.exists():
        return prefix
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{package}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                print(f"Installing {package} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                install(prefix)
                done.touch()
    except OSError as error:
        raise SetupError(
            f"{package} cannot be installed into {prefix}: {error}. "
            "Set TIDEMARK_CACHE_DIR to a folder that you can write."
        ) from None
    return prefix


def _install_conda(spec: str, prefix: Path) -> None:
    # On a thread, because the caller may itself be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _solve_and_install(spec, prefix)).result()


async def _solve_and_install(spec: str, prefix: Path) -> None:
    import rattler
    from rattler.exceptions import SolverError

    downloads = prefix.parent / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(downloads / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, downloads / "packages", show_progress=True)
    except SolverError:
        raise SetupError(
            f"conda-forge has no build of {spec} for {platform.system()} on {platform.machine()}. "
            f"Put {_programs(spec)} on PATH, or use Linux on x86-64."
        ) from None
    except Exception as error:  # Its errors share no base class.
        raise SetupError(
            f"{spec} cannot be fetched from conda-forge: {str(error).splitlines()[0]}. "
            f"Check the network, or put {_programs(spec)} on PATH."
        ) from None


def _programs(spec: str) -> str:
    return ", ".join(name for name, package in CONDA_PACKAGES.items() if package == spec)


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

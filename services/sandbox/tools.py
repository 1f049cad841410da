"""Finds the programs that the sandbox runs, and installs those that are missing into a cache."""

import asyncio
import os
import platform
import shutil
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from services.common.errors import SetupError

CONDA_PACKAGES = {
    "etcd": "etcd >=3.4",
    "kube-apiserver": "kubernetes-server 1.34.*",
    "kube-scheduler": "kubernetes-server 1.34.*",
    "kube-controller-manager": "kubernetes-server 1.34.*",
    "kubectl": "kubernetes-client 1.34.*",
}
"""By program, the conda-forge package that holds it."""
SYSTEM_FOLDERS = ("/usr/sbin", "/usr/local/sbin")
"""Debian puts some servers here, which is not on an ordinary user's PATH."""


def find_tool(name: str, packages: Mapping[str, str] = CONDA_PACKAGES) -> Path:
    if found := on_path(name):
        return found
    spec = packages[name]
    programs = ", ".join(program for program in packages if packages[program] == spec)
    return install_once(spec.split()[0], partial(_install_conda, spec, programs)) / "bin" / name


def on_path(name: str) -> Path | None:
    search_path = os.pathsep.join([os.environ.get("PATH", os.defpath), *SYSTEM_FOLDERS])
    return Path(found) if (found := shutil.which(name, path=search_path)) else None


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


def install_once(package: str, install: Callable[[Path], None]) -> Path:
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


def _install_conda(spec: str, programs: str, prefix: Path) -> None:
    if find_spec("rattler") is None:
        raise SetupError(
            f"The demo cannot fetch {spec.split()[0]}, because py-rattler is not installed. "
            f"Install tidemark-autoscaler[demo], or put {programs} on PATH."
        )
    # On a thread, because the caller may itself be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, _solve_and_install(spec, programs, prefix)).result()


async def _solve_and_install(spec: str, programs: str, prefix: Path) -> None:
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
            f"Put {programs} on PATH, or use Linux on x86-64."
        ) from None
    except Exception as error:  # py-rattler's errors share no base class.
        raise SetupError(
            f"{spec} cannot be fetched from conda-forge: {str(error).splitlines()[0]}. "
            f"Check the network, or put {programs} on PATH."
        ) from None

"""Loading a kubeconfig, or a pod's service account, and saying when to do so again."""

import asyncio
import hashlib
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import yaml
from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from services.common.errors import SetupError

REREAD_S = 60
PLUGIN_TIMEOUT_S = 30
TOKEN_LIFE_USED = 0.8


@dataclass(frozen=True)
class Credentials:
    """A loaded client configuration, and how long it is good for."""

    config: Configuration
    certificates: bytes
    """A digest of the TLS files, which are rotated in place."""
    good_for_s: float


async def load_credentials(kubeconfig: str | None) -> Credentials:
    loaded, good_for_s = Configuration(), float(REREAD_S)
    # From Python 3.13 the default refuses the CAs of older clusters, which kubectl accepts.
    loaded.disable_strict_ssl_verification = True
    loaded.trust_env = False  # The transport chooses the proxy, as Go's clients do.
    if kubeconfig is None:
        _load_service_account(loaded)
    elif expiry := await _load_kubeconfig(kubeconfig, loaded):
        # A cloud's plugin is a whole program, too costly to run every minute.
        left_s = (expiry - datetime.now(UTC)).total_seconds()
        good_for_s = max(good_for_s, left_s * TOKEN_LIFE_USED)
    return Credentials(loaded, _digest(loaded), good_for_s)


def _load_service_account(into: Configuration) -> None:
    try:
        config.load_incluster_config(into, try_refresh_token=False)
    except config.ConfigException:
        raise SetupError(
            "No cluster is named, and this is not a pod with a service account. "
            "Pass --kubeconfig=FILE."
        ) from None


async def _load_kubeconfig(kubeconfig: str, into: Configuration) -> datetime | None:
    """Returns when the token expires, if an exec plugin has said."""
    if not any(Path(part).expanduser().is_file() for part in kubeconfig.split(os.pathsep)):
        raise SetupError(f"The kubeconfig {kubeconfig} is not a file. Check the path.")
    try:
        async with asyncio.timeout(PLUGIN_TIMEOUT_S):
            loader = await config.load_kube_config(kubeconfig, None, into, persist_config=False)
    except Exception as error:  # The loader lets anything out of a malformed file.
        raise SetupError(
            f"The kubeconfig {kubeconfig} cannot be used: {_cause(error)}. Check it with kubectl."
        ) from None
    return getattr(loader, "exec_plugin_expiry", None)


def _cause(error: Exception) -> str:
    """An error's message, less a parser's quote or a plugin's output, which may hold a token."""
    cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else str(error)
    cause = cause.partition(". ")[0] if cause.startswith("exec:") else cause
    return cause or "its plugin did not answer"


def _digest(loaded: Configuration) -> bytes:
    paths = filter(None, (loaded.ssl_ca_cert, loaded.cert_file, loaded.key_file))
    try:
        return hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths)).digest()
    except OSError as error:
        raise SetupError(f"A certificate cannot be read: {error}. Check the file.") from None

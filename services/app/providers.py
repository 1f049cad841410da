"""Finding a provider by its entry point, and what it is made from."""

import random
from collections.abc import Callable
from datetime import datetime
from importlib.metadata import entry_points

from services.cli.flags.launch import Launch
from services.common.errors import SetupError
from services.kube.client import Kube
from services.providers.protocol import Connect, ProviderContext
from services.runtime.pace import Pace


def installed_provider(name: str) -> Connect:
    installed = entry_points(group="tidemark.providers")
    if name not in installed.names:
        raise SetupError(
            f"There is no provider {name!r}. "
            f"Pass --cloud-provider with one of: {', '.join(sorted(installed.names))}."
        )
    connect: Connect = installed[name].load()
    return connect


def provider_context_of(
    launch: Launch, kube: Kube, now: Callable[[], datetime], rng: random.Random
) -> ProviderContext:
    from services.kube import http

    return ProviderContext(
        kube,
        http.connect,
        now,
        rng,
        Pace().watch_span_s,
        launch.nodes,
        launch.discovery,
        launch.cloud_config,
        launch.cloud_config_authoritative,
    )

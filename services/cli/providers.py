"""Finding a provider by its entry point."""

from importlib.metadata import entry_points

from services.errors import SetupError
from services.providers.protocol import Connect


def installed_provider(name: str) -> Connect:
    installed = entry_points(group="tidemark.providers")
    if name not in installed.names:
        raise SetupError(
            f"There is no provider {name!r}. "
            f"Pass --cloud-provider with one of: {', '.join(sorted(installed.names))}."
        )
    connect: Connect = installed[name].load()
    return connect

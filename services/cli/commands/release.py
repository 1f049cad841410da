"""`tidemark release`."""

import asyncio
import random
import sys
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

from services.cli.flags.options import AS_NAME, AS_SWITCH, AsJson, Needless, flag, typed_flag
from services.cli.output.terminal import printable, say, say_json
from services.common.errors import SetupError

if TYPE_CHECKING:
    from services.actuator.release import Release
    from services.kube.client import Kube


def release(
    kubeconfig: Annotated[str | None, flag("kubeconfig", "As for `run`.")] = None,
    cloud_provider: Annotated[str, flag("cloud-provider", "As for `run`.")] = "clusterapi",
    nodes: Annotated[list[str] | None, flag("nodes", "As for `run`.")] = None,
    discovery: Annotated[
        list[str] | None, flag("node-group-auto-discovery", "As for `run`.")
    ] = None,
    cloud_config: Annotated[str | None, flag("cloud-config", "As for `run`.")] = None,
    cloud_config_authoritative: Annotated[
        str, flag("clusterapi-cloud-config-authoritative", "As for `run`.", **AS_SWITCH)
    ] = "false",
    namespace: Annotated[str, flag("namespace", "As for `run`.", **AS_NAME)] = "kube-system",
    lease_name: Annotated[
        str, flag("leader-elect-resource-name", "As for `run`.", **AS_NAME)
    ] = "cluster-autoscaler",
    status_map: Annotated[
        str | None, flag("status-config-map-name", "As for `run`.", **AS_NAME)
    ] = None,
    force: Annotated[
        bool, typed_flag("force", "Go on though a Tidemark is running.", metavar="")
    ] = False,
    needless: Needless = None,
    as_json: AsJson = False,
) -> None:
    """Remove every mark that Tidemark made, and wake what it put to sleep. Stop it first."""
    from services.actuator.release import Release
    from services.app.providers import installed_provider
    from services.cli.output.logs import configure_logs
    from services.kube import http
    from services.providers.protocol import ProviderContext
    from services.runtime.pace import Pace

    async def run() -> Release:
        connect, lease = installed_provider(cloud_provider), f"{namespace}/{lease_name}"
        async with http.connect(kubeconfig) as kube:
            await _require_stopped(kube, lease, force)
            context = ProviderContext(
                kube,
                http.connect,
                lambda: datetime.now(UTC),
                random.Random(),
                Pace().watch_span_s,
                nodes or (),
                discovery or (),
                cloud_config,
                bool(cloud_config_authoritative),
            )
            async with connect(context) as provider:
                outcome = Release(kube, provider)
                await outcome.run()
            await _release_the_rest(outcome, namespace, lease, status_map or f"{lease_name}-status")
            return outcome

    configure_logs()
    outcome = asyncio.run(run())
    if as_json:
        say_json({"ok": not outcome.failed, "done": outcome.done, "failed": outcome.failed})
    else:
        for line in (*outcome.done, *(outcome.failed or ["Tidemark can be uninstalled."])):
            say(line)
    if outcome.failed:
        raise SetupError("Some marks are left. Mend what is named above, and run this again.")


async def _require_stopped(kube: "Kube", lease: str, force: bool) -> None:
    """Any Tidemark, whatever its Lease: a mark does not tell which of them made it."""
    from services.actuator.lease import living_tidemarks

    for key, holder in (await living_tidemarks(kube, lease)).items():
        running = f"A Tidemark ({holder}) holds the Lease {key}, and needs its marks."
        if not force:
            raise SetupError(
                f"{running} Stop every replica of its actuator first, or pass --force."
            )
        print(printable(f"Warning: {running} It may make new ones."), file=sys.stderr)


async def _release_the_rest(outcome: "Release", namespace: str, lease: str, status: str) -> None:
    from services.actuator.outage.memory_store import memory_key
    from services.actuator.reports.status import delete_status
    from services.actuator.workloads.release import wake_all
    from services.kube.client import NotFound
    from services.kube.objects import CONFIG_MAPS

    kube = outcome.kube
    workloads = await wake_all(kube)
    outcome.done += workloads.done
    outcome.failed += workloads.failed

    async def delete_config_maps() -> None:
        await delete_status(kube, namespace, status)
        with suppress(NotFound):
            await kube.delete(CONFIG_MAPS.path(memory_key(namespace, lease)))

    await outcome.attempt("Tidemark's ConfigMaps", delete_config_maps())

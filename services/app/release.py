"""Takes all that Tidemark left off a cluster, so that it can be uninstalled."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from random import Random

from services.actuator.lease import living_tidemarks
from services.actuator.outage.memory_store import memory_key
from services.actuator.release import Release
from services.actuator.reports.status import delete_status
from services.actuator.workloads.release import wake_all
from services.app.lease_takeover import LeaseTakeover
from services.common.errors import SetupError
from services.common.run_options import RunOptions
from services.kube import http
from services.kube.client import Kube, NotFound
from services.kube.objects import CONFIG_MAPS
from services.providers.installed import installed_provider, provider_context_of
from services.runtime.pace import Pace


async def release_cluster(
    options: RunOptions, force: bool, warn: Callable[[str], None], *, take_lease: bool = False
) -> Release:
    assert options.lease
    connect = installed_provider(options.cloud_provider)
    async with http.connect(options.kubeconfig) as kube:
        # Every Tidemark must have stopped, whatever its Lease: a mark does not say who made it.
        for key, holder in (await living_tidemarks(kube, options.lease)).items():
            if take_lease and key == options.lease:
                continue
            running = f"A Tidemark ({holder}) holds the Lease {key}, and needs its marks."
            if not force:
                raise SetupError(
                    f"{running} Stop every replica of its actuator first, or pass --force."
                )
            warn(f"Warning: {running} It may make new ones.")
        context = provider_context_of(
            options, kube, lambda: datetime.now(UTC), Random(), Pace.watch_span_s
        )
        async with connect(context) as provider:
            outcome = Release(kube, provider)
            if take_lease:
                # The ConfigMaps stay: they do no harm, and an actuator has no right to delete them.
                await LeaseTakeover(kube, options.lease).run(lambda: _unmark_and_wake(outcome))
            else:
                await _unmark_and_wake(outcome)
                await outcome.attempt("Tidemark's ConfigMaps", _delete_config_maps(kube, options))
        return outcome


async def _unmark_and_wake(outcome: Release) -> bool:
    """Whether nothing failed."""
    await outcome.run()
    workloads = await wake_all(outcome.kube)
    outcome.done += workloads.done
    outcome.failed += workloads.failed
    return not outcome.failed


async def _delete_config_maps(kube: Kube, options: RunOptions) -> None:
    await delete_status(kube, options.namespace, options.status_map)
    with suppress(NotFound):
        await kube.delete(CONFIG_MAPS.path(memory_key(options.namespace, options.lease)))

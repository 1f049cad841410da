"""`tidemark release`."""

import asyncio
from typing import Annotated

from services.cli.flags import options
from services.cli.flags.options import typed_flag
from services.cli.output.logs import configure_logs
from services.cli.output.terminal import say, say_json, warn
from services.common.errors import SetupError
from services.common.run_options import RunOptions


def release(
    kubeconfig: options.Kubeconfig = None,
    cloud_provider: options.CloudProvider = "clusterapi",
    nodes: options.Nodes = None,
    discovery: options.Discovery = None,
    cloud_config: options.CloudConfig = None,
    cloud_config_authoritative: options.CloudConfigAuthoritative = "false",
    namespace: options.Namespace = options.NAMESPACE,
    lease_name: options.LeaseName = options.LEASE_NAME,
    status_map: options.StatusMap = None,
    force: Annotated[
        bool, typed_flag("force", "Go on though a Tidemark is running.", metavar="")
    ] = False,
    take_lease: Annotated[
        bool, typed_flag("take-lease", "Stop the actuator first, by taking its Lease.", metavar="")
    ] = False,
    needless: options.NeedlessFlags = None,
    as_json: options.AsJson = False,
) -> None:
    """Remove every mark that Tidemark made, and wake what it put to sleep. Stop it first."""
    from services.app.release import release_cluster

    run_options = RunOptions(
        kubeconfig=kubeconfig,
        cloud_provider=cloud_provider,
        nodes=nodes or (),
        discovery=discovery or (),
        cloud_config=cloud_config,
        cloud_config_authoritative=bool(cloud_config_authoritative),
        namespace=namespace,
        lease=f"{namespace}/{lease_name}",
        status_map=status_map or f"{lease_name}-status",
    )
    configure_logs()
    outcome = asyncio.run(release_cluster(run_options, force, warn, take_lease=take_lease))
    if as_json:
        say_json({"ok": not outcome.failed, "done": outcome.done, "failed": outcome.failed})
    else:
        for line in (*outcome.done, *(outcome.failed or ["Tidemark can be uninstalled."])):
            say(line)
    if outcome.failed:
        raise SetupError("Some marks are left. Mend what is named above, and run this again.")

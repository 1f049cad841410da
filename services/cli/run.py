"""`tidemark run` and its flags."""

import asyncio
from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any

import typer

from services.cli import options
from services.cli.launch import Launch, LogFormat, LogLevel
from services.cli.options import AS_DURATION, AS_SWITCH, AS_TEXT, flag
from services.cli.settings_flags import SWITCHES, settings_from, with_settings_flags
from services.errors import SetupError
from services.roles import Role

_SWITCHES = {
    f"--{name}" for name in (*SWITCHES, "leader-elect", "clusterapi-cloud-config-authoritative")
}


def spell_out_switches(arguments: Sequence[str]) -> list[str]:
    """Go's boolean flags take both --x and --x=false."""
    return [f"{each}=true" if each in _SWITCHES else each for each in arguments]


@with_settings_flags
def run(
    service: Annotated[
        str | None, typer.Argument(metavar="SERVICE", help=f"One of {', '.join(Role)}.")
    ] = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    nats: options.NatsUrl = None,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    kubeconfig: Annotated[
        str | None, flag("kubeconfig", "The cluster to scale, if not the one that this runs in.")
    ] = None,
    cloud_provider: Annotated[
        str, flag("cloud-provider", "clusterapi, aws, or another that is installed.")
    ] = "clusterapi",
    nodes: Annotated[list[str] | None, flag("nodes", "A group, as MIN:MAX:NAME. Repeats.")] = None,
    discovery: Annotated[
        list[str] | None,
        flag("node-group-auto-discovery", "clusterapi:namespace=N or asg:tag=KEY. Repeats."),
    ] = None,
    cloud_config: Annotated[
        str | None, flag("cloud-config", "The kubeconfig of a separate management cluster.")
    ] = None,
    cloud_config_authoritative: Annotated[
        str,
        flag(
            "clusterapi-cloud-config-authoritative",
            "With no --cloud-config, the management cluster is the one that this runs in.",
            **AS_SWITCH,
        ),
    ] = "false",
    address: Annotated[
        str, flag("address", "Where /metrics and /health-check are served.")
    ] = ":8085",
    leader_elect: Annotated[
        str, flag("leader-elect", "False promises that no other replica runs.", **AS_SWITCH)
    ] = "true",
    lease_name: Annotated[
        str, flag("leader-elect-resource-name", "The actuator's Kubernetes Lease.", **AS_TEXT)
    ] = "cluster-autoscaler",
    namespace: Annotated[
        str, flag("namespace", "Where that Lease, and the priority ConfigMap, are.", **AS_TEXT)
    ] = "kube-system",
    config: Annotated[
        str | None, flag("config", "A YAML file of roll policies. Edits take effect as it runs.")
    ] = None,
    retention: Annotated[
        timedelta, flag("retention", "How long observations are kept.", **AS_DURATION)
    ] = "168h",  # type: ignore[assignment]
    log_format: Annotated[
        LogFormat, flag("log-format", "json, text, or auto: text on a terminal.")
    ] = LogFormat.AUTO,
    log_level: Annotated[
        LogLevel, flag("log-level", "debug, info, warning or error.")
    ] = LogLevel.INFO,
    **settings: Any,
) -> None:
    """Run all four services in one process, or just one of them."""
    launch = Launch(
        roles=_roles(service),
        database=database,
        nats=nats,
        cluster=cluster,
        kubeconfig=kubeconfig,
        cloud_provider=cloud_provider,
        nodes=nodes or (),
        discovery=discovery or (),
        cloud_config=cloud_config,
        cloud_config_authoritative=bool(cloud_config_authoritative),
        address=address,
        lease=f"{namespace}/{lease_name}" if leader_elect else None,
        namespace=namespace,
        retention=retention,
        config=config,
        settings=settings_from(settings),
    )
    from services.cli.logs import configure_logs
    from services.cli.serving import serve

    configure_logs(log_format, log_level)
    asyncio.run(serve(launch))


def _roles(service: str | None) -> tuple[Role, ...]:
    if service is None:
        return tuple(Role)
    try:
        return (Role(service.lower().removesuffix("-coordinator")),)
    except ValueError:
        raise SetupError(
            f"There is no service {service!r}. Name one of {', '.join(Role)}."
        ) from None

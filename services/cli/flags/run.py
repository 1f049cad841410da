"""The flags that `tidemark run` and `tidemark doctor` share, and the `Launch` that they make."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

import typer

from services.actuator.reports import AUTOSCALER_LEASE, Reports
from services.app.shadow_log import log_name
from services.cli.flags import options
from services.cli.flags.launch import Launch
from services.cli.flags.options import AS_DURATION, AS_NAME, AS_SPAN, AS_SWITCH, flag
from services.cli.flags.settings import SETTINGS_FLAGS, SETTINGS_SWITCHES, settings_from
from services.common.errors import SetupError
from services.common.roles import Role
from services.common.switches import parse_switch
from services.common.times import format_duration

SWITCHES = (
    *SETTINGS_SWITCHES,
    "clusterapi-cloud-config-authoritative",
    "leader-elect",
    "write-status-configmap",
)
CLIENT_GO_LEASE = timedelta(seconds=15)


def launch_from(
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
        str, flag("leader-elect-resource-name", "The actuator's Kubernetes Lease.", **AS_NAME)
    ] = AUTOSCALER_LEASE,
    lease_duration: Annotated[
        timedelta | None,
        flag(
            "leader-elect-lease-duration",
            "How long a lease outlasts its holder: 8s, or 15s if the deadline or period needs it.",
            **AS_DURATION,
        ),
    ] = None,
    renew_deadline: Annotated[
        timedelta | None,
        flag(
            "leader-elect-renew-deadline",
            "When a leader that cannot renew stops: at most, and by default, at 90% of the lease.",
            **AS_DURATION,
        ),
    ] = None,
    retry_period: Annotated[
        timedelta, flag("leader-elect-retry-period", "Between renewals of a lease.", **AS_DURATION)
    ] = "2s",  # type: ignore[assignment]
    max_inactivity: Annotated[
        timedelta,
        flag("max-inactivity", "How long a service may be stuck and count as live.", **AS_SPAN),
    ] = "10m",  # type: ignore[assignment]
    namespace: Annotated[
        str, flag("namespace", "Where the Lease and the ConfigMaps are.", **AS_NAME)
    ] = "kube-system",
    write_status: Annotated[
        str, flag("write-status-configmap", "Keep Cluster Autoscaler's status.", **AS_SWITCH)
    ] = "true",
    status_map: Annotated[
        str | None,
        flag("status-config-map-name", "By default, the Lease's name and -status.", **AS_NAME),
    ] = None,
    config: Annotated[
        str | None, flag("config", "A YAML file of group settings. Edits take effect as it runs.")
    ] = None,
    grow_only_after: Annotated[
        timedelta,
        flag(
            "grow-only-after",
            "For how long the database may be down before Tidemark goes on growing without it.",
            **AS_SPAN,
        ),
    ] = "30s",  # type: ignore[assignment]
    retention: Annotated[
        timedelta,
        flag("retention", "How long events are kept. History is never pruned.", **AS_SPAN),
    ] = "168h",  # type: ignore[assignment]
    **settings: Any,
) -> Launch:
    chosen = settings_from(settings)
    status_map = (status_map or f"{lease_name}-status") if write_status else ""
    return Launch(
        roles=_roles(service),
        database=database,
        nats=nats,
        cluster=log_name(cluster, shadow=chosen.shadow),
        kubeconfig=kubeconfig or None,
        cloud_provider=cloud_provider,
        nodes=nodes or (),
        discovery=discovery or (),
        cloud_config=cloud_config or None,
        cloud_config_authoritative=bool(cloud_config_authoritative),
        address=address,
        lease=f"{namespace}/{lease_name}" if leader_elect else None,
        namespace=namespace,
        retention=retention,
        config=config,
        settings=chosen,
        reports=Reports(status_map, scaling_events=True),
        grow_only_after=grow_only_after,
        max_inactivity=max_inactivity,
        lease_duration=_lease_length(lease_duration, renew_deadline, retry_period),
        renew_deadline=renew_deadline,
        retry_period=retry_period,
    )


def with_launch_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The command receives them as keyword arguments, to hand to `launch_from`."""
    parameters = [*_named(launch_from), *_named(command), *SETTINGS_FLAGS]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _named(function: Callable[..., object]) -> list[inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return [
        each.replace(kind=each.KEYWORD_ONLY)
        for each in parameters
        if each.kind is not each.VAR_KEYWORD
    ]


def _lease_length(
    lease: timedelta | None, deadline: timedelta | None, retry: timedelta
) -> timedelta:
    """A deadline or a period that was chosen for client-go's longer lease gets that lease."""
    if lease is None:
        fits = max(deadline or retry, 2 * retry) < Launch.lease_duration
        lease = Launch.lease_duration if fits else CLIENT_GO_LEASE
    if (
        not timedelta(0) < retry * 1.1 < min(deadline or lease, lease * 0.9)
        or (deadline or retry) >= lease
    ):
        raise SetupError(
            f"--leader-elect-retry-period ({format_duration(retry)}) must be above zero and well "
            "under --leader-elect-renew-deadline, and that under "
            f"--leader-elect-lease-duration ({format_duration(lease)})."
        )
    return lease


def _roles(service: str | None) -> tuple[Role, ...]:
    if service is None:
        return tuple(Role)
    with suppress(ValueError):
        parse_switch(service)
        raise SetupError(f"{service!r} belongs to no flag. Write a switch as --flag={service}.")
    try:
        return (Role(service.lower().removesuffix("-coordinator")),)
    except ValueError:
        # It may be a URL with a password, whose flag was lost.
        named = repr(service) if service.replace("-", "").isalnum() else "of that name"
        raise SetupError(f"There is no service {named}. Name one of {', '.join(Role)}.") from None

"""The flags of `tidemark run`, which `doctor` and `plan` take too."""

from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

import typer

from services.cli.flags import options
from services.cli.flags.options import AS_DURATION, AS_SPAN, AS_SWITCH, flag
from services.cli.flags.settings import SETTINGS_FLAGS, SETTINGS_SWITCHES, settings_from
from services.common.errors import SetupError
from services.common.parsing import parse_switch
from services.common.roles import Role
from services.common.run_options import RunOptions, log_name
from services.common.times import format_duration
from services.common.webhook import URL_VARIABLE, WebhookFormat, parse_webhook_format, webhook_from

SWITCHES = (
    *SETTINGS_SWITCHES,
    "clusterapi-cloud-config-authoritative",
    "leader-elect",
    "regional",
    "write-status-configmap",
)
CLIENT_GO_LEASE = timedelta(seconds=15)

ServiceName = Annotated[
    str | None, typer.Argument(metavar="SERVICE", help=f"One of {', '.join(Role)}.")
]


def run_options_from(
    service: ServiceName = None,
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    nats: options.NatsUrl = None,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    kubeconfig: options.Kubeconfig = None,
    cloud_provider: options.CloudProvider = "clusterapi",
    nodes: options.Nodes = None,
    discovery: options.Discovery = None,
    cloud_config: options.CloudConfig = None,
    cloud_config_authoritative: options.CloudConfigAuthoritative = "false",
    regional: Annotated[
        str, flag("regional", "Discover groups in the whole region, not in one zone.", **AS_SWITCH)
    ] = "false",
    address: Annotated[
        str, flag("address", "Where /metrics and /health-check are served.", **options.AS_FILLED)
    ] = RunOptions.address,
    leader_elect: Annotated[
        str, flag("leader-elect", "False promises that no other replica runs.", **AS_SWITCH)
    ] = "true",
    lease_name: options.LeaseName = options.LEASE_NAME,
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
    namespace: options.Namespace = options.NAMESPACE,
    write_status: Annotated[
        str, flag("write-status-configmap", "Keep Cluster Autoscaler's status.", **AS_SWITCH)
    ] = "true",
    status_map: options.StatusMap = None,
    config: Annotated[
        str | None,
        flag(
            "config",
            "A YAML file of group settings. Edits take effect as it runs.",
            **options.AS_FILLED,
        ),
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
    webhook_url_file: Annotated[
        str | None,
        flag(
            "webhook-url-file",
            f"A file with the address that notifications go to. Or set {URL_VARIABLE}.",
            metavar="FILE",
            **options.AS_FILLED,
        ),
    ] = None,
    webhook_format: Annotated[
        WebhookFormat,
        flag(
            "webhook-format",
            "cloudevents, json, slack, or auto: slack for an address of Slack's.",
            parser=options.checked(parse_webhook_format),
        ),
    ] = WebhookFormat.AUTO,
    **settings: Any,
) -> RunOptions:
    chosen = settings_from(settings)
    status_map = (status_map or f"{lease_name}-status") if write_status else ""
    return RunOptions(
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
        regional=bool(regional),
        address=address,
        lease=f"{namespace}/{lease_name}" if leader_elect else None,
        namespace=namespace,
        retention=retention,
        config=config,
        settings=chosen,
        status_map=status_map,
        grow_only_after=grow_only_after,
        max_inactivity=max_inactivity,
        lease_duration=_lease_length(lease_duration, renew_deadline, retry_period),
        renew_deadline=renew_deadline,
        retry_period=retry_period,
        webhook=webhook_from(webhook_url_file, webhook_format),
    )


RUN_FLAGS = [*options.flags_of(run_options_from), *SETTINGS_FLAGS]


def _lease_length(
    lease: timedelta | None, deadline: timedelta | None, retry: timedelta
) -> timedelta:
    """The default lease is 8s, or client-go's 15s if the renew deadline or period needs it."""
    if lease is None:
        fits = max(deadline or retry, 2 * retry) < RunOptions.lease_duration
        lease = RunOptions.lease_duration if fits else CLIENT_GO_LEASE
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
        # The argument may be a URL with a password, whose flag was left out.
        named = repr(service) if service.replace("-", "").isalnum() else "of that name"
        raise SetupError(f"There is no service {named}. Name one of {', '.join(Role)}.") from None

"""What `tidemark run` was asked for, and the name of the log that it may therefore write.

A log belongs to a shadow or to a live Tidemark for life, since a shadow's log holds scale-ups
and removals that nobody means to carry out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from events.settings import Settings
from events.state import State
from services.common.errors import SetupError
from services.common.roles import Role
from services.common.webhook import Webhook

DEFAULT_DATABASE = "sqlite:///tidemark.db"
DEFAULT_CLUSTER = "default"
SHADOW_SUFFIX = "-shadow"


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """The flags of `tidemark run`, parsed. `doctor` checks them, and `release` takes a few."""

    kubeconfig: str | None
    cloud_provider: str
    nodes: Sequence[str]
    discovery: Sequence[str]
    cloud_config: str | None
    cloud_config_authoritative: bool
    namespace: str
    lease: str | None
    """The Kubernetes Lease, as NAMESPACE/NAME. None if there is no leader election."""
    status_map: str
    """The name of the status ConfigMap. Empty if none is written."""
    regional: bool = False
    roles: Sequence[Role] = tuple(Role)
    database: str = field(default=DEFAULT_DATABASE, repr=False)
    nats: str | None = field(default=None, repr=False)
    cluster: str = DEFAULT_CLUSTER
    address: str = ":8085"
    settings: Settings = field(default_factory=Settings)
    config: str | None = None
    retention: timedelta = timedelta(days=7)
    max_inactivity: timedelta = timedelta(minutes=10)
    grow_only_after: timedelta = timedelta(seconds=30)
    lease_duration: timedelta = timedelta(seconds=8)
    renew_deadline: timedelta | None = None
    retry_period: timedelta = timedelta(seconds=2)
    webhook: Webhook | None = None

    @property
    def shadow(self) -> bool:
        return self.settings.shadow

    @property
    def acts(self) -> bool:
        """Whether this process writes to the cluster and the provider."""
        return Role.ACTUATOR in self.roles and not self.shadow

    @property
    def reports_outward(self) -> bool:
        """Whether notifications and traces are this process's job. A shadow's would be untrue."""
        return Role.ROLLER in self.roles and not self.shadow

    @property
    def needs_world(self) -> bool:
        return Role.WATCHER in self.roles or Role.ACTUATOR in self.roles


def shadow_name(cluster: str) -> str:
    return cluster.removesuffix(SHADOW_SUFFIX) + SHADOW_SUFFIX


def log_name(cluster: str, *, shadow: bool) -> str:
    if not shadow and cluster.endswith(SHADOW_SUFFIX):
        raise SetupError(
            f"--cluster={cluster} is the name of a shadow's log, which is never acted on. "
            f"Pass --shadow, or go live with --cluster={cluster.removesuffix(SHADOW_SUFFIX)}."
        )
    return shadow_name(cluster) if shadow else cluster


def check_mode(state: State, cluster: str, *, shadow: bool) -> None:
    """Refuse a log of the wrong mode. Its name does not tell, since an import can rename it."""
    if state.settings.shadow and not shadow:
        raise SetupError(
            f"The log of {cluster!r} is a shadow's, and is never acted on. "
            "Choose another --cluster or --database."
        )
    # The decider logs its settings before any intent.
    if shadow and state.intents and not state.settings.shadow:
        raise SetupError(
            f"The log of {cluster!r} is a live Tidemark's, and a shadow would spoil it. "
            "Choose another --cluster or --database."
        )

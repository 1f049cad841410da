"""What `tidemark run` was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum

from events.settings import Settings
from services.actuator.reports import Reports
from services.common.roles import Role


class LogFormat(StrEnum):
    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Launch:
    roles: Sequence[Role]
    database: str = field(repr=False)
    nats: str | None = field(repr=False)
    cluster: str
    kubeconfig: str | None
    cloud_provider: str
    nodes: Sequence[str]
    discovery: Sequence[str]
    cloud_config: str | None
    cloud_config_authoritative: bool
    address: str
    lease: str | None
    namespace: str
    retention: timedelta
    settings: Settings
    config: str | None
    reports: Reports = field(default_factory=Reports)
    max_inactivity: timedelta = timedelta(minutes=10)
    grow_only_after: timedelta = timedelta(seconds=30)
    lease_duration: timedelta = timedelta(seconds=8)
    renew_deadline: timedelta | None = None
    retry_period: timedelta = timedelta(seconds=2)

    @property
    def shadow(self) -> bool:
        return self.settings.shadow

    @property
    def needs_world(self) -> bool:
        return Role.WATCHER in self.roles or Role.ACTUATOR in self.roles

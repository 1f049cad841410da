"""What the fake account holds."""

from collections import deque
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from services.sandbox.wire import Json

T = TypeVar("T")

REGION = "eu-west-1"
ZONES = tuple(f"{REGION}{letter}" for letter in "abc")
NO_CAPACITY = (
    "We currently do not have sufficient capacity in the Availability Zone you requested. "
    "Launching EC2 instance failed."
)
THROTTLED_LAUNCH = "Request limit exceeded. Launching EC2 instance failed."
LONGEST_STALENESS_S = 60


class InstanceType(NamedTuple):
    """The hardware of an EC2 instance type."""

    cores: int
    memory_mib: int
    gpus: int = 0
    architecture: str = "x86_64"
    has_gpu_slices: bool = False


TYPES = {
    "m5.large": InstanceType(2, 8192),
    "m5.xlarge": InstanceType(4, 16384),
    "m5.2xlarge": InstanceType(8, 32768),
    "c5.2xlarge": InstanceType(8, 16384),
    "m6g.xlarge": InstanceType(4, 16384, architecture="arm64"),
    "g4dn.xlarge": InstanceType(4, 16384, gpus=1),
    "g6f.xlarge": InstanceType(4, 16384, gpus=1, has_gpu_slices=True),
}


@dataclass(frozen=True)
class Behaviour:
    """How slow and how broken a group is. The times of a launch count from its start."""

    react_s: float = 2
    in_service_s: float = 15
    join_s: float = 45
    shutdown_s: float = 2
    """From the end of any hook until the node and its pods are gone."""
    unlist_s: float = 40
    hook_s: float = 0
    """Spent in `Pending:Wait` and in `Terminating:Wait`."""
    retry_s: float = 30
    rebalance_s: float = 60
    launch_error: str = ""
    failing_zones: tuple[str, ...] = ZONES
    """Where `launch_error` strikes. AWS tries another zone after `retry_s`."""
    never_joins: bool = False


class History(Generic[T]):
    """A value and what it lately was, for stale reads to see."""

    def __init__(self, value: T) -> None:
        self._values = deque([(float("-inf"), value)])

    @property
    def now(self) -> T:
        return self._values[-1][1]

    def set(self, at: float, value: T) -> None:
        while len(self._values) > 1 and self._values[1][0] < at - LONGEST_STALENESS_S:
            self._values.popleft()
        self._values.append((at, value))

    def as_of(self, at: float) -> T:
        return next((v for since, v in reversed(self._values) if since <= at), self._values[0][1])


class Image(NamedTuple):
    """A launch configuration, or one version of a launch template."""

    instance_type: str
    broken: bool = False
    """Its instances never join the cluster."""
    market: str = ""
    tenancy: str = ""


@dataclass
class Template:
    """A launch template, with all its versions."""

    id: str
    name: str
    versions: list[Image]
    numbers: History[tuple[int, int]] = field(default_factory=lambda: History((1, 1)))
    """Of the default version and the latest."""

    def resolve(self, version: str) -> int:
        default, latest = self.numbers.now
        return {"$Default": default, "$Latest": latest}.get(version) or int(version)

    def ref(self, version: object) -> Json:
        return {
            "LaunchTemplateId": self.id,
            "LaunchTemplateName": self.name,
            "Version": f"{version}",
        }


@dataclass(eq=False)
class Instance:
    """An EC2 instance in an Auto Scaling group."""

    id: str
    group: "Group"
    zone: str
    type: str
    version: int
    """Of the template, fixed at launch; 0 with a launch configuration."""
    configuration: str
    broken: bool
    state: str = "Pending"
    protected: bool = False
    surplus: bool = False
    """Launched ahead of the instance that it replaces, and not yet counted against the group."""
    joined: bool = False
    life: int = 0
    """Goes up whenever its earlier timers become void."""

    @property
    def node(self) -> str:
        return f"{self.id}.{REGION}.compute.internal"

    @property
    def counted(self) -> bool:
        return self.state == "InService" or self.state.startswith("Pending")


@dataclass(eq=False)
class Group:
    """An Auto Scaling group."""

    name: str
    template: Template | None
    desired: int = 0
    min_size: int = 0
    max_size: int = 20
    version: str = "$Latest"
    configuration: str = ""
    zones: tuple[str, ...] = ZONES[:1]
    overrides: list[Json] = field(default_factory=list)
    distribution: Json = field(default_factory=dict)
    """Its InstancesDistribution, which counts only with `overrides`."""
    capacity_type: str = "units"
    tags: dict[str, str] = field(default_factory=dict)
    suspended: list[str] = field(default_factory=list)
    policy: str = "Default"
    cooldown_s: float = 0
    born_protected: bool = False
    warm_size: int = 0
    reuses: bool = False
    behaviour: Behaviour = Behaviour()
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Json] = field(default_factory=list)
    """With `labels`, what its nodes really register with, whatever its tags say."""
    instances: dict[str, Instance] = field(default_factory=dict)
    notices: dict[str, float] = field(default_factory=dict)
    """When each Spot instance was told of its end."""
    warm: list[Instance] = field(default_factory=list)
    launch_version: int | None = None
    """A refresh's desired configuration, which the group shows only once that has succeeded."""
    failed_zones: list[str] = field(default_factory=list)
    """Where launches have failed since the group was last full."""
    scaled_at: float = float("-inf")
    described: History[Json | None] = field(default_factory=lambda: History(None))
    activities: deque[tuple[float, Json]] = field(default_factory=lambda: deque(maxlen=200))
    refreshes: History[list[Json]] = field(default_factory=lambda: History([]))
    nodegroup: History[Json | None] = field(default_factory=lambda: History(None))

    @property
    def counted(self) -> list[Instance]:
        return [instance for instance in self.instances.values() if instance.counted]

    @property
    def current_version(self) -> int:
        return self.template.resolve(self.version) if self.template else 0

    def outdates(self, instance: Instance) -> bool:
        made_from = (instance.version, instance.configuration)
        return made_from != (self.current_version, self.configuration)


class Cause(StrEnum):
    """Why an instance was terminated."""

    NAMED = "named"
    SCALE_IN = "scale-in"
    """The termination policy chose it, because the count fell."""
    REBALANCE = "rebalance"
    REFRESH = "refresh"
    LOST = "lost"


class Termination(NamedTuple):
    """The record of one instance's termination."""

    at: float
    instance: Instance
    cause: Cause
    caller: str
    """Who named it, or last changed the count."""
    pods: tuple[str, ...]
    """The undrained pods that it took with it."""


class CountWrite(NamedTuple):
    """The record of one change of a group's desired capacity."""

    at: float
    group: str
    caller: str
    before: int
    after: int
    instance: str = ""
    """Set if this was the decrement of a terminate."""

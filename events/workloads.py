"""Workloads that may sleep at zero replicas: what is seen of them, decided and done.

A workload is named after its HPA's target, as "Kind/namespace/name". Metrics are in thousandths.
"""

from datetime import datetime, timedelta
from enum import StrEnum

from events.base import Fact, Reason, Value
from events.observations import Changes, NamedShape
from events.shapes import Selector, Shape

TIDEMARK = "tidemark-workloads"
HPA_CONTROLLER = "kube-controller-manager"
"""The field managers of a replica count that are neither a person nor a tool."""


class Ref(Value, frozen=True):
    """A reference to a namespaced Kubernetes object. `group` is its API group."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def whole(self) -> str:
        kind = self.kind if self.group == "apps" else f"{self.kind}.{self.group or 'core'}"
        return f"{kind}/{self.namespace}/{self.name}"


class Metric(Value, frozen=True):
    """An Object or External metric of an HPA. A value above `activation_milli` means work."""

    name: str
    selector: str = ""
    subject: Ref | None = None
    """The object that an Object metric describes. None for an External metric."""
    per_replica_milli: int = 0
    """An AverageValue target. 0 for a Value target."""
    activation_milli: int = 0

    @property
    def label(self) -> str:
        selector = f"({self.selector})" if self.selector else ""
        subject = f" of {self.subject.kind}/{self.subject.name}" if self.subject else ""
        return self.name + selector + subject

    def is_active(self, value_milli: int) -> bool:
        return value_milli > self.activation_milli

    def calls_for(self, value_milli: int) -> int:
        """The replicas that a value needs. 0 for a Value target: the HPA would cut unready pods."""
        return -(-value_milli // self.per_replica_milli) if self.per_replica_milli else 0


class SleepRefusalKind(StrEnum):
    """Why a workload whose HPA has opted in cannot be put to sleep."""

    NO_SIGNAL = "no_signal"
    BAD_METRIC = "bad_metric"
    BAD_ANNOTATION = "bad_annotation"
    SHARED = "shared"
    NO_TARGET = "no_target"
    NO_SCALE = "no_scale"
    NO_SELECTOR = "no_selector"
    FORBIDDEN = "forbidden"
    DELETES_VOLUMES = "deletes_volumes"


class SleepRefusal(Value, frozen=True):
    """Why Tidemark will not scale a workload to zero."""

    why: SleepRefusalKind
    detail: str = ""


class SleepRules(Value, frozen=True):
    """What an HPA that has opted in to scale-to-zero asks for."""

    hpa: str
    """The HPA's name, in the target's namespace."""
    metrics: tuple[Metric, ...] = ()
    min_replicas: int = 1
    max_replicas: int = 1
    idle_time: timedelta = timedelta(minutes=5)
    window: timedelta = timedelta(minutes=5)
    """How long the HPA remembers the sizes that it proposed."""
    max_age: timedelta = timedelta(minutes=5)
    wake_after_loss: timedelta | None = timedelta(minutes=5)
    paused: bool = False
    refusal: SleepRefusal | None = None

    @property
    def are_ours(self) -> bool:
        """Whether Tidemark scales the target. An HPA with a minimum of 0 does so itself."""
        return self.refusal is None and self.min_replicas > 0

    def size_for(self, values: dict[str, int]) -> int:
        calls = (each.calls_for(values.get(each.label, 0)) for each in self.metrics)
        return max(1, self.min_replicas, min(max(calls, default=0), self.max_replicas))


class WorkloadPhase(StrEnum):
    """Whether a workload has replicas and, if not, who scaled it to zero."""

    AWAKE = "awake"
    ASLEEP = "asleep"
    """At zero by Tidemark's write."""
    IDLED = "idled"
    """At zero under an HPA that scales to zero itself."""
    OFF = "off"
    """At zero by anyone else's write."""
    MISSING = "missing"


class Workload(Value, frozen=True):
    """The target of an HPA that has opted in to scale-to-zero."""

    name: str
    target: Ref
    rules: SleepRules | None = None
    """None once the HPA is deleted or opts out. The target is followed until it is unmarked."""
    phase: WorkloadPhase = WorkloadPhase.AWAKE
    replicas: int = 0
    marked: bool = False
    """The target has the label of a sleep, which may be one that is over."""
    fallback: int = 1
    """The size to wake the target to if it has no HPA by then, as its annotation says."""
    writer: str = ""
    """Who set the replica count, if the API tells."""
    selector: Selector | None = None
    pod: NamedShape | None = None
    """The best guess at the shape of the workload's next pods."""
    volume_claims: tuple[str, ...] = ()
    replica_claims: tuple[str, ...] = ()
    """The PersistentVolumeClaims that a replica with the index 0 has of its own."""
    first_index: int = 0

    @property
    def is_paused(self) -> bool:
        return self.rules is not None and self.rules.paused

    @property
    def shown_phase(self) -> str:
        return (
            "paused" if self.is_paused and self.phase is WorkloadPhase.ASLEEP else self.phase.value
        )

    @property
    def is_sleeping(self) -> bool:
        return self.phase in (WorkloadPhase.ASLEEP, WorkloadPhase.IDLED)


class LossKind(StrEnum):
    """How a metric was lost: the request failed, it returned no series, or the value is old."""

    FAILED = "failed"
    EMPTY = "empty"
    STALE = "stale"


class Loss(Value, frozen=True):
    """Why a metric has no value."""

    why: LossKind
    detail: str = ""


class Readings(Value, frozen=True):
    """A workload's metrics, as of the last change that could wake it or put it to sleep."""

    name: str
    values: dict[str, int] = {}
    losses: dict[str, Loss] = {}


class WorkloadsChanged(Changes[Workload], frozen=True, tag="workloads_changed"):
    """Workloads opted in to scale-to-zero, changed, or are no longer followed."""

    table = "workloads"


class ReadingsChanged(Changes[Readings], frozen=True, tag="readings_changed"):
    """Workloads' metrics became active, idle or unreadable, or call for another waking size."""

    table = "readings"


class MetricActive(Reason, frozen=True, tag="metric_active"):
    """A metric rose above its activation threshold."""

    metric: str
    value_milli: int
    activation_milli: int = 0


class MetricLost(Reason, frozen=True, tag="metric_lost"):
    """A metric has been unreadable for so long that work may be waiting."""

    metric: str
    loss: Loss
    since: datetime


class OptedOut(Reason, frozen=True, tag="opted_out"):
    """The workload's HPA was deleted, lost the annotation, or names another target."""


class StoodAside(Reason, frozen=True, tag="stood_aside"):
    """Tidemark can no longer manage the workload's sleep, so it wakes the workload."""

    refusal: SleepRefusal | None = None
    """None if the HPA now has a minimum of 0."""


class ScaledUp(Reason, frozen=True, tag="scaled_up"):
    """The workload was scaled up, and not by a decision in this log."""

    by: str = ""


class LostSight(Reason, frozen=True, tag="lost_sight"):
    """The workload was deleted, or someone else now keeps it at zero."""


WakeReason = MetricActive | MetricLost | OptedOut | StoodAside | ScaledUp | LostSight


class WorkloadFact(Fact, frozen=True):
    """An event about one workload."""

    workload: str


class SleepRequested(WorkloadFact, frozen=True, tag="sleep_requested"):
    """Tidemark decided to scale an idle workload to zero."""

    idle_since: datetime
    pod: Shape | None = None
    """The shape of the workload's newest pod, to be kept in its annotation."""
    pod_price: float | None = None
    """That pod's share of what its node costs an hour."""


class WakeRequested(WorkloadFact, frozen=True, tag="wake_requested"):
    """Tidemark decided to scale a sleeping workload up to `replicas`."""

    replicas: int
    reasons: tuple[WakeReason, ...] = ()
    pod: NamedShape | None = None


class WorkloadScaled(WorkloadFact, frozen=True, tag="workload_scaled"):
    """Tidemark's write of the workload's replica count has landed."""

    replicas: int


class ScaleAbandoned(WorkloadFact, frozen=True, tag="scale_abandoned"):
    """A check just before the write showed that the sleep or wake no longer applies."""

    replicas: int
    detail: str


class ScaleRefused(WorkloadFact, frozen=True, tag="scale_refused"):
    """RBAC or a webhook refused the write. A sleep is given up; a wake is tried until it lands."""

    replicas: int
    detail: str


class SleepOverridden(WorkloadFact, frozen=True, tag="sleep_overridden"):
    """Someone else scaled a sleeping workload up, so Tidemark took off its sleep label."""

    by: str
    replicas: int


class WorkloadSlept(WorkloadFact, frozen=True, tag="workload_slept"):
    """A workload reached zero replicas, by Tidemark's write or by its HPA's."""

    by_hpa: bool
    replicas: int
    """The fewest replicas that would run if the workload could not sleep."""
    hourly_saving: float


class WorkloadWoke(WorkloadFact, frozen=True, tag="workload_woke"):
    """A workload's sleep ended."""

    replicas: int
    reasons: tuple[WakeReason, ...]


class WakeFinished(WorkloadFact, frozen=True, tag="wake_finished"):
    """Tidemark no longer keeps room for the pods of a workload that it woke."""

    missing: int = 0
    """How many of the pods never appeared."""


WorkloadEvent = (
    WorkloadsChanged
    | ReadingsChanged
    | SleepRequested
    | WakeRequested
    | WorkloadScaled
    | ScaleAbandoned
    | ScaleRefused
    | SleepOverridden
    | WorkloadSlept
    | WorkloadWoke
    | WakeFinished
)

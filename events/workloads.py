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
"""The two writers of a count that are no person and no tool, as `managedFields` names them."""


class Ref(Value, frozen=True):
    group: str
    kind: str
    namespace: str
    name: str

    @property
    def whole(self) -> str:
        kind = self.kind if self.group == "apps" else f"{self.kind}.{self.group or 'core'}"
        return f"{kind}/{self.namespace}/{self.name}"


class Metric(Value, frozen=True):
    name: str
    selector: str = ""
    subject: Ref | None = None
    """What an Object metric describes. An External one has none."""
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
        """Nothing, for a Value target: the HPA would cut pods that are not ready yet."""
        return -(-value_milli // self.per_replica_milli) if self.per_replica_milli else 0


class Unfit(StrEnum):
    NO_SIGNAL = "no_signal"
    BAD_METRIC = "bad_metric"
    BAD_ANNOTATION = "bad_annotation"
    SHARED = "shared"
    NO_TARGET = "no_target"
    NO_SCALE = "no_scale"
    NO_SELECTOR = "no_selector"
    FORBIDDEN = "forbidden"
    DELETES_VOLUMES = "deletes_volumes"


class Refusal(Value, frozen=True):
    why: Unfit
    detail: str = ""


class Rules(Value, frozen=True):
    """What an HPA that has opted in asks for."""

    hpa: str
    """Its name, in the target's namespace."""
    metrics: tuple[Metric, ...] = ()
    min_replicas: int = 1
    max_replicas: int = 1
    idle_time: timedelta = timedelta(minutes=5)
    window: timedelta = timedelta(minutes=5)
    """How long the HPA remembers the sizes that it proposed."""
    max_age: timedelta = timedelta(minutes=5)
    wake_after_loss: timedelta | None = timedelta(minutes=5)
    paused: bool = False
    refusal: Refusal | None = None

    @property
    def are_ours(self) -> bool:
        """Whether Tidemark moves the target. An HPA with a minimum of 0 does so itself."""
        return self.refusal is None and self.min_replicas > 0

    def size_for(self, values: dict[str, int]) -> int:
        calls = (each.calls_for(values.get(each.label, 0)) for each in self.metrics)
        return max(1, self.min_replicas, min(max(calls, default=0), self.max_replicas))


class Phase(StrEnum):
    AWAKE = "awake"
    ASLEEP = "asleep"
    """At zero by Tidemark's write."""
    IDLED = "idled"
    """At zero under an HPA that scales to zero itself."""
    OFF = "off"
    """At zero by anyone else's."""
    MISSING = "missing"


class Workload(Value, frozen=True):
    name: str
    target: Ref
    rules: Rules | None = None
    """None once its HPA is deleted or has opted out. It is then followed until it is unmarked."""
    phase: Phase = Phase.AWAKE
    replicas: int = 0
    marked: bool = False
    """It bears the mark of a sleep, which may be one that is over."""
    fallback: int = 1
    """The size that the mark says to wake it to, if it has no HPA by then."""
    writer: str = ""
    """Who set its count, if the API tells."""
    selector: Selector | None = None
    pod: NamedShape | None = None
    """The best guess at its next pods."""
    volume_claims: tuple[str, ...] = ()
    replica_claims: tuple[str, ...] = ()
    """The claims that a replica with the index 0 has of its own."""
    first_index: int = 0

    @property
    def is_paused(self) -> bool:
        return self.rules is not None and self.rules.paused

    @property
    def shown_phase(self) -> str:
        return "paused" if self.is_paused and self.phase is Phase.ASLEEP else self.phase.value

    @property
    def is_sleeping(self) -> bool:
        return self.phase in (Phase.ASLEEP, Phase.IDLED)


class LossKind(StrEnum):
    FAILED = "failed"
    EMPTY = "empty"
    STALE = "stale"


class Loss(Value, frozen=True):
    why: LossKind
    detail: str = ""


class Readings(Value, frozen=True):
    """A workload's metrics by their labels, as of the last change that could move it."""

    name: str
    values: dict[str, int] = {}
    losses: dict[str, Loss] = {}


class WorkloadsChanged(Changes[Workload], frozen=True, tag="workloads_changed"):
    table = "workloads"


class ReadingsChanged(Changes[Readings], frozen=True, tag="readings_changed"):
    table = "readings"


class MetricActive(Reason, frozen=True, tag="metric_active"):
    metric: str
    value_milli: int
    activation_milli: int = 0


class MetricLost(Reason, frozen=True, tag="metric_lost"):
    metric: str
    loss: Loss
    since: datetime


class OptedOut(Reason, frozen=True, tag="opted_out"):
    """Its HPA was deleted, lost the annotation, or names another target."""


class StoodAside(Reason, frozen=True, tag="stood_aside"):
    refusal: Refusal | None = None
    """None if its HPA now has a minimum of 0."""


class ScaledUp(Reason, frozen=True, tag="scaled_up"):
    """No decision in this log woke it."""

    by: str = ""


class LostSight(Reason, frozen=True, tag="lost_sight"):
    """It was deleted, or the zero is now someone else's."""


WakeReason = MetricActive | MetricLost | OptedOut | StoodAside | ScaledUp | LostSight


class WorkloadFact(Fact, frozen=True):
    workload: str


class SleepRequested(WorkloadFact, frozen=True, tag="sleep_requested"):
    idle_since: datetime
    pod: Shape | None = None
    """Its newest pod, for the mark to remember."""
    pod_price: float | None = None
    """That pod's share of what its node costs an hour."""


class WakeRequested(WorkloadFact, frozen=True, tag="wake_requested"):
    replicas: int
    reasons: tuple[WakeReason, ...] = ()
    pod: NamedShape | None = None


class WorkloadScaled(WorkloadFact, frozen=True, tag="workload_scaled"):
    """The actuator's write has landed."""

    replicas: int


class ScaleAbandoned(WorkloadFact, frozen=True, tag="scale_abandoned"):
    """A last look showed that the request no longer holds."""

    replicas: int
    detail: str


class ScaleRefused(WorkloadFact, frozen=True, tag="scale_refused"):
    """By RBAC or a webhook. A sleep is given up; a wake is tried until it lands."""

    replicas: int
    detail: str


class SleepOverridden(WorkloadFact, frozen=True, tag="sleep_overridden"):
    """Someone else raised the count after a sleep, and the mark is now cleared."""

    by: str
    replicas: int


class WorkloadSlept(WorkloadFact, frozen=True, tag="workload_slept"):
    by_hpa: bool
    replicas: int
    """The fewest that would run if it could not sleep."""
    hourly_saving: float


class WorkloadWoke(WorkloadFact, frozen=True, tag="workload_woke"):
    replicas: int
    reasons: tuple[WakeReason, ...]


class WakeFinished(WorkloadFact, frozen=True, tag="wake_finished"):
    """No more room is kept for the pods of a wake."""

    missing: int = 0
    """How many never appeared."""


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

"""ProvisioningRequests: what each asks for, and how far Tidemark has come in serving it."""

from datetime import datetime, timedelta
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from events.base import Fact, Value
from events.observations import Changes, MachinesChanged, NamedShape
from events.reasons import Closed, Failure, Rejection
from events.verdicts import Unplaceable

REQUESTS_API, TEMPLATES_API = "provisioning_requests", "pod_templates"
BOOKING_TIME = timedelta(minutes=10)
"""How long a provisioned request's room is kept for its pods, as in Cluster Autoscaler."""
LONGEST_VALIDITY = timedelta(days=7)
MOST_PODS = 16_384
MOST_PODS_WITH_RULES = 2048
"""Pods with affinity, spread or host port rules are placed one at a time, in every decision."""


class PodTemplate(Value, frozen=True):
    """A PodTemplate, with the shape of the pods that it describes."""

    name: str
    pod: NamedShape
    volume_claims: tuple[str, ...] = ()


class ProvisioningClass(StrEnum):
    """What a ProvisioningRequest asks of the autoscaler."""

    CHECK_CAPACITY = "check-capacity"
    ATOMIC_SCALE_UP = "best-effort-atomic-scale-up"
    OTHER = "other"
    """A class of some other program's."""


class PodSet(Value, frozen=True):
    """A number of pods that are made from one PodTemplate."""

    template: str
    count: int


class ProvisioningRequest(Value, frozen=True):
    """A ProvisioningRequest, with what its conditions say, whoever wrote them."""

    name: str
    uid: str
    created: datetime
    provisioning_class: ProvisioningClass
    pod_sets: tuple[PodSet, ...]
    processor: str = ""
    """The autoscaler instance that it is addressed to."""
    no_retry: bool = False
    valid_for: timedelta = LONGEST_VALIDITY
    provisioned_at: datetime | None = None
    has_expired: bool = False
    """Its booking has expired, or its capacity was revoked."""
    has_failed: bool = False

    @property
    def pods(self) -> int:
        return sum(each.count for each in self.pod_sets)


class PodTemplatesChanged(Changes[PodTemplate], frozen=True, tag="pod_templates_changed"):
    """PodTemplates appeared, changed or were deleted."""

    table = "pod_templates"


class ProvisioningRequestsChanged(
    Changes[ProvisioningRequest], frozen=True, tag="provisioning_requests_changed"
):
    """ProvisioningRequests appeared, changed their conditions or were deleted."""

    table = "provisioning_requests"


class RequestFact(Fact, frozen=True):
    """A step in serving one ProvisioningRequest."""

    request: str


class RequestAccepted(RequestFact, frozen=True, tag="request_accepted"):
    """Tidemark began to serve a ProvisioningRequest."""

    uid: str


class RequestPlanned(RequestFact, frozen=True, tag="request_planned"):
    """All of a ProvisioningRequest's pods will fit once some machines have come."""

    buys: dict[str, int] = {}
    """By group, the machines that are claimed for it. Others may be on their way already."""
    nodes: tuple[str, ...] = ()
    """The existing nodes whose room it also counts on."""


class RequestProvisioned(RequestFact, frozen=True, tag="request_provisioned"):
    """Ready nodes have room for all of a ProvisioningRequest's pods, and that room is booked."""

    nodes: tuple[str, ...]
    since: datetime | None = None
    """When the booking began, if the request was already provisioned at first sight."""


class RequestDeferred(RequestFact, frozen=True, tag="request_deferred"):
    """No room can be had for all of a ProvisioningRequest's pods, so nothing is bought for now."""

    retry_after: timedelta
    missing: int
    """How many of the pods would find no room."""
    rejections: tuple[Rejection, ...] = ()
    obstacle: Unplaceable | None = None
    """A volume or device claim that no node could give the pods now. No group was considered."""


class RequestGivenBack(RequestFact, frozen=True, tag="request_given_back"):
    """Only part of a ProvisioningRequest's machines came. They go, and other groups are tried."""

    groups: tuple[str, ...]
    """The groups that fell short."""
    cause: Failure | Closed | None
    """None if the machines came, and the pods still do not fit."""
    machines: tuple[str, ...] = ()


class Ending(StrEnum):
    """Why Tidemark does no more for a ProvisioningRequest."""

    CONSUMED = "consumed"
    """All of its pods have nodes."""
    BOOKING_EXPIRED = "booking_expired"
    ROOM_LOST = "room_lost"
    """Other pods took the booked room, or a booked node failed."""
    NOT_FOUND = "not_found"
    """There was no room, and it asked not to be tried again."""
    EXPIRED = "expired"
    NO_TEMPLATE = "no_template"
    UNMODELLED = "unmodelled"
    TOO_LARGE = "too_large"
    OVERRULED = "overruled"
    """Someone else marked it as failed or expired."""
    WITHDRAWN = "withdrawn"
    """It was deleted, or Tidemark is no longer set to serve it."""


class RequestEnded(RequestFact, frozen=True, tag="request_ended"):
    """Tidemark is done with a ProvisioningRequest. Its nodes are ordinary ones from now on."""

    why: Ending
    template: str = ""
    """The PodTemplate that is at fault, if one is."""


RequestEvent = (
    PodTemplatesChanged
    | ProvisioningRequestsChanged
    | RequestAccepted
    | RequestPlanned
    | RequestProvisioned
    | RequestDeferred
    | RequestGivenBack
    | RequestEnded
)


class Attempt(Value, frozen=True):
    """One try at getting a request's machines."""

    started_at: datetime
    planned_at: datetime
    buys: dict[str, int] = {}
    plans: int = 1
    """More than one if machines were added because other pods took some of the room."""


class RequestLife(Value, frozen=True):
    """Where one ProvisioningRequest stands."""

    uid: str
    accepted_at: datetime
    changed_at: datetime
    attempt: Attempt | None = None
    nodes: tuple[str, ...] = ()
    provisioned_at: datetime | None = None
    deferral: RequestDeferred | None = None
    setback: RequestGivenBack | None = None
    """Like `deferral`, the latest."""
    avoided: tuple[str, ...] = ()
    """The groups that have fallen short since the last deferral."""
    retry_at: datetime | None = None
    ended: RequestEnded | None = None

    @property
    def holds_room(self) -> bool:
        return self.ended is None and bool(self.attempt or self.provisioned_at)


class RequestLives(msgspec.Struct):
    """The ProvisioningRequests that Tidemark serves, in the order in which it accepted them."""

    of: dict[str, RequestLife] = {}
    given_back: dict[str, datetime] = {}
    """The machines that came as part of a request, whose rest did not."""

    def apply(self, event: Fact, at: datetime) -> None:
        match event:
            case MachinesChanged() if self.given_back:
                for machine in event.gone:
                    self.given_back.pop(machine, None)
            case RequestAccepted():
                self.of[event.request] = RequestLife(event.uid, at, at)
            case RequestEnded(why=Ending.WITHDRAWN):
                self.of.pop(event.request, None)
            case RequestFact() if life := self.of.get(event.request):
                self.of[event.request] = _advance(replace(life, changed_at=at), event, at)
                if isinstance(event, RequestGivenBack):
                    self.given_back.update(dict.fromkeys(event.machines, at))


def _advance(life: RequestLife, event: RequestFact, at: datetime) -> RequestLife:
    match event:
        case RequestPlanned():
            attempt = _extended(life.attempt or Attempt(at, at, plans=0), event.buys, at)
            return replace(life, attempt=attempt, nodes=event.nodes, retry_at=None)
        case RequestProvisioned():
            since = min(event.since or at, at)
            return replace(life, nodes=event.nodes, provisioned_at=since, retry_at=None)
        case RequestDeferred():
            return replace(life, deferral=event, avoided=(), retry_at=at + event.retry_after)
        case RequestGivenBack():
            avoided = (*life.avoided, *event.groups)
            return replace(life, attempt=None, nodes=(), setback=event, avoided=avoided)
    assert isinstance(event, RequestEnded)
    return replace(life, ended=event, nodes=())


def _extended(attempt: Attempt, buys: dict[str, int], at: datetime) -> Attempt:
    total = attempt.buys | {group: attempt.buys.get(group, 0) + n for group, n in buys.items()}
    return Attempt(attempt.started_at, at, total, attempt.plans + 1)

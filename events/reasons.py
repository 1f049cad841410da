"""Why the decider grows a group, removes a machine, or leaves things be."""

from datetime import datetime
from enum import StrEnum

from events.base import Reason, Value


class Filter(StrEnum):
    """The scheduler's tests of a node."""

    SELECTOR = "selector"
    TAINT = "taint"
    VOLUME = "volume"
    RESOURCE = "resource"
    UNDECLARED = "undeclared"
    """The group has never said how much of the resource its nodes have."""
    NEIGHBOURS = "neighbours"
    """Host ports, pod affinity, anti-affinity or topology spread."""


class Mismatch(Reason, frozen=True, tag="mismatch"):
    filter: Filter
    detail: str = ""
    """The label, taint or resource."""


class Closure(StrEnum):
    AT_MAXIMUM = "at_maximum"
    BACKED_OFF = "backed_off"
    STALLED = "stalled"
    CONTESTED = "contested"
    UNHEALTHY = "unhealthy"
    CLUSTER_UNHEALTHY = "cluster_unhealthy"
    UNKNOWN_SIZE = "unknown_size"
    CLUSTER_LIMIT = "cluster_limit"
    OTHER_ZONES_FIRST = "other_zones_first"
    """The pod needs a zone that the provider would not reach in one round of its zones."""
    REFUSED = "refused"
    """The scheduler would not put this shape on a node that the group gave it before."""


class Closed(Reason, frozen=True, tag="closed"):
    """The group takes no demand now."""

    why: Closure
    detail: str = ""


class Outbid(Reason, frozen=True, tag="outbid"):
    """The group would have done, but the expander chose another."""


class Rejection(Value, frozen=True):
    reason: Mismatch | Closed | Outbid
    groups: tuple[str, ...]


class PodsPending(Reason, frozen=True, tag="pods_pending"):
    pods: dict[str, int]
    """How many of each shape the new machines are for."""
    awaited: dict[str, int] = {}
    """How many of each shape the group is now expected to take, on any of its machines."""
    newest: datetime | None = None
    """When the newest of those pods was made."""


class PodsExpected(Reason, frozen=True, tag="pods_expected"):
    """A workload is waking, and its pods do not exist yet."""

    workload: str
    pods: int


class NodesInterrupted(Reason, frozen=True, tag="nodes_interrupted"):
    """Some of the pods that need room still run, on nodes that the cloud is about to take."""

    nodes: tuple[str, ...]


class HeadroomShort(Reason, frozen=True, tag="headroom_short"):
    nodes: int


class PassedOver(Reason, frozen=True, tag="passed_over"):
    """The groups that a decision did not grow. Its first raise carries this for all."""

    rejections: tuple[Rejection, ...]


class Bound(StrEnum):
    GROUP = "group"
    SCHEDULE = "schedule"
    ORDER = "order"
    """An operator's "at least"."""


class BelowMinimum(Reason, frozen=True, tag="below_minimum"):
    min_size: int
    set_by: Bound = Bound.GROUP


class MachinesArrived(Reason, frozen=True, tag="machines_arrived"):
    """Capacity that was to be withdrawn could not be, and a machine goes only by name."""


class GrownInOutage(Reason, frozen=True, tag="grown_in_outage"):
    """Tidemark added these machines while the database was down."""


class TimedOut(Reason, frozen=True, tag="timed_out"):
    """What was asked of the provider has not become a usable node in time."""


class LaunchFailed(Reason, frozen=True, tag="launch_failed"):
    message: str


class NodeLost(Reason, frozen=True, tag="node_lost"):
    """The machine's node was deleted, and has not come back."""


class Unneeded(Reason, frozen=True, tag="unneeded"):
    utilization_permille: int
    since: datetime | None = None
    ready: bool = True
    above_maximum: bool = False


class Outdated(Reason, frozen=True, tag="outdated"):
    roll: str


class Moved(Reason, frozen=True, tag="moved"):
    """Its pods go to other nodes, or to the new ones of a move."""

    move: str
    hourly_saving: float
    """By the whole move."""
    to: tuple[str, ...] = ()
    """The groups that the move bought from."""
    preferred: bool = False


class Interrupted(Reason, frozen=True, tag="interrupted"):
    """The cloud has said that it will take the machine away, or is likely to."""

    notice: str
    urgent: bool = False
    """There is no time left to wait for room."""


class Broken(Reason, frozen=True, tag="broken"):
    unready_since: datetime


class PodRule(StrEnum):
    """Why a pod may not be evicted."""

    NOT_SAFE_TO_EVICT = "not_safe_to_evict"
    AWAITS_COMPLETION = "awaits_completion"
    NO_CONTROLLER = "no_controller"
    CUSTOM_CONTROLLER = "custom_controller"
    SYSTEM_POD = "system_pod"
    LOCAL_STORAGE = "local_storage"
    UNMODELLED = "unmodelled"
    TWO_BUDGETS = "two_budgets"
    UNFINISHED_JOB = "unfinished_job"


class PodBlocks(Reason, frozen=True, tag="pod_blocks"):
    pod: str
    rule: PodRule


class BudgetBlocks(Reason, frozen=True, tag="budget_blocks"):
    pod: str
    budget: str


class NoRoom(Reason, frozen=True, tag="no_room"):
    """The pod fits on no other node, once every other removal has had its share."""

    pod: str


class LocalVolume(Reason, frozen=True, tag="local_volume"):
    """The claim is bound to a volume that no other node can reach."""

    claim: str


class Protected(Reason, frozen=True, tag="protected"):
    """An operator has told the provider to keep the machine."""

    detail: str


class NodeNeverSeen(Reason, frozen=True, tag="node_never_seen"):
    """The machine may have joined another cluster, where it could be busy."""

    machine: str


class Need(StrEnum):
    """Why a node stays, when no pod of its own is the cause."""

    BUSY = "busy"
    RECEIVES_PODS = "receives_pods"
    """Pending pods, or those of nodes that are to go, count on its room."""
    GROUP_MINIMUM = "group_minimum"
    SCHEDULED = "scheduled"
    ORDERED = "ordered"
    HEADROOM = "headroom"
    CLUSTER_MINIMUM = "cluster_minimum"
    CLAIMED = "claimed"
    HELD = "held"
    ZONE_BALANCE = "zone_balance"
    ANNOTATED = "annotated"
    CORDONED = "cordoned"
    UNMATCHED = "unmatched"
    """The machine has no known node, and a busy node could be its own."""
    BACKED_OFF = "backed_off"
    RESTING = "resting"
    """Its group's last drains each left a pod without room."""
    STARTING = "starting"
    UNREADY = "unready"
    MOVING = "moving"
    INTERRUPTED = "interrupted"
    REPAIR_HALTED = "repair_halted"
    SCALE_DOWN_DISABLED = "scale_down_disabled"
    CLUSTER_UNHEALTHY = "cluster_unhealthy"


class Needed(Reason, frozen=True, tag="needed"):
    why: Need
    detail: str = ""


Failure = TimedOut | LaunchFailed
GrowthReason = (
    PodsPending
    | PodsExpected
    | HeadroomShort
    | PassedOver
    | BelowMinimum
    | MachinesArrived
    | NodesInterrupted
    | GrownInOutage
)
WithdrawalReason = Failure
RemovalReason = Unneeded | Failure | NodeLost | Outdated | Moved | Interrupted | Broken
Obstacle = PodBlocks | BudgetBlocks | NoRoom | LocalVolume | Protected | NodeNeverSeen
"""Why a machine may not go: its pods cannot all move, or it must itself be kept."""
UnremovableReason = Obstacle | Needed
"""What keeps a node."""

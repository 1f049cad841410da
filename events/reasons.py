"""Why the decider grows a group, removes a machine, or leaves things be."""

from datetime import datetime
from enum import StrEnum

from events.base import Reason, Value


class Filter(StrEnum):
    """The scheduler's test that a node failed for a pod."""

    SELECTOR = "selector"
    TAINT = "taint"
    VOLUME = "volume"
    RESOURCE = "resource"
    UNDECLARED = "undeclared"
    """The group has never said how much of the resource its nodes have."""
    NEIGHBOURS = "neighbours"
    """Host ports, pod affinity, anti-affinity or topology spread."""
    DEVICE = "device"


class DeviceCause(StrEnum):
    """Why a pod's claims cannot be allocated. Each says what `DeviceMisfit.detail` names."""

    NO_CLAIM = "no_claim"
    """The ResourceClaim is missing, or is being deleted."""
    NO_TEMPLATE = "no_template"
    """The ResourceClaimTemplate is missing."""
    NO_CLASS = "no_class"
    CLAIM_FULL = "claim_full"
    """The ResourceClaim is reserved for as many pods as it can be."""
    ELSEWHERE = "elsewhere"
    """The claim is allocated, or is shared with a pod that comes first, out of the node's reach."""
    NO_DEVICES = "no_devices"
    INCOMPLETE_POOL = "incomplete_pool"
    """A pool of this driver lacks some of its slices, or is invalid."""
    SELECTOR = "selector"
    """Too few devices meet the selector."""
    TAINT = "taint"
    """The request does not tolerate the devices' taint with this key."""
    CAPACITY = "capacity"
    """Too few devices could ever give as much of this capacity."""
    CONSTRAINT = "constraint"
    """The devices cannot meet the claim's constraint on this attribute."""
    TOO_FEW = "too_few"
    """Too few of the devices that suit the request are free."""
    TOO_MANY = "too_many"
    """The claim asks for more devices than a claim can hold."""
    NO_ATTRIBUTE = "no_attribute"
    """The selector fails, since it reads this attribute or capacity of a device that lacks it."""
    SELECTOR_FAILS = "selector_fails"
    """The selector fails in some other way."""
    UNSUPPORTED = "unsupported"
    """The selector cannot be compiled, perhaps for want of this function."""
    TOO_COSTLY = "too_costly"
    """The selector, or else the search for devices, would take too many steps."""


class DeviceMisfit(Value, frozen=True):
    """What stands between a pod and its devices. It has only the fields that bear on its cause."""

    cause: DeviceCause
    claim: str = ""
    """The entry of the pod's `resourceClaims`."""
    request: str = ""
    """For a `firstAvailable`, "request/alternative", with the alternative that is tried last."""
    device_class: str = ""
    selector: str = ""
    """A CEL expression, of the request or of its class."""
    detail: str = ""
    wanted: int = 0
    found: int = 0
    """How many devices pass the test that fails."""


class Mismatch(Reason, frozen=True, tag="mismatch"):
    """The pod would not be scheduled on a new node of the group."""

    filter: Filter
    detail: str = ""
    """The label, taint or resource."""
    devices: DeviceMisfit | None = None


class Closure(StrEnum):
    """Why a group cannot grow now."""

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
    EVACUATED = "evacuated"
    """An order retires the group, or evacuates where its next node would be."""
    REFUSED = "refused"
    """The scheduler would not put a pod of this shape on the last node that was added for it."""


IN_QUOTA = " in CapacityQuota "
"""In the detail of a cluster limit, what stands between a resource and the name of its quota."""


class Closed(Reason, frozen=True, tag="closed"):
    """The group cannot grow now, whether or not the pod would fit."""

    why: Closure
    detail: str = ""


class Outbid(Reason, frozen=True, tag="outbid"):
    """The pod fits the group, but the expander chose another group."""


class Rejection(Value, frozen=True):
    """Groups that were not grown, all for the same reason."""

    reason: Mismatch | Closed | Outbid
    groups: tuple[str, ...]


class PodsPending(Reason, frozen=True, tag="pods_pending"):
    """Pods were pending, and no node that exists or is on its way had room for them."""

    pods: dict[str, int]
    """How many pods of each shape the new machines are for."""
    awaited: dict[str, int] = {}
    """How many pods of each shape the group is now expected to take, on any of its machines."""
    newest: datetime | None = None
    """When the newest of those pods was made."""


class PodsExpected(Reason, frozen=True, tag="pods_expected"):
    """A workload is waking, and its pods do not exist yet."""

    workload: str
    pods: int


class NodesInterrupted(Reason, frozen=True, tag="nodes_interrupted"):
    """Some of the pods that need room still run, on nodes that the cloud is about to take."""

    nodes: tuple[str, ...]


class NodesEvacuated(Reason, frozen=True, tag="nodes_evacuated"):
    """Some of the pods that need room still run, on nodes that are ordered away or drained."""

    nodes: tuple[str, ...]


class HeadroomShort(Reason, frozen=True, tag="headroom_short"):
    """Too little of the group's headroom was free."""

    nodes: int


class BuffersShort(Reason, frozen=True, tag="buffers_short"):
    """The cluster had too little room free for these CapacityBuffers."""

    buffers: tuple[str, ...]


class AlreadyPaidFor(Reason, frozen=True, tag="already_paid_for"):
    """The group was chosen first, because a commitment covers some of the new machines."""


class OnDemandShort(Reason, frozen=True, tag="on_demand_short"):
    """The group was chosen over spot groups, to keep the share of on-demand cores."""


class PassedOver(Reason, frozen=True, tag="passed_over"):
    """The groups that a decision did not grow, and why. Only its first raise carries this."""

    rejections: tuple[Rejection, ...]


class Bound(StrEnum):
    """What set a minimum size: the group itself, a schedule, or an operator's order."""

    GROUP = "group"
    SCHEDULE = "schedule"
    ORDER = "order"


class BelowMinimum(Reason, frozen=True, tag="below_minimum"):
    """The group's floor was below a minimum size."""

    min_size: int
    set_by: Bound = Bound.GROUP


class MachinesArrived(Reason, frozen=True, tag="machines_arrived"):
    """Capacity could not be withdrawn, so it joins the floor until scale-down removes it."""


class GrownInOutage(Reason, frozen=True, tag="grown_in_outage"):
    """Tidemark added these machines while the database was down."""


class TimedOut(Reason, frozen=True, tag="timed_out"):
    """A machine that was asked of the provider did not become a usable node in time."""


class LaunchFailed(Reason, frozen=True, tag="launch_failed"):
    """The provider reported that it could not make a machine."""

    message: str


class NodeLost(Reason, frozen=True, tag="node_lost"):
    """The machine's node was deleted, and has not come back."""


class Unneeded(Reason, frozen=True, tag="unneeded"):
    """The node's pods fit elsewhere, and it was underused, unready or above the group's maximum."""

    utilization_permille: int
    since: datetime | None = None
    ready: bool = True
    above_maximum: bool = False


class Outdated(Reason, frozen=True, tag="outdated"):
    """A roll is replacing the machine."""

    roll: str


class Moved(Reason, frozen=True, tag="moved"):
    """A move sends the node's pods to other nodes, or to new ones."""

    move: str
    hourly_saving: float
    """What the whole move saves."""
    to: tuple[str, ...] = ()
    """The groups that the move added machines to."""
    preferred: bool = False
    price_is_estimated: bool = True


class Interrupted(Reason, frozen=True, tag="interrupted"):
    """The cloud has said that it will take the machine away, or is likely to."""

    notice: str
    urgent: bool = False
    """There is no time left to wait for room."""


class Verb(StrEnum):
    """What an evacuation asks for. Each is also the name of its command and of its annotation."""

    REMOVE = "remove"
    """Named nodes go. Machines are added only for pods that would have no room."""
    REPLACE = "replace"
    """Named nodes go, each after its group has gained a new one."""
    EVACUATE = "evacuate"
    """The nodes that a selector matches go, and no group adds such a node."""
    RETIRE = "retire"
    """A group's nodes go, and it adds none."""


class Evacuated(Reason, frozen=True, tag="evacuated"):
    """An order covers the node, and its pods have room elsewhere."""

    order: str
    verb: Verb
    who: str
    ready: bool = True


class Broken(Reason, frozen=True, tag="broken"):
    """The node stayed unready for too long, so its machine is replaced."""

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
    GANG_MEMBER = "gang_member"
    UNFINISHED_JOB = "unfinished_job"
    ONLY_READY_POD = "only_ready_pod"


class PodBlocks(Reason, frozen=True, tag="pod_blocks"):
    """A pod on the node may not be evicted."""

    pod: str
    rule: PodRule


class BudgetBlocks(Reason, frozen=True, tag="budget_blocks"):
    """A PodDisruptionBudget does not allow the pod's eviction now."""

    pod: str
    budget: str


class NoRoom(Reason, frozen=True, tag="no_room"):
    """The pod fits on no other node, once the pods of all other removals have been placed."""

    pod: str


class LocalVolume(Reason, frozen=True, tag="local_volume"):
    """The PersistentVolumeClaim is bound to a volume that no other node can reach."""

    claim: str
    discard_malformed: bool = False
    """It, its StorageClass or the node has an unreadable annotation for discarding the data."""


class Protected(Reason, frozen=True, tag="protected"):
    """An operator has told the provider to keep the machine."""

    detail: str


class NodeNeverSeen(Reason, frozen=True, tag="node_never_seen"):
    """The machine's node was never seen here. It may be busy in another cluster."""

    machine: str


class Need(StrEnum):
    """Why a node stays, when none of its own pods is the cause."""

    BUSY = "busy"
    RECEIVES_PODS = "receives_pods"
    """Pending pods, or the pods of nodes that are to go, need the node's room."""
    GROUP_MINIMUM = "group_minimum"
    SCHEDULED = "scheduled"
    ORDERED = "ordered"
    HEADROOM = "headroom"
    BUFFER = "buffer"
    CLUSTER_MINIMUM = "cluster_minimum"
    COMMITTED = "committed"
    """The machine is already paid for, so removing it would save nothing."""
    ON_DEMAND_SHARE = "on_demand_share"
    CLAIMED = "claimed"
    BOOKED = "booked"
    HELD = "held"
    ZONE_BALANCE = "zone_balance"
    ANNOTATED = "annotated"
    CORDONED = "cordoned"
    UNMATCHED = "unmatched"
    """The machine has no known node, and a busy node could be its own."""
    BACKED_OFF = "backed_off"
    RESTING = "resting"
    """The group's last drains each left a pod without room, so its drains are backed off."""
    STARTING = "starting"
    UNREADY = "unready"
    MOVING = "moving"
    INTERRUPTED = "interrupted"
    EVACUATING = "evacuating"
    """An order covers the node or closes its group, so no other method removes it."""
    NO_REPLACEMENT = "no_replacement"
    """The node is to be replaced, and its group cannot grow now."""
    IN_MAINTENANCE = "in_maintenance"
    REPAIR_HALTED = "repair_halted"
    SCALE_DOWN_DISABLED = "scale_down_disabled"
    CLUSTER_UNHEALTHY = "cluster_unhealthy"


class Needed(Reason, frozen=True, tag="needed"):
    """The node stays for a reason other than its own pods. `why` says which."""

    why: Need
    detail: str = ""


Failure = TimedOut | LaunchFailed
GrowthReason = (
    PodsPending
    | PodsExpected
    | HeadroomShort
    | BuffersShort
    | AlreadyPaidFor
    | OnDemandShort
    | PassedOver
    | BelowMinimum
    | MachinesArrived
    | NodesInterrupted
    | NodesEvacuated
    | GrownInOutage
)
WithdrawalReason = Failure | Closed
RemovalReason = Unneeded | Failure | NodeLost | Outdated | Moved | Interrupted | Broken | Evacuated
Obstacle = PodBlocks | BudgetBlocks | NoRoom | LocalVolume | Protected | NodeNeverSeen
"""Why a machine may not go: its pods cannot all move, or it must itself be kept."""
UnremovableReason = Obstacle | Needed
"""Why a node stays."""

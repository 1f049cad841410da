"""Events that say why each machine should exist, or should go."""

from datetime import datetime
from enum import StrEnum

from events.base import Fact, GroupFact, Value
from events.reasons import GrowthReason, RemovalReason, WithdrawalReason
from events.rolls import AbortedRoll

FLOOR = "floor"
NOBODY = "nobody"
"""With `FLOOR` and the ids of claims, who can pay for a removal. Unpaid, a machine is replaced."""


class ClaimKind(StrEnum):
    ROLL = "roll"
    TOOL = "tool"
    FOREIGN = "foreign"
    MOVE = "move"


class Claim(Value, frozen=True):
    """Machines held on top of the floor."""

    id: str
    kind: ClaimKind
    size: int
    owner: str
    reason: str
    until: datetime | None = None
    """None if it ends with its roll or move."""


class Hold(Value, frozen=True):
    """Why nothing may be removed from a group now."""

    name: str
    detail: str = ""


class GroupAdopted(GroupFact, frozen=True, tag="group_adopted"):
    """First sight of a group: its floor is what is there."""

    count: int


class GroupReleased(GroupFact, frozen=True, tag="group_released"):
    """The group is gone, or no longer Tidemark's to size."""


class FloorRaised(GroupFact, frozen=True, tag="floor_raised"):
    before: int
    after: int
    reasons: tuple[GrowthReason, ...]


class FloorLowered(GroupFact, frozen=True, tag="floor_lowered"):
    """Withdraws capacity that never became a machine."""

    before: int
    after: int
    reason: WithdrawalReason


class ClaimTaken(GroupFact, frozen=True, tag="claim_taken"):
    claim: Claim


class ClaimRenewed(GroupFact, frozen=True, tag="claim_renewed"):
    claim: str
    until: datetime


class ClaimEnded(GroupFact, frozen=True, tag="claim_ended"):
    """Its machines move into the floor, less `unfilled` that never came."""

    claim: str
    unfilled: int = 0


class HoldPlaced(GroupFact, frozen=True, tag="hold_placed"):
    hold: Hold


class HoldLifted(GroupFact, frozen=True, tag="hold_lifted"):
    hold: str


class RemovalRequested(GroupFact, frozen=True, tag="removal_requested"):
    id: str
    """Every mark that the removal makes carries this, so it must be a valid label value."""
    machine: str
    machine_uid: str
    node: str
    """Empty if the machine never joined the cluster."""
    payer: str
    reason: RemovalReason
    pods: tuple[str, ...] = ()
    """The pods known to be on the node. Any other that needs a new home keeps it."""


class LogRewound(Fact, frozen=True, tag="log_rewound"):
    """The database lost events that a follower had seen. Every intent is void."""

    lost_position: int
    stopped_rolls: dict[str, AbortedRoll] = {}
    """By group, the rolls that stood paused or aborted. They do not start again by themselves."""


IntentChange = (
    GroupAdopted
    | GroupReleased
    | FloorRaised
    | FloorLowered
    | ClaimTaken
    | ClaimRenewed
    | ClaimEnded
    | HoldPlaced
    | HoldLifted
    | RemovalRequested
)

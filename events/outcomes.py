"""The actuator's events: each write before it is sent, and what came of it."""

from datetime import datetime

from events.base import GroupFact, Reason
from events.groups import Veto
from events.reasons import Obstacle


class Vetoed(Reason, frozen=True, tag="vetoed"):
    veto: Veto


class Held(Reason, frozen=True, tag="held"):
    hold: str


class PodArrived(Reason, frozen=True, tag="pod_arrived"):
    """A pod came to the node after the removal was decided."""

    pod: str


class DrainTimedOut(Reason, frozen=True, tag="drain_timed_out"):
    pod: str


class Overtaken(Reason, frozen=True, tag="overtaken"):
    """What the removal was decided on is no longer so, or can no longer be seen."""

    detail: str


AbortReason = Vetoed | Held | PodArrived | DrainTimedOut | Overtaken | Obstacle


class ResizeSent(GroupFact, frozen=True, tag="resize_sent"):
    id: str
    before: int
    after: int


class ResizeSettled(GroupFact, frozen=True, tag="resize_settled"):
    id: str
    applied: bool
    refusal: str = ""
    """The provider's words, if it refused the count and would do so again."""


class ForeignWriteSeen(GroupFact, frozen=True, tag="foreign_write_seen"):
    """Someone else changed the count."""

    id: str
    before: int
    after: int
    by: str
    """The other writer, where the API tells."""
    claim_until: datetime
    """When the claim that an increase becomes may end."""
    drained: bool = False
    """The decrease was a roller's own drained removal, and so undid nothing of Tidemark's."""
    leaving: tuple[str, ...] = ()
    """Of a decrease: the machines that were leaving the group when it was seen."""


class DecrementOverwritten(GroupFact, frozen=True, tag="decrement_overwritten"):
    """Someone else ended a machine and lowered the count, which rose again before that was seen."""

    machine: str
    before: int
    after: int


class RemovalStep(GroupFact, frozen=True):
    id: str


class RemovalConfirmed(RemovalStep, frozen=True, tag="removal_confirmed"):
    """No hold stands, and the provider has no veto. Nothing is marked before this."""


class NodeTainted(RemovalStep, frozen=True, tag="node_tainted"):
    pass


class DrainStarted(RemovalStep, frozen=True, tag="drain_started"):
    pods: tuple[str, ...]


class NodeDrained(RemovalStep, frozen=True, tag="node_drained"):
    pass


class DeletionSent(RemovalStep, frozen=True, tag="deletion_sent"):
    """The point of no return: nothing is undone until the outcome is known."""

    before: int
    after: int


class MachineDeleted(RemovalStep, frozen=True, tag="machine_deleted"):
    lowered: bool
    """Whether the count fell with it. Only then is the payer debited."""


class RemovalFinished(RemovalStep, frozen=True, tag="removal_finished"):
    verified: bool = True
    """False if the provider still listed the machine when the wait ran out."""
    collateral: tuple[str, ...] = ()
    """Other machines that began to go at the same moment."""


class RemovalAborted(RemovalStep, frozen=True, tag="removal_aborted"):
    reason: AbortReason


Outcome = (
    ResizeSent
    | ResizeSettled
    | ForeignWriteSeen
    | DecrementOverwritten
    | RemovalConfirmed
    | NodeTainted
    | DrainStarted
    | NodeDrained
    | DeletionSent
    | MachineDeleted
    | RemovalFinished
    | RemovalAborted
)

"""Who changed a group's size and why, in few enough words for a cell of a table."""

from typing import NamedTuple

from events import intents, outcomes, reasons
from events.base import kind_of
from events.entries import Entry
from events.ledger import Intent

LONGEST_TEXT = 500
UNNAMED = "another writer"


class Cause(NamedTuple):
    who: str
    reason: str
    """A code to filter and group by."""
    why: str


def storable(text: str) -> str | None:
    """PostgreSQL refuses a NUL or a huge key, and no one's annotation may block the log."""
    return text[:LONGEST_TEXT].replace("\0", "") or None


def cause_of(entry: Entry, before: Intent | None, after: Intent | None) -> Cause | None:
    """None unless the event is a step in the group's size."""
    match event := entry.event:
        case intents.GroupAdopted():
            return Cause(entry.author, "adopted", "first sight: the floor is what was there")
        case intents.GroupReleased():
            return Cause(entry.author, "released", "the group is gone, or no longer managed")
        case intents.FloorRaised():
            return Cause(entry.author, *_growth(event))
        case intents.FloorLowered(reason=failure):
            return Cause(entry.author, kind_of(failure), f"withdrawn: {_failure(failure)}")
        case intents.ClaimTaken(claim=claim) if claim.kind is intents.ClaimKind.ROLL:
            return Cause(entry.author, "roll_claim", "surge, to replace outdated machines")
        case intents.ClaimTaken(claim=claim):
            return Cause(claim.owner, f"{claim.kind}_claim", claim.reason)
        case intents.ClaimEnded() if before:
            return Cause(entry.author, "claim_ended", _claim_end(before.claims[event.claim], event))
        case outcomes.ForeignWriteSeen() if after:
            return Cause(event.by or UNNAMED, *_foreign(event, entry.at in after.reversed_at))
        case outcomes.MachineDeleted(lowered=True) if before:
            return removal_cause(before.removals[event.id].request)
    return None


def removal_cause(request: intents.RemovalRequested) -> Cause:
    """The actuator records a deletion, but it was another's decision."""
    name, reason = request.node or request.machine, request.reason
    match reason:
        case reasons.Outdated():
            return Cause("roller", kind_of(reason), f"{name} was outdated")
        case reasons.Unneeded(ready=True):
            why = f"{name} was unneeded, at {reason.utilization_permille / 1000:.0%} used"
        case reasons.Unneeded():
            why = f"{name} was unready and unneeded"
        case reasons.Moved(preferred=True):
            return Cause("decider", "moved_back", f"{name} gave way to {', '.join(reason.to)}")
        case reasons.Moved():
            why = f"{name} was consolidated, saving {reason.saving:.3g} an hour"
            return Cause("decider", "consolidated", why)
        case reasons.Interrupted():
            why = f"{name} had an interruption notice: {reason.notice}"
        case reasons.Broken():
            why = f"{name} stayed unready"
        case reasons.NodeLost():
            why = f"{name} had lost its node"
        case _:
            why = f"{name} failed: {_failure(reason)}"
    return Cause("decider", kind_of(reason), why)


def _growth(event: intents.FloorRaised) -> tuple[str, str]:
    for reason in event.reasons:
        match reason:
            case reasons.PodsPending(pods=pods):
                count = sum(pods.values())
                return kind_of(reason), f"{count} {'pod' if count == 1 else 'pods'} needed room"
            case reasons.PodsExpected(workload=workload):
                return kind_of(reason), f"{workload} was waking"
            case reasons.NodesInterrupted(nodes=nodes):
                return kind_of(reason), f"{', '.join(nodes)} had an interruption notice"
            case reasons.GrownInOutage():
                return kind_of(reason), "grown while the database was down"
            case reasons.HeadroomShort():
                return kind_of(reason), "too little room was free"
            case reasons.BelowMinimum(min_size=size, set_by=reasons.Bound.SCHEDULE):
                return "scheduled", f"a schedule asked for {size}"
            case reasons.BelowMinimum(min_size=size, set_by=reasons.Bound.ORDER):
                return "ordered", f"an operator asked for at least {size}"
            case reasons.BelowMinimum(min_size=size):
                return kind_of(reason), f"below its minimum of {size}"
            case reasons.MachinesArrived():
                return kind_of(reason), "machines came before they could be withdrawn"
    return kind_of(event), "demand rose"


def _failure(failure: reasons.Failure) -> str:
    return failure.message if isinstance(failure, reasons.LaunchFailed) else "no node came in time"


def _claim_end(claim: intents.Claim, event: intents.ClaimEnded) -> str:
    kept = max(0, claim.size - event.unfilled)
    return f"the claim of {claim.owner or UNNAMED} ended; {kept} of {claim.size} joined the floor"


def _foreign(write: outcomes.ForeignWriteSeen, is_reversal: bool) -> tuple[str, str]:
    change = f"the count from {write.before} to {write.after}"
    if is_reversal:
        return "foreign_reversal", f"set {change}, undoing Tidemark's write"
    if write.after > write.before:
        return "foreign_increase", f"raised {change}"
    if write.drained:
        return "foreign_removal", f"drained a node, and lowered {change}"
    return "foreign_decrease", f"lowered {change}"

"""The code and the wording of each reason why a group's size changes or a node stays.

They are in this package because the store writes them into the history tables. Metrics, `why`, the
page and Kubernetes Events use the same ones. Each clause can follow "because".
"""

from collections.abc import Sequence
from typing import assert_never

from events import reasons
from events.base import Reason, kind_of
from events.reasons import Bound, Verb

UNNAMED_WRITER = "another writer"
_ORDERED = {
    Verb.REMOVE: "to be removed",
    Verb.REPLACE: "to be replaced",
    Verb.EVACUATE: "evacuated",
    Verb.RETIRE: "retired with its group",
}


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def code_of(reason: Reason) -> str:
    """The code to filter and group by: the reason's kind, unless one of its fields says more."""
    match reason:
        case reasons.Needed(why=code) | reasons.PodBlocks(rule=code):
            return code.value
        case reasons.Moved():
            return "moved_back" if reason.preferred else "consolidated"
        case reasons.BelowMinimum(set_by=Bound.SCHEDULE):
            return reasons.Need.SCHEDULED.value
        case reasons.BelowMinimum(set_by=Bound.ORDER):
            return reasons.Need.ORDERED.value
    return kind_of(reason)


def explain_growth(reason: reasons.GrowthReason) -> str:
    match reason:
        case reasons.PodsPending(pods=pods):
            return f"{counted(sum(pods.values()), 'pod')} needed room"
        case reasons.PodsExpected(workload=workload):
            return f"{workload} was waking"
        case reasons.NodesInterrupted(nodes=nodes):
            return f"{listed(nodes)} had an interruption notice"
        case reasons.NodesEvacuated(nodes=nodes):
            return f"{listed(nodes)} had to be emptied"
        case reasons.GrownInOutage():
            return "demand came while the database was down"
        case reasons.HeadroomShort():
            return "too little of its headroom was free"
        case reasons.BuffersShort(buffers=buffers):
            return f"too little room was free for the CapacityBuffer {listed(buffers)}"
        case reasons.BelowMinimum(min_size=size):
            return {
                Bound.GROUP: f"it was below its minimum of {size}",
                Bound.SCHEDULE: f"a schedule asked for {size}",
                Bound.ORDER: f"an operator asked for at least {size}",
            }[reason.set_by]
        case reasons.MachinesArrived():
            return "machines came before they could be withdrawn"
        case reasons.AlreadyPaidFor():
            return "it had capacity that is already paid for"
        case reasons.OnDemandShort():
            return "the share of on-demand cores had to be kept"
        case reasons.PassedOver():
            return "other groups were passed over"
        case _:
            assert_never(reason)


def explain_raise(growth: Sequence[reasons.GrowthReason]) -> str:
    """All the causes of one raise of a floor, without the groups that were passed over."""
    causes = (each for each in growth if not isinstance(each, reasons.PassedOver))
    return " and ".join(dict.fromkeys(map(explain_growth, causes)))


def explain_removal(reason: reasons.RemovalReason, node: str = "it") -> str:
    match reason:
        case reasons.Unneeded(above_maximum=True):
            return f"{node} was in a group above its maximum size"
        case reasons.Unneeded(ready=False):
            return f"{node} was unready and unneeded"
        case reasons.Unneeded(utilization_permille=permille):
            return f"{node} was unneeded, at {permille / 1000:.0%} requested"
        case reasons.Outdated():
            return f"{node} was outdated"
        case reasons.Moved():
            return f"{node} {_moved(reason)}"
        case reasons.Interrupted(notice=notice):
            return f"{node} had an interruption notice ({notice})"
        case reasons.Evacuated(verb=verb, who=who):
            return f"{node} was {_ORDERED[verb]}, as {who} asked"
        case reasons.Broken():
            return f"{node} stayed unready"
        case reasons.NodeLost():
            return f"{node} had lost its node"
        case reasons.TimedOut() | reasons.LaunchFailed():
            return f"{node} failed: {explain_failure(reason)}"
        case _:
            assert_never(reason)


def explain_withdrawal(reason: reasons.WithdrawalReason) -> str:
    if reason == reasons.Closed(reasons.Closure.AT_MAXIMUM):
        return "the group's maximum was lowered before the provider was asked"
    if isinstance(reason, reasons.Closed):
        return f"order {reason.detail} closed the group before the provider was asked"
    return explain_failure(reason)


def explain_failure(failure: reasons.Failure) -> str:
    if isinstance(failure, reasons.LaunchFailed):
        return f"the provider could not make a machine ({failure.message.rstrip('. ')})"
    return "a machine did not become a ready node in time"


def _moved(reason: reasons.Moved) -> str:
    groups = " and ".join(reason.to)
    if reason.preferred:
        return f"gave way to {groups}, which is preferred"
    how = f"new machines of {groups} take its pods for less" if groups else "its pods fit elsewhere"
    estimated = "an estimated " if reason.price_is_estimated else ""
    return f"was consolidated: {how}, saving {estimated}{reason.hourly_saving:.3g} an hour"

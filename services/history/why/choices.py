"""Why a scale-up grew one group and not another."""

from datetime import datetime

from events.cluster import Pod
from events.intents import FloorLowered, FloorRaised
from events.reasons import (
    AlreadyPaidFor,
    Closed,
    Closure,
    Mismatch,
    OnDemandShort,
    Outbid,
    PassedOver,
    PodsPending,
    Rejection,
)
from events.shapes import Shape
from events.verdicts import GroupBackedOff
from events.wording import explain_failure, explain_growth, explain_withdrawal, listed
from services.cluster.groups import GroupState, unclassified_groups
from services.cluster.prices import machine_price, marginal_price
from services.cluster.spot import surcharge_of
from services.common.caching import cached_property
from services.common.clock import Clock
from services.common.times import moment
from services.decider.scale_up.expanders import tier_of
from services.explanations.pending import explain_rejection, next_nodes
from services.explanations.placement import distance_of
from services.explanations.pods import explain_refusal
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.records import Record, Records
from services.history.why.rejections import GROUPS_A_LINE, mismatches_of
from services.scheduling.template_nodes import TemplateNodeInfo

RAISES_AT_ONCE = 100
MOST_LINES = 8


async def say_passed_over(
    inquiry: Inquiry, group: str, at: datetime, answer: Answer, pending: Pod | None = None
) -> None:
    """For the decision that grew the group at that time. A `pending` pod gets its own figures."""
    records = Records(inquiry.records.log, inquiry.known.head, at)
    raises = [r for r in await records.latest([FloorRaised], RAISES_AT_ONCE) if r.at == at]
    own = next((each for each in raises if each.event.group == group), None)
    # Only the first raise of a decision has the groups that it passed over.
    first = next((r for r in raises if own and r.position <= own.position and _passed(r)), None)
    if own is None or first is None:
        return
    choice, lines = _Choice(inquiry, own), dict[str, list[str]]()
    own_causes = mismatches_of(inquiry, pending) if pending else {}
    for rejection in sorted(_passed(first), key=lambda each: distance_of(each.reason)):
        for name in rejection.groups:
            cause = own_causes.get(name) or await choice.cause(name, rejection)
            lines.setdefault(cause, []).append(name)
    answer.say("That decision passed over these groups:", PassedOver(_passed(first)))
    for cause, names in list(lines.items())[:MOST_LINES]:
        answer.say(f"  {listed(names, GROUPS_A_LINE)}: {cause}.")
    if rest := [name for names in list(lines.values())[MOST_LINES:] for name in names]:
        answer.say(f"  {listed(rest)}: see --json.")


async def say_last_choice(inquiry: Inquiry, group: str, answer: Answer) -> None:
    """The latest scale-up that grew the group or, though it suited the pods, did not."""
    for record in await inquiry.records.latest([FloorRaised], RAISES_AT_ONCE):
        grown, when = record.event.group, moment(record.at)
        if grown == group:
            if any(not isinstance(each.reason, Mismatch) for each in _passed(record)):
                answer.say(f"It last grew at {when}.")
                await say_passed_over(inquiry, group, record.at, answer)
            return
        for rejection in _passed(record):
            if group in rejection.groups and not isinstance(rejection.reason, Mismatch):
                cause = await _Choice(inquiry, record).cause(group, rejection)
                answer.say(f"At {when}, {grown} grew and this group did not: {cause}.", rejection)
                return


def _passed(record: Record) -> tuple[Rejection, ...]:
    found = (each for each in record.event.reasons if isinstance(each, PassedOver))
    return next((each.rejections for each in found), ())


class _Choice:
    """One raise of a floor. The log has no prices of that moment, so today's are quoted as such."""

    def __init__(self, inquiry: Inquiry, record: Record) -> None:
        self._state, self._record = inquiry.state, record
        self._records = Records(inquiry.records.log, record.position)

    @cached_property
    def _groups(self) -> dict[str, GroupState]:
        return {group.name: group for group in unclassified_groups(self._state)}

    @cached_property
    def _next_nodes(self) -> dict[str, TemplateNodeInfo]:
        return next_nodes(self._state)

    async def cause(self, group: str, rejection: Rejection) -> str:
        reason, shapes = rejection.reason, self._state.shapes
        if isinstance(reason, Mismatch):
            demand = (each for each in self._record.event.reasons if isinstance(each, PodsPending))
            known = (shapes[name].shape for each in demand for name in each.pods if name in shapes)
            own = Rejection(reason, (group,))
            return explain_rejection(next(known, Shape("")), own, self._next_nodes)
        if reason == Closed(Closure.BACKED_OFF):
            return explain_refusal(reason) + await self._failure_of(group)
        return self._outbid(group) if isinstance(reason, Outbid) else explain_refusal(reason)

    async def _failure_of(self, group: str) -> str:
        records = self._records
        if last := await records.last(
            [GroupBackedOff], group, lambda event: event.group == group, observed=True
        ):
            return f": {explain_failure(last.event.cause)}"
        withdrawals = await records.latest([FloorLowered], 1, group=group)
        return "".join(f": {explain_withdrawal(each.event.reason)}" for each in withdrawals)

    def _outbid(self, name: str) -> str:
        state, event = self._state, self._record.event
        for reason in event.reasons:
            if isinstance(reason, AlreadyPaidFor | OnDemandShort):
                return f"{event.group} came first, because {explain_growth(reason)}"
        group, chosen = self._groups.get(name), self._groups.get(event.group)
        if group is None or chosen is None:
            return explain_refusal(Outbid())
        chain = state.settings.expander.split(",")
        if chain[0] == "priority":
            if tier_of(state, name) > tier_of(state, chosen.name):
                return f"the priority expander ranks it below {chosen.name}"
            chain = chain[1:]
        if chain and chain[0] not in ("cheapest-mix", "price"):
            return f"the expander {chain[0]} did not prefer it to {chosen.name}"
        interruptions, share = surcharge_of(group, state.policies, Clock(self._record.at))
        dearer = f", and {interruptions} interruptions in a day add {share:.0%}" if share else ""
        return (
            f"it was no cheaper for those pods (a machine now costs {_price(group)} an hour"
            f"{dearer}; one of {chosen.name} costs {_price(chosen)})"
        )


def _price(group: GroupState) -> str:
    return f"{'an estimated ' * machine_price(group).is_estimated}{marginal_price(group):.4g}"

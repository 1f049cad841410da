"""What rules each group out for a pending pod, and the step that would open the nearest group."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from events.cluster import Pod
from events.groups import Group
from events.ledger import Intent
from events.observations import GroupsChanged
from events.reasons import (
    Closed,
    Closure,
    Filter,
    LaunchFailed,
    Mismatch,
    Outbid,
    Rejection,
    TimedOut,
)
from events.verdicts import GroupRecord, TemplateLearned
from events.wording import explain_failure, listed
from services.cluster.evacuations import closing_order
from services.cluster.groups import GroupState
from services.cluster.templates import is_sized
from services.decider.demand import Demand
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.options import ExpansionOption
from services.decider.scale_up.simulation import ScaleUpSimulation
from services.explanations.advice import Action, Advice, Diagnosis
from services.explanations.evacuations import diagnose_closure
from services.explanations.groups import diagnose_pause, groups_at_zero
from services.explanations.neighbours import diagnose_rule
from services.explanations.placement import Distance, FailedFilter, PodFilters, from_reason, rank_of
from services.explanations.selectors import spell
from services.history.why.amounts import with_amount
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline
from services.scheduling.simulation import Simulation

GROUPS_A_LINE = 6
MOST_TURNED_OFF = 20
_AT_MAXIMUM = Closed(Closure.AT_MAXIMUM)
_UNSIZED = (Mismatch(Filter.UNDECLARED, "cpu"), Mismatch(Filter.UNDECLARED, "memory"))
"""A group whose machine size is unknown fails both. Its being closed for that is told instead."""


async def turned_off_groups(inquiry: Inquiry) -> list[GroupState]:
    """The groups that a maximum of 0 took out of the state, as the log last had them."""
    names = groups_at_zero(inquiry.state)[:MOST_TURNED_OFF]
    return list(filter(None, [await _as_last_seen(inquiry, name) for name in names]))


async def _as_last_seen(inquiry: Inquiry, name: str) -> GroupState | None:
    def spec_in(event: GroupsChanged) -> Group | None:
        return next((each for each in event.seen if each.name == name), None)

    last = partial(inquiry.records.last, naming=name, observed=True)
    seen = await last([GroupsChanged], is_it=spec_in)
    if seen is None or (spec := spec_in(seen.event)) is None:
        return None
    learned = await last([TemplateLearned], is_it=lambda event: event.group == name)
    record = GroupRecord(learned.event.learned if learned else None)
    return GroupState(replace(spec, max_size=0), Intent(0, 0), record, inquiry.state.settings)


def say_rejections(
    inquiry: Inquiry,
    pod: Pod,
    rejections: Sequence[Rejection],
    turned_off: list[GroupState],
    answer: Answer,
) -> Diagnosis:
    """Gives each cause one line, the nearest group's first, and returns that one."""
    groups = _Groups(inquiry, pod, turned_off)
    rejections = [*rejections, Rejection(_AT_MAXIMUM, tuple(each.name for each in turned_off))]
    found = {name: groups.failed(name, each.reason) for each in rejections for name in each.groups}
    ranked = sorted(found, key=lambda name: rank_of(found[name]))
    lines: dict[str, list[str]] = {}
    for name in ranked:
        lines.setdefault(found[name][0].diagnosis.cause, []).append(name)
    for cause, names in lines.items():
        answer.say(f"  {listed(names, GROUPS_A_LINE)}: {cause}.")
    nearest = ranked[0]
    first, *later = (each.diagnosis for each in found[nearest])
    if together := _met_only_apart(inquiry, pod, list(found.values())):
        answer.say(f"Each of {together} is met by some group, and no group meets them all.")
    if later:
        causes = "; ".join(each.cause for each in later)
        answer.say(f"The nearest is {nearest}, where more stands in the way: {causes}.")
    fix = with_amount(inquiry, nearest, first.fix)
    for each in turned_off:
        if fix == Advice(Action.RAISE_MAXIMUM, each.name):
            fix = Advice(Action.RAISE_MAXIMUM, each.name, value=str(each.spec.count + 1))
    return Diagnosis(f"{nearest}: {first.cause}", fix)


def _met_only_apart(inquiry: Inquiry, pod: Pod, found: list[list[FailedFilter]]) -> str:
    """The pod's selector, if no single line of it is at fault."""
    selector = inquiry.state.shape_of(pod).node_selector
    reasons = [{each.reason for each in failed} for failed in found]
    unmet = [{r for r in selector if Mismatch(Filter.SELECTOR, r.key) in each} for each in reasons]
    return spell(selector) if all(unmet) and not set.intersection(*unmet) else ""


def mismatches_of(inquiry: Inquiry, pod: Pod) -> dict[str, str]:
    """For each group whose next node would not suit the pod, the greatest cause."""
    options = ExpansionOptionCache().options(inquiry.cluster)
    sized = {o.group.name: o.template_node for o in options if is_sized(o.group.template)}
    filters = PodFilters(inquiry.cluster, pod, sized)
    return {name: each[0].diagnosis.cause for name in sized if (each := filters.failed_by(name))}


class _Groups:
    """The groups as a scale-up for one pod would see them now."""

    def __init__(self, inquiry: Inquiry, pod: Pod, turned_off: list[GroupState]) -> None:
        self._inquiry, self._cluster, self._pod = inquiry, inquiry.cluster, pod
        with_all = self._cluster.with_groups([*self._cluster.groups, *turned_off])
        options = ExpansionOptionCache().options(with_all)
        self._options = {option.group.name: option for option in options}
        template_nodes = {name: option.template_node for name, option in self._options.items()}
        self._filters = PodFilters(self._cluster, pod, template_nodes)
        self._pod_class = self._cluster.snapshot.class_of(inquiry.state, pod)

    def failed(self, group: str, logged: Mismatch | Closed | Outbid) -> list[FailedFilter]:
        """Never empty: the logged reason stands even if the cluster has changed since."""
        if (option := self._options.get(group)) is None:
            return [from_reason(logged, group)]
        failed = self._filters.failed_by(group)
        if not is_sized(option.group.template):
            failed = [each for each in failed if each.reason not in _UNSIZED]
        failed = failed or list(self._neighbours(option))
        # For a gang, the reason may be about a member that is unlike this pod.
        if not (failed or isinstance(logged, Closed)):
            failed.append(from_reason(logged, group))
        at_maximum = _AT_MAXIMUM if option.size >= option.group.spec.max_size else None
        closures = dict.fromkeys((logged, option.closed, at_maximum))
        return failed + [self._closure(option, why) for why in closures if isinstance(why, Closed)]

    def _closure(self, option: ExpansionOption, why: Closed) -> FailedFilter:
        group, now = option.group, self._inquiry.now
        failed = from_reason(why, group.name)
        cause, fix = failed.diagnosis
        match why.why:
            case Closure.AT_MAXIMUM:
                cause += f" of {group.spec.max_size}"
            case Closure.BACKED_OFF if back_off := group.record.back_off:
                cause += f", until {deadline(back_off.until, now)}"
                if isinstance(back_off.cause, TimedOut | LaunchFailed):
                    cause += f": {explain_failure(back_off.cause)}"
            case Closure.REFUSED if refusal := group.record.refusals.get(self._pod.shape):
                cause += f" until {deadline(refusal.until, now)}"
            case Closure.EVACUATED if order := closing_order(self._cluster.state, group.spec):
                cause, fix = diagnose_closure(order)
            case Closure.STALLED if not group.spec.stalled:
                cause, fix = diagnose_pause(self._cluster.state, group.spec) or failed.diagnosis
        return failed._replace(diagnosis=Diagnosis(cause, fix))

    def _neighbours(self, option: ExpansionOption) -> Iterator[FailedFilter]:
        """The first rule that fails, if one does in each zone that the pod could use."""
        if (simulation := self._simulation) is None:
            return
        template_node, found = option.template_node, []
        for zone in template_node.zones_for(self._pod_class.placement):
            savepoint, row = simulation.savepoint(), simulation.add_node(template_node, zone)
            rule = simulation.inter_pod.failed_rule(self._pod_class, row)
            simulation.roll_back(savepoint)
            if rule is None:
                return
            found.append((rule, template_node.zones[zone]))
        for rule, node in found[:1]:
            diagnosis = diagnose_rule(self._cluster, self._pod, rule, node, template_node.daemons)
            yield FailedFilter(Distance.NEIGHBOURS, Mismatch(Filter.NEIGHBOURS), diagnosis)

    @cached_property
    def _simulation(self) -> Simulation | None:
        """With the pods that have room, or will. None if no rule between pods bears on this one."""
        cluster, pod_class = self._cluster, self._pod_class
        daemons = {each for o in self._options.values() for each in o.template_node.daemons}
        plain = Simulation(cluster.state, cluster.snapshot, [pod_class, *daemons])
        if not plain.inter_pod.apply_to(pod_class):
            return None
        options = list(map(_with_room_for_one, self._options.values()))
        return ScaleUpSimulation(
            cluster, Demand(cluster), options, measures_room=True, later={pod_class: 1}
        ).simulation


def _with_room_for_one(option: ExpansionOption) -> ExpansionOption:
    """A simulation has rows only for the nodes that its groups may add."""
    spec = replace(option.group.spec, max_size=option.size + 1)
    group = dataclasses.replace(option.group, spec=spec)
    return dataclasses.replace(option, group=group, closed=None, zones=option.zones.copy())

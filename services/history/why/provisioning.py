"""What `why` says of groups that Tidemark creates, and of pods that a catalogue could serve."""

from events.cluster import Pod
from events.groups import Group
from events.provisioning import (
    UNDER_WAY,
    ClearlyCheaper,
    GroupCreationRequested,
    GroupLifecycle,
    GroupPhase,
)
from events.reasons import Closed, Closure, LaunchFailed, Mismatch, TimedOut
from events.state import State
from events.wording import counted, explain_failure, listed
from services.cluster.state import ClusterState
from services.common.clock import Clock
from services.common.times import moment
from services.decider.provisioning.catalogue import (
    bases,
    groups_left_under_cap,
    obstacle,
    policy_of,
    uncreated_groups,
)
from services.decider.provisioning.planner import WAIT_FOR_CREATION
from services.decider.provisioning.upkeep import empty_since
from services.decider.scale_up.option_cache import ExpansionOptionCache
from services.decider.scale_up.options import ExpansionOption
from services.disruption.objections import is_vacant, may_be_deleted
from services.explanations.advice import Diagnosis
from services.explanations.pods import explain_refusal
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.phrases import deadline, span

_CAP = "--max-autoprovisioned-node-group-count"


def say_creation_for(inquiry: Inquiry, pod: Pod, answer: Answer) -> bool:
    """Names the group that is being created for the pod. Returns whether there is one."""
    for lifecycle in inquiry.state.provisioning.at(*UNDER_WAY).values():
        request, at = lifecycle.creation, lifecycle.requested_at
        if request and at and pod.shape in request.pods and inquiry.now < at + WAIT_FOR_CREATION:
            answer.status = "group_coming"
            answer.say(f"Tidemark is creating {request.group} for it, {_why(request)}.", request)
            until = deadline(at + WAIT_FOR_CREATION, inquiry.now)
            answer.advise(f"Wait. If it is not there by {until}, Tidemark tries the other groups.")
            return True
    return False


def say_catalogues(inquiry: Inquiry, pod: Pod, answer: Answer) -> None:
    """Why no group is created for a pod that is unplaceable."""
    state = inquiry.state
    for base in bases(state):
        cluster = ClusterState(state, Clock(inquiry.now))
        cluster.groups = list(uncreated_groups(state, base))
        pod_class = cluster.snapshot.class_of(state, pod)
        answers = {
            option: option.objection(pod_class)
            for option in ExpansionOptionCache().options(cluster)
        }
        if answers:
            cause, fix = _why_none(inquiry, base, answers)
            answer.say(f"No group is created from {base.name}: {cause}.")
            if fix:
                answer.blame(Diagnosis(cause, fix))


def _why_none(
    inquiry: Inquiry, base: Group, answers: dict[ExpansionOption, Closed | Mismatch | None]
) -> tuple[str, str]:
    state = inquiry.state
    suitable = [option for option, why in answers.items() if not isinstance(why, Mismatch)]
    if not suitable:
        causes = [
            f"{_type_of(o.group.spec)}: {explain_refusal(w)}" for o, w in answers.items() if w
        ]
        return f"no machine type of its catalogue suits the pod ({listed(causes)})", ""
    if cause := obstacle(state, base):
        return cause, ""
    if unfinished := list(state.provisioning.at(*UNDER_WAY)):
        return f"the creation of {listed(unfinished)} has yet to finish", "See the actuator's log."
    if all(answers[option] == Closed(Closure.BACKED_OFF) for option in suitable):
        name = suitable[0].group.name
        back_off = _back_off(inquiry, state.provisioning.lifecycles[name])
        return (
            f"{_type_of(suitable[0].group.spec)} would suit the pod, but {back_off}",
            "Mend that cause.",
        )
    if groups_left_under_cap(state) <= 0:
        most = counted(state.settings.max_autoprovisioned_node_group_count, "group")
        return f"Tidemark may create only {most}", f"Raise {_CAP}."
    return "the cluster's limits, or the pod's neighbours, rule out a new node", ""


def say_provisioning(inquiry: Inquiry, name: str, answer: Answer) -> None:
    """For a group that has a catalogue, or that Tidemark created or meant to create."""
    state, lifecycle = inquiry.state, inquiry.state.provisioning.lifecycles.get(name)
    group = state.groups.get(name)
    if group and group.catalogue:
        _say_catalogue(state, group, answer)
    if lifecycle and lifecycle.creation and lifecycle.requested_at:
        request, at = lifecycle.creation, moment(lifecycle.requested_at)
        pods = counted(sum(request.pods.values()), "pod")
        answer.say(f"At {at} Tidemark chose to create it for {pods}, {_why(request)}.", request)
    if group and group.origin:
        _say_created(inquiry, group, lifecycle, answer)
    elif lifecycle and not group:
        _say_absent(inquiry, lifecycle, answer)


def _say_catalogue(state: State, base: Group, answer: Answer) -> None:
    types = listed([_type_of(each) for each in base.catalogue])
    if not policy_of(state, base).autoprovision:
        answer.say(f"It has a catalogue ({types}), but has not opted in to autoprovisioning.")
        answer.advise("To have groups made from it, annotate it tidemark.dev/autoprovision=true.")
    elif cause := obstacle(state, base):
        answer.say(f"No group is created from its catalogue ({types}) now: {cause}.")
    else:
        left = max(0, groups_left_under_cap(state))
        answer.say(
            f"Groups may be created from its catalogue ({types}). {_CAP} allows {left} more."
        )


def _say_created(
    inquiry: Inquiry, group: Group, lifecycle: GroupLifecycle | None, answer: Answer
) -> None:
    state, origin = inquiry.state, group.origin
    assert origin is not None
    answer.say(f"It was made from {origin.base}, with the machine type {origin.machine_type}.")
    catalogue = state.groups[origin.base].catalogue if origin.base in state.groups else ()
    if any(
        e.name == group.name and e.template.revision != group.template.revision for e in catalogue
    ):
        answer.say(
            "Its version or bootstrap config differs from its base's, which it does not follow."
        )
        answer.advise("Upgrade it as you did its base.")
    if not is_vacant(state, group.name):
        return
    due = empty_since(state, group.name) + policy_of(state, group).autoprovision_empty_time
    if may_be_deleted(state, group.name, Clock(inquiry.now)):
        answer.say(
            f"It is empty, and is deleted if it stays so until {deadline(due, inquiry.now)}."
        )
    else:
        answer.say("It is empty, but is not deleted while removals are halted or it is spoken for.")
    is_spared = lifecycle and lifecycle.deletion and lifecycle.step is GroupPhase.AT_REST
    if lifecycle and is_spared and lifecycle.detail:
        answer.say(f"At {moment(lifecycle.since)} its deletion was given up: {lifecycle.detail}.")


def _say_absent(inquiry: Inquiry, lifecycle: GroupLifecycle, answer: Answer) -> None:
    is_deleted = lifecycle.step in (GroupPhase.DELETING, GroupPhase.DELETED)
    if lifecycle.step in UNDER_WAY:
        answer.status, answer.next_step = "being_created", "Wait for it to appear."
    elif (request := lifecycle.deletion) and is_deleted:
        answer.status, answer.next_step = "deleted", ""
        way = ", and pods needed its place under the cap" if request.makes_way else ""
        stood = span(lifecycle.since - request.empty_since)
        at = moment(lifecycle.since)
        answer.say(f"Tidemark deleted it at {at}: it had stood empty for {stood}{way}.", request)
    elif lifecycle.failed_to_create:
        answer.status, answer.next_step = "not_created", "Mend that cause."
    if back_off := _back_off(inquiry, lifecycle):
        answer.say(f"{back_off[0].upper()}{back_off[1:]}.", lifecycle.back_off)


def _back_off(inquiry: Inquiry, lifecycle: GroupLifecycle) -> str:
    if (back_off := lifecycle.back_off) is None or back_off.until <= inquiry.now:
        return ""
    match failure := back_off.cause:
        case LaunchFailed(message=message) if lifecycle.failed_to_create:
            cause = f"its creation was refused ({message.rstrip('. ')})"
        case LaunchFailed() | TimedOut() if not lifecycle.failed_to_create:
            cause = explain_failure(failure)
        case _:
            cause = "it did not appear in time"
    return f"it is not tried again until {deadline(back_off.until, inquiry.now)}, because {cause}"


def _why(request: GroupCreationRequested) -> str:
    if isinstance(reason := request.reason, ClearlyCheaper):
        ours, others = reason.hourly_cost, reason.hourly_cost_otherwise
        by = ", by estimated prices" if reason.price_is_estimated else ""
        return f"as its machines cost {ours:g} an hour, and others {others:g}{by}"
    return "as no other group could add a node"


def _type_of(group: Group) -> str:
    return group.origin.machine_type if group.origin else group.name

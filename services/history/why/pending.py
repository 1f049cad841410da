"""`why pod`, for a pod that the scheduler has failed to place."""

from datetime import timedelta

from events.cluster import Node, Pod
from events.groups import Machine, MachinePhase
from events.intents import RemovalRequested
from events.pod_roles import is_expendable, must_move
from events.state import State
from events.verdicts import AwaitedPods, NodesJudged, Unplaceable
from events.wording import counted, listed
from services.cluster.ownership import node_of
from services.cluster.readiness import Usability, is_starting
from services.cluster.requests import awaits_request
from services.cluster.templates import next_node
from services.cluster.timers import group_setting
from services.common.clock import Clock
from services.common.times import moment
from services.explanations.advice import Action, Advice, Diagnosis, Fix
from services.explanations.groups import diagnose_unsized, unsized_groups
from services.explanations.pods import explain_gang, explain_unplaceable
from services.explanations.volumes import diagnose_claim
from services.history.why.choices import say_passed_over
from services.history.why.groups import say_set_aside
from services.history.why.inquiry import A_SHADOW, CHECK_THE_DECIDER, Answer, Inquiry
from services.history.why.jobs import say_partly_served
from services.history.why.phrases import deadline, span
from services.history.why.provisioning import say_catalogues, say_creation_for
from services.history.why.rejections import say_rejections, turned_off_groups
from services.history.why.requests import say_awaited_request
from services.scheduling.node_info import is_up
from services.scheduling.template_nodes import TemplateNodeInfo

MOST_UNSIZED = 5
WRITTEN_WITHIN = timedelta(minutes=1)
_LAST_STEP = (NodesJudged, RemovalRequested)
"""The decider emits these events only once it has dealt with all demand."""


async def explain_pending(inquiry: Inquiry, pod: Pod, answer: Answer) -> None:
    state, now = inquiry.state, inquiry.now
    shape, settings = state.shape_of(pod), state.settings
    answer.say(f"Pod {pod.name} is pending, {span(now - pod.created)} after it was made.")
    delay = max(settings.new_pod_scale_up_delay, shape.scale_up_delay or timedelta(0))
    if not must_move(shape):
        answer.say("It belongs to one particular node, so a new node would not help.")
        fix: Fix = "Make room on its node, or give it a higher priority."
        answer.blame(Diagnosis(f"it can run only on {pod.meant_for or 'one node'}", fix))
    elif is_expendable(shape, settings):
        cutoff = settings.expendable_pods_priority_cutoff
        answer.say(f"Its priority, {shape.priority}, is below {cutoff}, so it gets no new node.")
        fix = Advice(Action.RAISE_PRIORITY, pod.name, value=str(cutoff))
        answer.blame(Diagnosis(f"its priority is below {cutoff}", fix))
    elif awaits_request(state, pod, Clock(now)):
        say_awaited_request(inquiry, pod, answer)
    elif delay and now < pod.created + delay:
        answer.status = "delayed"
        answer.say(f"Its scale-up delay runs until {deadline(pod.created + delay, now)}.")
    else:
        await _say_verdict(inquiry, pod, answer)
        if node := state.hints.node_of(pod.name):
            answer.say(f"It is meant for node {node}, and Tidemark hints that to the scheduler.")


async def _say_verdict(inquiry: Inquiry, pod: Pod, answer: Answer) -> None:
    state = inquiry.state
    unplaceable = state.verdicts.unplaceable.get(pod.subject)
    promises = {
        name: promise
        for name in state.groups
        if (promise := state.verdicts.of(name).promise)
        and pod.shape in promise.pods
        and pod.created <= promise.newest
        and _on_the_way(inquiry, name)
    }
    for group, promise in promises.items():
        _say_promise(inquiry, group, promise, answer, is_enough=not unplaceable)
    if unplaceable:
        await _say_unplaceable(inquiry, pod, unplaceable, answer, for_some=bool(promises))
    elif promises:
        group, promise = next(iter(promises.items()))
        await say_passed_over(inquiry, group, promise.at, answer, pod)
    elif not say_creation_for(inquiry, pod, answer):
        _say_undecided(inquiry, pod, answer)


def _on_the_way(inquiry: Inquiry, group: str) -> list[str]:
    state, usability = inquiry.state, Usability(inquiry.state, group)
    startup_time = group_setting(state, group, "max_node_startup_time")

    def has_arrived(node: Node) -> bool:
        is_young = is_starting(state, node, startup_time, Clock(inquiry.now))
        return is_up(node, state.settings) and not (is_young and usability.lacks_devices(node))

    def step_of(node: Node) -> str:
        drivers = usability.awaited_drivers(node) if is_up(node, state.settings) else []
        return f"waiting for the devices of {listed(drivers)}" if drivers else "starting"

    machines = [m for m in state.machines_in[group].values() if m.phase is not MachinePhase.GOING]
    steps = [
        f"{machine.name} ({step_of(node) if node else 'not yet joined'})"
        for machine in machines
        if machine.phase is not MachinePhase.FAILED
        and not _has_broken_down(state, machine)
        and not ((node := node_of(state, machine)) and has_arrived(node))
    ]
    missing = state.intents[group].desired - len(machines) if group in state.intents else 0
    return [*steps, f"{counted(missing, 'machine')} not yet made"] if missing > 0 else steps


def _has_broken_down(state: State, machine: Machine) -> bool:
    node = node_of(state, machine)
    if node is None or node.ready:
        return False
    life = state.node_lives[node.name]
    age_when_seen = life.seen_at - state.born_at(node)
    return life.was_ready or age_when_seen > state.settings.max_node_startup_time


def _could_take(inquiry: Inquiry, group: str, pod: Pod) -> bool:
    state = inquiry.state
    spec = next_node(state.groups[group], state.verdicts.of(group).learned)
    template_node = TemplateNodeInfo(spec.allocatable, spec.labels, spec.taints, spec.zones, ())
    return bool(template_node.zones_for(inquiry.cluster.snapshot.class_of(state, pod).placement))


def _say_promise(
    inquiry: Inquiry, group: str, promise: AwaitedPods, answer: Answer, *, is_enough: bool
) -> None:
    state = inquiry.state
    limit = promise.at + group_setting(state, group, "max_node_provision_time")
    answer.status = "machine_coming"
    answer.say(
        f"Tidemark grew {group} for it at {moment(promise.at)}. "
        f"On the way: {listed(_on_the_way(inquiry, group))}.",
        promise,
    )
    intent = state.intents[group]
    if is_enough and state.settings.shadow:
        answer.blame(A_SHADOW)
    elif is_enough and intent.count < intent.desired and inquiry.now > promise.at + WRITTEN_WITHIN:
        answer.say(f"The count of {group} has yet to be raised at the provider.")
        fix = "See in `tidemark status` whether the actuator is running, and read its log."
        answer.blame(Diagnosis(f"the actuator has not raised the count of {group}", fix))
    elif is_enough:
        answer.advise(
            f"Wait. If no node has joined by {deadline(limit, inquiry.now)}, "
            "Tidemark backs the group off and tries the others."
        )


async def _say_unplaceable(
    inquiry: Inquiry, pod: Pod, unplaceable: Unplaceable, answer: Answer, *, for_some: bool
) -> None:
    answer.status = "unplaceable"
    state = inquiry.state
    needs_a_group = not (
        unplaceable.gang
        or unplaceable.unmodelled
        or unplaceable.volume_claim
        or unplaceable.devices
    )
    turned_off = await turned_off_groups(inquiry) if needs_a_group else []
    has_groups = bool(unplaceable.rejections or turned_off)
    if needs_a_group and not has_groups and _say_unsized(state, [], answer):
        return
    if unplaceable.volume_claim:
        diagnosis = diagnose_claim(state, unplaceable.volume_claim)
        answer.say(f"No new node would help: {diagnosis.cause}.", unplaceable)
        answer.blame(diagnosis)
        return
    if not has_groups:
        cause, _, fix = explain_unplaceable(unplaceable).rpartition(". ")
        answer.say(f"{cause}.", unplaceable)
        answer.blame(Diagnosis(cause[0].lower() + cause[1:], fix))
        return
    whom = "the rest of the pods like it, and it may be one" if for_some else "it"
    if unplaceable.gang:
        answer.say(f"{explain_gang(unplaceable.gang)} The groups would stop here:", unplaceable)
    else:
        answer.say(f"No group can add a node for {whom}:", unplaceable)
    nearest = say_rejections(inquiry, pod, unplaceable.rejections, turned_off, answer)
    say_partly_served(inquiry, pod, answer)
    say_catalogues(inquiry, pod, answer)
    answer.blame(nearest)
    _say_unsized(state, [each.name for each in turned_off], answer)


def _say_unsized(state: State, told: list[str], answer: Answer) -> bool:
    """Names the groups that no scale-up asks. Returns whether there are any."""
    names = [name for name in unsized_groups(state) if name not in told][:MOST_UNSIZED]
    is_any_elsewhere = say_set_aside(state, state.groups, answer)
    for diagnosis in filter(None, (diagnose_unsized(state, name) for name in names)):
        answer.say(f"Also, {diagnosis.cause}.")
        answer.blame(diagnosis)
    return is_any_elsewhere or bool(names)


def _say_undecided(inquiry: Inquiry, pod: Pod, answer: Answer) -> None:
    state = inquiry.state
    if not state.view.synced or not all(isinstance(e, _LAST_STEP) for e in inquiry.due):
        answer.status = "undecided"
        answer.say("Tidemark has not yet decided what to do for it.")
        answer.advise(CHECK_THE_DECIDER)
    elif coming := [
        step
        for group in state.groups
        if _could_take(inquiry, group, pod)
        for step in _on_the_way(inquiry, group)
    ]:
        answer.status = "machine_coming"
        answer.say(f"It needs no more than the room there is or is on the way: {listed(coming)}.")
        answer.advise("Wait for those machines to join.")
    else:
        namespace, _, name = pod.name.partition("/")
        answer.status = "fits"
        answer.say("As Tidemark sees it, it fits on a node that is there, so none is added.")
        answer.advise(
            "The scheduler should place it within seconds. If not, read its objection with "
            f"`kubectl -n {namespace} describe pod {name}`."
        )

"""`why node`: what keeps it, or when it will go."""

from datetime import datetime, timedelta

from events.cluster import Node
from events.groups import Machine, MachinePhase
from events.ledger import Removal, Stage
from events.pod_roles import must_move
from events.reasons import Need, Needed, Outdated, UnremovableReason
from events.state import State
from events.wording import explain_removal, listed
from services.cluster.ownership import node_of, possible_node_deleted_at, possible_nodes
from services.cluster.timers import group_setting
from services.common.times import moment
from services.disruption.objections import machine_objection
from services.disruption.rules import EVERY, Method
from services.explanations.advice import Diagnosis
from services.explanations.groups import diagnose_unsized
from services.explanations.nodes import REMOVAL_STAGES, diagnose_reason
from services.history.why.departures import departure_of, say_departure, say_roll_start
from services.history.why.drains import last_failure, say_blocking_budgets, say_last_failure
from services.history.why.gone_nodes import explain_gone, explain_unmanaged_gone
from services.history.why.groups import say_set_aside
from services.history.why.inquiry import A_SHADOW, CHECK_THE_DECIDER, Answer, Inquiry
from services.history.why.kept import say_kept
from services.history.why.moves import say_moves_of_node
from services.history.why.origins import say_origin
from services.history.why.phrases import deadline, span
from services.history.why.records import the_one
from services.history.why.timers import say_unneeded
from services.kube.deployments import DETACHED_BY
from services.policies.drains import drain_policy


async def why_node(inquiry: Inquiry, name: str) -> Answer:
    """`name` may be a node's or a machine's."""
    node, machine = _find(inquiry, name)
    life = await inquiry.records.life(machine.name if machine else name)
    if life and not (node or machine):  # A Node can go before its machine does.
        machine = inquiry.state.machines.get(life.machine)
        node = node_of(inquiry.state, machine) if machine else None
    answer = inquiry.answer("node", node.name if node else (life and life.node) or name)
    if machine:
        await _say_status(inquiry, node, machine, answer)
    elif node and life and life.group_name in inquiry.state.groups:
        await explain_gone(inquiry, life, answer)
        answer.say("Its Node object is still there. The cloud's controller normally deletes it.")
    elif node and life and (unsized := diagnose_unsized(inquiry.state, life.group_name)):
        answer.status = "unmanaged"
        answer.say(f"Tidemark leaves node {node.name} alone, because {unsized.cause}.")
        answer.blame(unsized)
    elif node:
        answer.status = "unmanaged"
        answer.say(f"Node {name} is in no group that Tidemark sizes, so it never removes it.")
        fix = "If it should be, check --nodes and --node-group-auto-discovery."
        answer.blame(Diagnosis("it is in no group that Tidemark sizes", fix))
    elif life:
        await explain_gone(inquiry, life, answer)
    else:
        await explain_unmanaged_gone(inquiry, name, answer)
    if life:
        await say_origin(inquiry, life, answer)
    return answer


def _find(inquiry: Inquiry, name: str) -> tuple[Node | None, Machine | None]:
    state = inquiry.state
    if node := state.nodes.get(name):
        return node, inquiry.machine_of.get(name)
    if whole := the_one(name, list(state.machines)):
        return node_of(state, state.machines[whole]), state.machines[whole]
    return None, None


async def _say_status(
    inquiry: Inquiry, node: Node | None, machine: Machine, answer: Answer
) -> None:
    state = inquiry.state
    subject = f"{f'Node {node.name}' if node else f'Machine {machine.name}'}, of {machine.group},"
    removals = [each for each in state.removals() if each.request.machine == machine.name]
    if removals:
        _say_removal(inquiry, subject, removals[0], answer)
        await say_roll_start(inquiry, removals[0].request.reason, answer)
    elif machine.phase is MachinePhase.GOING or (node and node.deleting):
        answer.status = "going"
        record = state.verdicts.machines.get(machine.name)
        by = "as Tidemark asked" if record and record.deleted else "and not at Tidemark's request"
        answer.say(f"{subject} is being deleted, {by}.")
    elif node is None:
        _say_unjoined(inquiry, subject, machine, answer)
    elif (departure := departure_of(inquiry, node.name)) and not (
        departure.method is Method.ROLL and node.name in state.verdicts.unneeded_since
    ):
        await say_departure(inquiry, subject, node.name, departure, answer)
    elif reason := state.verdicts.kept.get(node.name):
        await say_kept(inquiry, subject, node, machine, reason, answer)
        say_moves_of_node(inquiry, node, machine.name, answer)
    elif since := state.verdicts.unneeded_since.get(node.name):
        say_unneeded(inquiry, subject, node, machine, since, answer)
        say_last_failure(await last_failure(inquiry, machine), answer)
        if not node.ready:
            say_moves_of_node(inquiry, node, machine.name, answer)
    else:
        answer.status = "undecided"
        answer.say(f"{subject} has not been judged for scale-down yet.")
        answer.advise(CHECK_THE_DECIDER)


def _say_removal(inquiry: Inquiry, subject: str, removal: Removal, answer: Answer) -> None:
    state, request = inquiry.state, removal.request
    answer.status = "removing"
    answer.say(f"{subject} is being removed, because {explain_removal(request.reason)}.", request)
    answer.say(f"{REMOVAL_STAGES[removal.stage]} ({span(inquiry.now - removal.since)} so far).")
    pods = state.pods_on[request.node].values() if request.node else ()
    if left := [pod.name for pod in pods if must_move(state.shape_of(pod))]:
        answer.say(f"Still on it: {listed(left)}.")
    say_blocking_budgets(inquiry, removal, pods, answer)
    if detached := [pod.name for pod in pods if DETACHED_BY in state.shape_of(pod).labels]:
        answer.say(f"It evicts {listed(detached)} only once a replacement is ready.")
    limit = drain_policy(state, request.group).roll_drain_deadline
    if limit and removal.stage is Stage.DRAINING and isinstance(request.reason, Outdated):
        at = deadline(removal.since + limit, inquiry.now)
        answer.say(f"Pods that a PodDisruptionBudget keeps are deleted at {at}.")
    if state.settings.shadow:
        answer.blame(A_SHADOW)
    elif removal.stage is Stage.REQUESTED:
        answer.advise("If that lasts, see in `tidemark status` whether the actuator is running.")


def what_keeps_unjoined(inquiry: Inquiry, machine: Machine) -> UnremovableReason | None:
    obstacle = machine_objection(inquiry.cluster, machine, EVERY)
    if isinstance(obstacle, Needed):
        return obstacle if obstacle.why is Need.UNMATCHED else None
    # A group's first machine runs before its node is seen, so nothing keeps it until it is late.
    is_late = inquiry.now >= _node_is_due_by(inquiry.state, machine)
    return obstacle if is_late or machine.phase is MachinePhase.FAILED else None


def _node_is_due_by(state: State, machine: Machine) -> datetime:
    lost_at = state.node_lost_at.get(machine.name)
    deleted_at = possible_node_deleted_at(state, machine)
    since = max(filter(None, (lost_at, deleted_at, state.machine_seen_at[machine.name])))
    length: timedelta = group_setting(state, machine.group, "max_node_provision_time")
    return since + length


def _say_unjoined(inquiry: Inquiry, subject: str, machine: Machine, answer: Answer) -> None:
    state = inquiry.state
    lost_at, limit = state.node_lost_at.get(machine.name), _node_is_due_by(state, machine)
    deleted_at = possible_node_deleted_at(state, machine)
    answer.status = "no_node"
    if say_set_aside(state, [machine.group], answer):
        return
    obstacle = what_keeps_unjoined(inquiry, machine)
    if obstacle and not isinstance(obstacle, Needed):
        diagnosis = diagnose_reason(obstacle, machine.group)
        answer.say(f"{subject} has no node, and stays because {diagnosis.cause}.", obstacle)
        answer.blame(diagnosis)
        return
    if obstacle == Needed(Need.UNMATCHED) and (busy := sorted(possible_nodes(state, machine))):
        answer.say(f"{subject} has no known node. It stays while {listed(busy)} may be its own.")
        answer.advise("Give it and each such node a providerID, or delete it at the provider.")
        return
    if machine.phase is MachinePhase.FAILED:
        answer.say(f"{subject} has failed: {machine.failure.rstrip('.') or 'no cause is given'}.")
        if (lost_at or deleted_at) and inquiry.now < limit:
            answer.say(f"Its pods may still run, so it stays until {deadline(limit, inquiry.now)}.")
        answer.advise("Mend the cause at the provider. Tidemark removes the machine.")
        return
    what = f"lost its node at {moment(lost_at)}" if lost_at else "has not joined the cluster yet"
    answer.say(f"{subject} {what}. Tidemark gives it until {deadline(limit, inquiry.now)}.")
    answer.advise("If it is slow, read the machine's boot log at the provider.")

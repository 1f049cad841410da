"""What it costs that only some of a parallel Job's pods can get nodes."""

from events.cluster import Pod, PodPhase
from events.wording import counted, listed
from services.cluster.gangs import may_be_gang_member
from services.cluster.prices import machine_price
from services.history.why.inquiry import Answer, Inquiry


def say_partly_served(inquiry: Inquiry, pod: Pod, answer: Answer) -> None:
    """A Job's pods share a shape, whose labels name the Job."""
    state, cluster = inquiry.state, inquiry.cluster
    shape = state.shape_of(pod)
    if shape.controller != "Job" or may_be_gang_member(state, shape):
        return
    alike = (each for each in state.pods.values() if each.shape == pod.shape)
    pods = [each for each in alike if each.phase is not PodPhase.TERMINATING]
    nodes = dict.fromkeys(each.node for each in pods if each.node)
    served, machines, cost, is_estimated = sum(bool(each.node) for each in pods), 0, 0.0, False
    groups, promised = [], 0
    for group in cluster.groups:
        count = sum(node.name in nodes for _, node in group.registered)
        purchases = state.purchases.by_group.get(group.name, ())
        if group.is_growing and (promise := group.standing_promise(cluster.clock)):
            bought = sum(each.machines for each in purchases if pod.shape in each.pods)
            count += min(group.upcoming, bought)
            promised += promise.pods.get(pod.shape, 0)
        if count:
            price = machine_price(group)
            machines, cost = machines + count, cost + count * price.amount
            is_estimated |= price.is_estimated
            groups.append(group.name)
    if not machines:
        return
    answer.say(
        f"Its Job is served only in part: {min(max(served, promised), len(pods) - 1)} of its "
        f"{len(pods)} pods get a node. If they need one another, {counted(machines, 'node')} of "
        f"{listed(groups)} can only wait, for {'an estimated ' * is_estimated}{cost:.4g} an hour. "
        "If the pods declared a gang, Tidemark would buy for all of them or for none."
    )

"""A node that is due to go but for its Jobs is closed to new pods, and goes once they have ended.

A wait is no removal, so it takes no slot and no share of a budget. Decisions still see the node's
room: a pod that needs it makes the node needed again, which ends the wait.
"""

from collections.abc import Collection, Sequence

import numpy as np

from events.cluster import PodPhase
from events.intents import JobWaitEnded, JobWaitStarted
from events.pod_roles import is_expendable
from services.cluster.state import ClusterState
from services.decider.demand import Demand
from services.decider.scale_down.candidates import Candidate
from services.policies.drains import drain_policy

MOST_TRIED = 64
"""With more kinds of pending pod than this outside the demand, every node stays open."""


def changed_waits(
    cluster: ClusterState, demand: Demand, due: Sequence[Candidate], kept: Collection[str]
) -> list[JobWaitEnded | JobWaitStarted]:
    """`due` are the nodes that only their Jobs keep, and `kept` those that are needed."""
    waits = [wait for each in cluster.state.intents.values() for wait in each.job_waits.values()]
    if not (waits or due):
        return []
    wanted = _wanted_outside_demand(cluster, demand)
    ended = [wait for wait in waits if wait.node in wanted or not _stands(cluster, wait, kept)]
    started = _started(cluster, [each for each in due if each.node.name not in wanted])
    return [*(JobWaitEnded(wait.group, wait.node) for wait in ended), *started]


def _started(cluster: ClusterState, due: Sequence[Candidate]) -> list[JobWaitStarted]:
    state, started = cluster.state, list[JobWaitStarted]()
    for group, machine, node, *_ in due:
        if not (node.name in group.intent.job_waits or group.settings.shadow):
            name = f"jobs-{state.token}-{len(started)}"
            until = cluster.clock.now + drain_policy(state, group.name).job_wait
            started.append(JobWaitStarted(group.name, name, machine.name, node.name, until))
    return started


def _stands(cluster: ClusterState, wait: JobWaitStarted, kept: Collection[str]) -> bool:
    """A wait outlasts its Jobs and the removal, or another pod would land before the next taint."""
    is_unneeded = wait.node in cluster.state.verdicts.unneeded_since and wait.node not in kept
    is_going = is_unneeded or wait.node in cluster.draining
    return is_going and not cluster.clock.reached(wait.until)


def _wanted_outside_demand(cluster: ClusterState, demand: Demand) -> set[str]:
    """The nodes that may take a pending pod which no simulation places, as it gets no new node.

    Such a pod is unmodelled, within its scale-up delay, or waiting for its turn in a backlog.
    """
    state, snapshot = cluster.state, cluster.snapshot
    simulated = {pod.name for pods in demand.pods.values() for pod in pods}
    others = {
        snapshot.class_of(state, pod): None
        for pod in state.pods_on[""].values()
        if pod.phase is PodPhase.UNSCHEDULABLE and pod.name not in simulated
    }
    asking = [
        each
        for each in others
        if each.reschedulable
        and not (each.storage.unavailable or is_expendable(each.shape, state.settings))
    ]
    if len(asking) > MOST_TRIED:
        return set(state.nodes)
    wanted = np.zeros(len(snapshot.table.nodes), np.bool_)
    for pod_class in asking:
        fits = snapshot.table.admits(pod_class.placement).copy()
        for resource, amount in pod_class.requests.items():
            fits &= snapshot.free(resource) >= amount
        wanted |= fits
    return {snapshot.table.nodes[row].name for row in wanted.nonzero()[0].tolist()}

"""A node that is due to go but for its Jobs is closed to new pods, and goes once they have ended.

A wait is no removal, so it takes no slot and no share of a budget. Decisions still see the node's
room: a pod that needs it makes the node needed again, which ends the wait.
"""

from collections.abc import Collection, Iterable

from events.intents import JobWaitEnded, JobWaitStarted
from services.cluster.state import ClusterState
from services.decider.scale_down.candidates import Candidate
from services.policies.drains import drain_policy


def started_waits(cluster: ClusterState, due: Iterable[Candidate]) -> list[JobWaitStarted]:
    state, started = cluster.state, list[JobWaitStarted]()
    for group, machine, node, *_ in due:
        if not (node.name in group.intent.job_waits or group.settings.shadow):
            name = f"jobs-{state.token}-{len(started)}"
            until = cluster.clock.now + drain_policy(state, group.name).job_wait
            started.append(JobWaitStarted(group.name, name, machine.name, node.name, until))
    return started


def ended_waits(cluster: ClusterState, kept: Collection[str]) -> list[JobWaitEnded]:
    """A wait outlasts its Jobs and the removal, or another pod would land before the next taint."""
    state = cluster.state

    def stands(wait: JobWaitStarted) -> bool:
        is_unneeded = wait.node in state.verdicts.unneeded_since and wait.node not in kept
        is_going = is_unneeded or wait.node in cluster.draining
        return is_going and not cluster.clock.reached(wait.until)

    waits = (wait for intent in state.intents.values() for wait in intent.job_waits.values())
    return [JobWaitEnded(wait.group, wait.node) for wait in waits if not stands(wait)]

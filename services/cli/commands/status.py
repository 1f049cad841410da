"""`tidemark status`."""

import asyncio
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from events.cluster import PodPhase
from events.entries import UnreadableEvent
from events.state import State
from events.wording import UNNAMED_WRITER
from events.workloads import Workload
from services.cli.flags import options
from services.cli.output.entries import word
from services.cli.output.status import (
    ClusterStatus,
    GroupStatus,
    PolicyError,
    RemovalStatus,
    WorkloadStatus,
    say_status,
    say_statuses,
)
from services.cli.output.terminal import say_json
from services.cluster.ownership import nodes_of
from services.common.errors import SetupError

if TYPE_CHECKING:
    from services.runtime.follower import Follower

NEWS = timedelta(days=1)


def status(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    all_clusters: options.AllClusters = False,
    as_json: options.AsJson = False,
) -> None:
    """Show each group's intent beside what it has, and who leads each service."""
    from services.app.storage import follow, follow_each

    async def read(follower: "Follower") -> ClusterStatus:
        log = follower.log
        return status_of(log.cluster, follower.state, await log.leaders(), follower.now())

    async def read_one() -> ClusterStatus:
        async with follow(database, cluster) as follower:
            return await read(follower)

    async def show_all() -> None:
        statuses, unread = [], []
        async for follower in follow_each(database):
            try:
                await follower.catch_up()
                statuses.append(await read(follower))
            except UnreadableEvent as error:
                unread.append(f"{follower.log.cluster}: {error}")
        (say_json if as_json else say_statuses)(statuses)
        if unread:
            raise SetupError(f"Not every cluster could be read. {' '.join(unread)}")

    if all_clusters:
        asyncio.run(show_all())
    else:
        (say_json if as_json else say_status)(asyncio.run(read_one()))


def status_of(cluster: str, state: State, leaders: dict[str, str], now: datetime) -> ClusterStatus:
    from services.explanations.groups import set_aside
    from services.policies import policy_errors

    return ClusterStatus(
        cluster=cluster,
        position=state.position,
        view_confirmed_at=state.view.whole_at,
        view_fresh=state.view.is_fresh(now),
        leaders=leaders,
        nodes=len(state.nodes),
        unschedulable_pods=sum(pod.phase is PodPhase.UNSCHEDULABLE for pod in state.pods.values()),
        groups=[_group(state, name, now) for name in sorted(state.intents) if name in state.groups],
        workloads=[_workload(state, each, now) for each in state.workloads.values()],
        set_aside=set_aside(state),
        config_error=state.policies.error,
        pauses=state.orders.operators_pauses_on(),
        other_autoscalers=list(state.orders.other_autoscalers),
        policy_errors=[PolicyError(*each) for each in policy_errors(state)],
        rewound_at=state.rewound_at if state.rewound_at and now - state.rewound_at < NEWS else None,
    )


def _workload(state: State, workload: Workload, now: datetime) -> WorkloadStatus:
    from services.common.clock import Clock
    from services.explanations.workloads import standing_of

    standing = standing_of(state, workload, Clock(now))
    trouble = standing.message if standing.is_trouble else ""
    return WorkloadStatus(workload.name, workload.shown_phase, trouble)


def _group(state: State, name: str, now: datetime) -> GroupStatus:
    from services.cluster.rollers import is_contested
    from services.common.clock import Clock

    group, intent, back_off = (
        state.groups[name],
        state.intents[name],
        state.verdicts.of(name).back_off,
    )
    nodes = nodes_of(state, state.machines_in[name].values())
    order = state.orders.minimums.get(name)
    return GroupStatus(
        name=name,
        min_size=group.min_size,
        max_size=group.max_size,
        floor=intent.floor,
        desired=intent.desired,
        count=group.count,
        ready=sum(node.ready for node in nodes if node),
        claims=list(intent.claims.values()),
        holds=list(intent.holds.values()),
        removals=[
            RemovalStatus(id, each.request.machine, each.request.node, word(each.stage))
            for id, each in intent.removals.items()
        ],
        roll=intent.roll.phase if intent.roll else None,
        contested_by=intent.last_writer or UNNAMED_WRITER
        if is_contested(intent, Clock(now))
        else None,
        stalled=group.stalled,
        backed_off_until=back_off.until if back_off and back_off.until > now else None,
        pauses=state.orders.operators_pauses_on(group)[len(state.orders.operators_pauses_on()) :],
        ordered=order if order and order.at_least and order.until > now else None,
    )

"""`tidemark status`."""

import asyncio
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import msgspec

from events.cluster import PodPhase
from events.intents import Claim, Hold
from events.orders import HANDS_OFF, PAUSED, MinimumOrdered, Pause
from events.state import State
from services.cli import options
from services.cli.output import moment, say, say_json, say_table
from services.cli.wording import word
from services.roles import Role

if TYPE_CHECKING:
    from services.runtime.follower import Follower

NEWS = timedelta(days=1)


class RemovalStatus(msgspec.Struct):
    id: str
    machine: str
    node: str
    stage: str


class GroupStatus(msgspec.Struct):
    name: str
    min_size: int
    max_size: int
    floor: int
    desired: int
    count: int
    ready: int
    claims: list[Claim]
    holds: list[Hold]
    removals: list[RemovalStatus]
    roll: str | None
    contested_by: str | None
    stalled: str
    backed_off_until: datetime | None
    pauses: list[Pause]
    """Its own. The cluster's cover it too."""
    ordered: MinimumOrdered | None


class Status(msgspec.Struct):
    cluster: str
    position: int
    view_confirmed_at: datetime | None
    view_fresh: bool
    leaders: dict[str, str]
    nodes: int
    unschedulable_pods: int
    groups: list[GroupStatus]
    set_aside: dict[str, str]
    config_error: str
    pauses: list[Pause]
    policy_errors: list[tuple[str, str]]
    rewound_at: datetime | None


def status(
    database: options.DatabaseUrl = options.DEFAULT_DATABASE,
    cluster: options.ClusterName = options.DEFAULT_CLUSTER,
    nats: options.NatsUrl = None,
    all_clusters: options.AllClusters = False,
    as_json: options.AsJson = False,
) -> None:
    """Show each group's intent beside what it has, and who leads each service."""
    from services.cli.storage import follow, follow_each

    async def read(follower: "Follower") -> Status:
        log = follower.log
        return status_of(log.cluster, follower.state, await log.leaders(), follower.now())

    async def read_one() -> Status:
        async with follow(database, cluster) as follower:
            return await read(follower)

    async def read_all() -> list[Status]:
        return [await read(follower) async for follower in follow_each(database)]

    if all_clusters:
        (say_json if as_json else _say_statuses)(asyncio.run(read_all()))
    else:
        (say_json if as_json else _say_status)(asyncio.run(read_one()))


def status_of(cluster: str, state: State, leaders: dict[str, str], now: datetime) -> Status:
    from services.policies import policy_errors

    return Status(
        cluster=cluster,
        position=state.position,
        view_confirmed_at=state.view.whole_at,
        view_fresh=state.view.is_fresh(now),
        leaders=leaders,
        nodes=len(state.nodes),
        unschedulable_pods=sum(pod.phase is PodPhase.UNSCHEDULABLE for pod in state.pods.values()),
        groups=[_group(state, name, now) for name in sorted(state.intents) if name in state.groups],
        set_aside={name: problem.message for name, problem in state.problems.items()},
        config_error=state.policies.error,
        pauses=state.orders.pauses_on(),
        policy_errors=list(policy_errors(state)),
        rewound_at=state.rewound_at if state.rewound_at and now - state.rewound_at < NEWS else None,
    )


def _group(state: State, name: str, now: datetime) -> GroupStatus:
    from services.scheduling import Clock
    from services.scheduling.rollers import is_contested

    group, intent, back_off = (
        state.groups[name],
        state.intents[name],
        state.verdicts.of(name).back_off,
    )
    nodes = map(state.node_of, state.machines_in[name].values())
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
        contested_by=intent.last_writer or "another writer"
        if is_contested(intent, Clock(now))
        else None,
        stalled=group.stalled,
        backed_off_until=back_off.until if back_off and back_off.until > now else None,
        pauses=state.orders.pauses_on(group)[len(state.orders.pauses_on()) :],
        ordered=order if order and order.at_least and order.until > now else None,
    )


def _say_statuses(statuses: list[Status]) -> None:
    for status in statuses:
        _say_status(status)
        say()
    say(f"{len(statuses)} {'cluster' if len(statuses) == 1 else 'clusters'} in this database.")


def _say_status(status: Status) -> None:
    say(
        f"Cluster {status.cluster}, at position {status.position}: "
        f"{status.nodes} nodes, {status.unschedulable_pods} unschedulable pods."
    )
    for pause in status.pauses:
        say(f"The whole cluster is {_paused(pause)}")
    if status.rewound_at:
        say(f"At {moment(status.rewound_at)} the database was found restored or emptied.")
    if idle := [role for role in Role if role not in status.leaders]:
        say(f"Not running: {', '.join(idle)}.")
    if not status.view_fresh:
        last = f"since {moment(status.view_confirmed_at)}" if status.view_confirmed_at else "yet"
        say(f"The watcher has not confirmed its view {last}, so nothing will be removed.")
    say()
    if status.groups:
        say_table(
            ("GROUP", "MIN", "MAX", "FLOOR", "CLAIMED", "COUNT", "READY"),
            [
                (g.name, g.min_size, g.max_size, g.floor, g.desired - g.floor, g.count, g.ready)
                for g in status.groups
            ],
        )
    else:
        say("No node groups. Check --nodes, --node-group-auto-discovery and the groups' bounds.")
    notes = [f"{group.name}: {note}" for group in status.groups for note in _notes(group, status)]
    notes += [f"Set aside, {name}: {why}" for name, why in status.set_aside.items()]
    notes += [f"{group}: ignoring {error}" for group, error in status.policy_errors]
    if status.config_error:
        notes.append(f"The last good settings stand. {status.config_error}")
    for line in ["", *notes] if notes else ():
        say(line)


def _paused(pause: Pause) -> str:
    since = f" since {moment(pause.since)}" if pause.since else ""
    how = "paused, hands off," if pause.hands_off else "paused"
    return f"{how} by {pause.who}{since}" + (f": {pause.why}" if pause.why else "")


def _notes(group: GroupStatus, status: Status) -> Iterator[str]:
    yield from map(_paused, group.pauses)
    if order := group.ordered:
        why = f": {order.why}" if order.why else ""
        yield f"at least {order.at_least} until {moment(order.until)}, ordered by {order.who}{why}"
    for hold in group.holds:
        if not (hold.name in (PAUSED, HANDS_OFF) and (group.pauses or status.pauses)):
            yield f"held ({hold.name}): {hold.detail}"
    for claim in group.claims:
        until = f" until {moment(claim.until)}" if claim.until else ""
        yield f"{claim.size} claimed by {claim.owner or 'another writer'}{until}: {claim.reason}"
    for removal in group.removals:
        yield f"removing {removal.node or removal.machine}: {removal.stage}"
    if group.roll:
        yield f"its roll is {group.roll}; see `tidemark roll status`"
    if group.contested_by:
        yield f"contested: {group.contested_by} keeps undoing Tidemark's writes, so it backs off"
    if group.stalled:
        yield f"cannot grow: {group.stalled}"
    if group.backed_off_until:
        yield f"backed off until {moment(group.backed_off_until)}"

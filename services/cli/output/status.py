"""A cluster's status, in words."""

from collections.abc import Iterator

from events.orders import HANDS_OFF, PAUSED, Pause
from events.wording import UNNAMED_WRITER, counted, listed
from services.app.status import ClusterStatus, GroupStatus
from services.cli.output.terminal import say, say_table
from services.common.roles import Role
from services.common.times import moment
from services.explanations.groups import ONE_AUTOSCALER, explain_other_autoscaler


def say_statuses(statuses: list[ClusterStatus]) -> None:
    for status in statuses:
        say_status(status)
        say()
    say(f"{counted(len(statuses), 'cluster')} shown.")


def say_status(status: ClusterStatus) -> None:
    say(
        f"Cluster {status.cluster}, at position {status.position}: "
        f"{counted(status.nodes, 'node')}, "
        f"{counted(status.unschedulable_pods, 'unschedulable pod')}."
    )
    for other in status.other_autoscalers:
        say(f"{explain_other_autoscaler(other)} {ONE_AUTOSCALER}")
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
    elif status.view_confirmed_at:
        say("No node groups. Check --nodes, --node-group-auto-discovery and the groups' bounds.")
    notes = [f"{group.name}: {note}" for group in status.groups for note in _notes(group, status)]
    notes += [
        f"Order {o.id} of {o.who}, {o.verb} {o.subject}: {o.phase}, {o.gone} gone, {o.left} left; "
        "see `tidemark orders`"
        for o in status.orders
    ]
    notes += [
        f"Ignored on {each.object}: {each.cause}. {each.fix}" for each in status.ignored_orders
    ]
    if status.workloads:
        asleep = sum(each.phase == "asleep" for each in status.workloads)
        notes.append(f"Workloads that may sleep: {len(status.workloads)}. Asleep: {asleep}.")
    notes += [each.trouble for each in status.workloads if each.trouble]
    if status.maximum_zero:
        notes.append(f"Not sized, with a maximum of 0: {listed(status.maximum_zero)}")
    notes += [f"Set aside, {name}: {why}" for name, why in status.set_aside.items()]
    notes += [f"{each.group}: ignoring {each.error}" for each in status.policy_errors]
    if status.config_error:
        notes.append(f"The last good settings stand. {status.config_error}")
    for line in ["", *notes] if notes else ():
        say(line)


def _paused(pause: Pause) -> str:
    since = f" since {moment(pause.since)}" if pause.since else ""
    how = "paused, hands off," if pause.hands_off else "paused"
    return f"{how} by {pause.who}{since}" + (f": {pause.why}" if pause.why else "")


def _notes(group: GroupStatus, status: ClusterStatus) -> Iterator[str]:
    yield from map(_paused, group.pauses)
    if order := group.ordered:
        why = f": {order.why}" if order.why else ""
        yield f"at least {order.at_least} until {moment(order.until)}, ordered by {order.who}{why}"
    for hold in group.holds:
        is_told = group.pauses or status.pauses or status.other_autoscalers
        if not (hold.name in (PAUSED, HANDS_OFF) and is_told):
            yield f"held ({hold.name}): {hold.detail}"
    for claim in group.claims:
        until = f" until {moment(claim.until)}" if claim.until else ""
        yield f"{claim.size} claimed by {claim.owner or UNNAMED_WRITER}{until}: {claim.reason}"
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

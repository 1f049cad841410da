"""The view Now: what needs a person, what is under way, and each group's intent."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from events.orders import HANDS_OFF, PAUSED, Pause
from events.wording import UNNAMED_WRITER, counted, explain_removal, listed
from services.app.roll_status import roll_statuses
from services.app.status import ClusterStatus, GroupStatus, status_of
from services.common.roles import Role
from services.explanations.concerns import concerns
from services.explanations.moves import explain_plan
from services.explanations.nodes import REMOVAL_STAGES
from services.history.savings.items import MachineCost, items_of
from services.history.savings.report import Bill, bill_of, require_a_view
from services.history.why import Inquiry
from services.history.why.groups import holds_on
from services.web.views.parts import Link, label_of, sentence, unix, unix_if
from services.web.views.pending import pending_pods

MOST_NOTICES = 100


class Notice(msgspec.Struct):
    """Something that needs a person, a pause, or a piece of work."""

    tone: str
    label: str
    text: str
    fix: str = ""
    since: float | None = None
    until: float | None = None
    link: Link | None = None


class GroupRow(msgspec.Struct):
    """A group's intent, beside what it has."""

    name: str
    min_size: int
    max_size: int
    floor: int
    claimed: int
    machines: int
    ready: int
    tags: list[tuple[str, str]]
    """Each a tone and a label."""
    bill: Bill


class WorkloadRow(msgspec.Struct):
    """A workload that may sleep."""

    name: str
    phase: str


class Now(msgspec.Struct):
    """The body of the view."""

    at: float
    caveat: str
    is_shadow: bool
    nodes: int
    ready: int
    pending_pods: int
    pending_since: float | None
    bill: Bill
    attention: list[Notice]
    more_attention: int
    pauses: list[Notice]
    work: list[Notice]
    more_work: int
    groups: list[GroupRow]
    workloads: list[WorkloadRow]


def now_of(inquiry: Inquiry, leading: frozenset[str] | None) -> Now:
    """`leading` has the roles that have a leader. The log does not say that of the past."""
    require_a_view(inquiry)
    state = inquiry.state
    status, items = status_of("", state, {}, inquiry.now), items_of(inquiry.cluster)
    by_group: dict[str, list[MachineCost]] = defaultdict(list)
    for item in items:
        by_group[item.group.name if item.group else ""].append(item)
    attention, work = list(_attention(inquiry, leading)), list(_work(inquiry, status))
    pending = pending_pods(state)
    return Now(
        at=unix(inquiry.now),
        caveat=inquiry.caveat,
        is_shadow=state.settings.shadow,
        nodes=len(state.nodes),
        ready=sum(node.ready for node in state.nodes.values()),
        pending_pods=len(pending),
        pending_since=unix(min(pod.created for pod in pending)) if pending else None,
        bill=bill_of(items),
        attention=attention[:MOST_NOTICES],
        more_attention=max(0, len(attention) - MOST_NOTICES),
        pauses=list(_pauses(status)),
        work=work[:MOST_NOTICES],
        more_work=max(0, len(work) - MOST_NOTICES),
        groups=[_row(inquiry, each, bill_of(by_group[each.name])) for each in status.groups],
        workloads=[WorkloadRow(each.name, each.phase) for each in status.workloads],
    )


def _attention(inquiry: Inquiry, leading: frozenset[str] | None) -> Iterator[Notice]:
    if leading is not None and (idle := [role.value for role in Role if role not in leading]):
        text = f"Nothing leads as {listed(idle)}." if leading else "Tidemark is not running."
        fix = "Start `tidemark run`, or read the logs of its pods."
        yield Notice("critical", "not running", text, fix)
    for each in concerns(inquiry.state, inquiry.cluster.clock):
        since, link = unix_if(each.since), _link(each.group)
        label = label_of(each.kind)
        yield Notice(each.severity, label, sentence(each.summary), each.fix, since, link=link)


def _pauses(status: ClusterStatus) -> Iterator[Notice]:
    yield from (_pause(pause, "") for pause in status.pauses)
    yield from (_pause(pause, group.name) for group in status.groups for pause in group.pauses)


def _pause(pause: Pause, group: str) -> Notice:
    effect = "Nothing grows or shrinks" if pause.hands_off else "Nothing is removed or rolled"
    text = f"{'Paused' if group else 'The whole cluster is paused'} by {pause.who}"
    text += f": {pause.why}" if pause.why else ""
    label, since = HANDS_OFF if pause.hands_off else PAUSED, unix_if(pause.since)
    return Notice("hold", label, text, f"{effect} until it is resumed.", since, link=_link(group))


def _work(inquiry: Inquiry, status: ClusterStatus) -> Iterator[Notice]:
    for name, intent in inquiry.state.intents.items():
        if (standing := intent.roll) and name in inquiry.state.groups:
            [roll] = roll_statuses(inquiry.state, name, inquiry.now)
            text = f"The roll is {roll.phase}: {counted(roll.old, 'old machine')}, {roll.new} new."
            link = Link("roll", standing.start.id, roll.group)
            yield Notice("roll", "roll", text, roll.detail, unix(standing.started_at), link=link)
    for each in status.orders:
        text = f"`{each.verb} {each.subject}`, by {each.who}{each.why and f': {each.why}'}"
        progress = f"{counted(each.gone, 'node')} gone and {each.left} left. {each.cancel}"
        yield Notice("leaving", f"order {each.phase}", text, progress, unix(each.since))
    for move in inquiry.state.verdicts.moves.running.values():
        text = f"A move to {explain_plan(move.plan)}."
        yield Notice("leaving", "move", text, since=unix(move.started_at))
    for group in status.groups:
        link = Link("group", group.name)
        if order := group.ordered:
            text = f"At least {order.at_least}, ordered by {order.who or 'an operator'}"
            yield Notice("claims", "order", text, order.why, until=unix(order.until), link=link)
        if (coming := group.desired - len(inquiry.state.machines_in[group.name])) > 0:
            yield Notice("starting", "growth", f"Waits for {counted(coming, 'machine')}", link=link)
        for claim in group.claims:
            text = f"{counted(claim.size, 'machine')} claimed by {claim.owner or UNNAMED_WRITER}"
            until = unix_if(claim.until)
            yield Notice("claims", "claim", text, sentence(claim.reason), until=until, link=link)
        for hold, detail in holds_on(inquiry, group.name).items():
            if hold not in (PAUSED, HANDS_OFF) or not (group.pauses or status.pauses):
                text = f"Held ({hold}), so nothing is removed"
                yield Notice("hold", "hold", text, detail, link=link)
    for removal in inquiry.state.removals():
        request, stage = removal.request, f"{REMOVAL_STAGES[removal.stage]}."
        text = f"It goes because {explain_removal(request.reason)}."
        node = Link("node", request.node or request.machine)
        yield Notice("leaving", "removal", text, stage, unix(removal.since), link=node)


def _row(inquiry: Inquiry, group: GroupStatus, bill: Bill) -> GroupRow:
    tags = [
        (tone, label)
        for tone, label, applies in (
            ("critical", "contested", group.contested_by),
            ("critical", "cannot grow", group.stalled),
            ("warning", "backed off", group.backed_off_until),
            ("warning", "at maximum", 0 < group.max_size <= group.desired),
            ("roll", f"roll {group.roll}", group.roll),
            ("leaving", f"removing {len(group.removals)}", group.removals),
            *(("hold", f"hold: {hold}", True) for hold in holds_on(inquiry, group.name)),
        )
        if applies
    ]
    sizes = group.min_size, group.max_size, group.floor, group.desired - group.floor
    machines = len(inquiry.state.machines_in[group.name])
    return GroupRow(group.name, *sizes, machines, group.ready, tags, bill)


def _link(group: str) -> Link | None:
    return Link("group", group) if group else None

"""Kubernetes Events on nodes."""

import asyncio
from datetime import datetime, timedelta
from typing import NoReturn

import structlog

from events.entries import Entry
from events.intents import JobWaitStarted
from events.moves import MoveEnded, MoveStarted
from events.outcomes import NodeTainted, RemovalAborted
from events.reasons import Need, Needed
from events.state import State
from events.verdicts import InterruptionNoticed, NodesJudged
from events.wording import explain_removal
from services.actuator.reports.kube_events import KubeEvent, node_subject, post
from services.cluster.ownership import node_of
from services.common.errors import Unavailable
from services.common.tasks import Alarm
from services.explanations.aborts import explain_abort, fix_for_abort, needs_attention
from services.explanations.moves import explain_plan, explain_setback
from services.explanations.nodes import explain_unremovable
from services.kube.client import Kube
from services.runtime.leading import LeaderSession

PAUSE_S = 1
"""The pause between two Events."""
LINGER_S = 2
"""A verdict that lasts less than this gets no Event."""
RETRY_S = 30
QUIET = timedelta(minutes=10)
"""The least time between two Events on why one node stays. The reason can change with every pod."""

_ORDINARY = (
    Need.BUSY,
    Need.RECEIVES_PODS,
    Need.SCHEDULED,
    Need.ORDERED,
    Need.HEADROOM,
    Need.BUFFER,
    Need.STARTING,
    Need.MOVING,
    Need.INTERRUPTED,
    Need.BACKED_OFF,
    Need.SCALE_DOWN_DISABLED,
)

logger = structlog.get_logger()


class NodeEvents:
    """Writes rate-limited Events that say why a node stays, or is being removed or replaced."""

    def __init__(self, session: LeaderSession, kube: Kube) -> None:
        self._session = session
        self._kube = kube
        self._changed = Alarm()
        self._news: dict[tuple[str, str], KubeEvent] = {}
        """By node and topic: Events on removals, moves and interruptions. These go first."""
        self._told: dict[str, tuple[KubeEvent, datetime]] = {}

    def notice(self, entry: Entry) -> None:
        match event := entry.event:
            case NodeTainted():
                request = self._session.state.intents[event.group].removals[event.id].request
                cause = explain_removal(request.reason)
                message = f"Tidemark is removing the node, because {cause}."
                if request.node:
                    self._news[request.node, "removal"] = KubeEvent("ScaleDown", message, event.id)
            case JobWaitStarted():
                message = "The node takes no new pods, and goes when its Jobs have ended."
                self._news[event.node, "removal"] = KubeEvent("AwaitingJobs", message, event.id)
            case RemovalAborted() if node := _node_of(self._session.state, event.id):
                cause, fix = explain_abort(event.reason), fix_for_abort(event.reason)
                message = f"Tidemark gave up removing the node, because {cause}. {fix}".rstrip()
                is_warning = needs_attention(event.reason)
                report = KubeEvent("ScaleDownFailed", message, event.id, is_warning)
                self._news[node, "removal"] = report
            case MoveStarted(id=move, plan=plan):
                report = KubeEvent("Moving", f"Tidemark is about to {explain_plan(plan)}.", move)
                self._news |= {(node, "move"): report for node in plan.nodes}
            case MoveEnded() if event.setback:
                self._note_setback(event)
            case InterruptionNoticed(node=node, notice=sign) if sign:
                message = f"Tidemark is replacing the node, which has the notice {sign}."
                self._news[node, "notice"] = KubeEvent("Interrupted", message, entry.token)
            case NodesJudged():
                pass
            case _:
                return
        self._changed.ring()

    def _note_setback(self, end: MoveEnded) -> None:
        state = self._session.state
        message = f"Tidemark gave up moving the node's pods, because {explain_setback(end)}."
        for move in (move for move in state.verdicts.moves.past if move.id == end.id):
            for node in (node for node in move.plan.nodes if node in state.nodes):
                self._news[node, "setback"] = KubeEvent("MoveFailed", message, end.id)

    async def run(self) -> NoReturn:
        while True:
            try:
                await asyncio.sleep(LINGER_S)
                await self._changed.wait(await self._tell_all())
            except Unavailable as error:
                logger.warning("cannot tell a node why it stays or goes", error=str(error))
                await asyncio.sleep(RETRY_S)

    async def _tell_all(self) -> float | None:
        """Returns the seconds until a node that was skipped as too recent may get its Event."""
        state, waits = self._session.state, []
        self._told = {node: told for node, told in self._told.items() if node in state.nodes}
        await self._tell_news()
        for node in list(state.verdicts.kept):
            report, told = _kept(state, node), self._told.get(node)
            if report is None or (told and told[0] == report):
                continue
            if told and (left := told[1] + QUIET - self._session.now()) > timedelta(0):
                waits.append(left.total_seconds())
            else:
                self._told[node] = report, self._session.now()
                await self._tell(node, report)
                await self._tell_news()
        return min(waits, default=None)

    async def _tell_news(self) -> None:
        while self._news:
            node, topic = next(iter(self._news))
            await self._tell(node, self._news.pop((node, topic)))

    async def _tell(self, node: str, report: KubeEvent) -> None:
        await post(self._kube, node_subject(node), report, self._session.now())
        await asyncio.sleep(PAUSE_S)


def _kept(state: State, node: str) -> KubeEvent | None:
    reason = state.verdicts.kept.get(node)
    if reason is None or (isinstance(reason, Needed) and reason.why in _ORDINARY):
        return None
    cause, fix = explain_unremovable(reason)
    return KubeEvent("ScaleDownBlocked", f"The node stays, because {cause}. {fix}".rstrip())


def _node_of(state: State, removal: str) -> str | None:
    for name, record in state.verdicts.machines.items():
        if record.removal == removal and not record.postponed and name in state.machines:
            node = node_of(state, state.machines[name])
            return node.name if node else None
    return None

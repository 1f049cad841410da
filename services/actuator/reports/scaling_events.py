"""The Kubernetes Events that Cluster Autoscaler writes about growth, evictions and groups."""

import asyncio
from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice
from typing import NoReturn

import structlog

from events import outcomes
from events.entries import Entry
from events.intents import FloorRaised
from events.reasons import Closed, Closure, Need, Needed, PodsPending, TimedOut
from events.state import State
from events.verdicts import GroupBackedOff, NodesJudged, PodsJudged
from services.actuator.reports.kube_events import KubeEvent, pod_subject, post, subject_of
from services.actuator.reports.status import StatusReporter
from services.common.errors import Unavailable
from services.common.tasks import Alarm
from services.explanations import explain_failure, explain_removal
from services.kube.client import Kube
from services.kube.objects import Meta
from services.runtime.leading import LeaderSession

BACKLOG = 200
"""The most Events that wait, for pods and for groups each. Beyond it the oldest are dropped."""
PODS_A_RAISE = 50
PAUSE_S = 0.2
LINGER_S = 1
"""Events wait this long, so that none competes with the write that it reports."""

logger = structlog.get_logger()


class ScalingEvents:
    """Queues Events about scaling, and writes them at a limited rate."""

    def __init__(self, session: LeaderSession, kube: Kube, status: StatusReporter | None) -> None:
        self._session, self._kube, self._status = session, kube, status
        self._changed = Alarm()
        self._of_groups: deque[KubeEvent] = deque(maxlen=BACKLOG)
        self._of_pods: deque[tuple[Meta | str, KubeEvent]] = deque(maxlen=BACKLOG)

    def notice(self, entry: Entry) -> None:
        self._of_pods.extend(_about_pods(self._session.state, entry))
        if self._status:
            self._of_groups.extend(_about_groups(self._session.state, entry))
        if self._of_pods or self._of_groups:
            self._changed.ring()

    def evicted(self, pod: Meta) -> None:
        self._of_pods.append((pod, KubeEvent("ScaleDown", "deleting pod for node scale down")))
        self._changed.ring()

    async def run(self) -> NoReturn:
        while True:
            await self._changed.wait()
            await asyncio.sleep(LINGER_S)
            while self._of_groups or self._of_pods:
                try:
                    await self._tell_next()
                except Unavailable as error:
                    logger.warning("cannot write an Event", error=str(error))
                await asyncio.sleep(PAUSE_S)

    async def _tell_next(self) -> None:
        if self._of_groups:
            report, status_map = self._of_groups.popleft(), self._status and self._status.kept
            subject = subject_of("ConfigMap", status_map) if status_map else None
        else:
            pod, report = self._of_pods.popleft()
            if isinstance(pod, str):
                subject = await pod_subject(self._kube, pod)
            else:  # An evicted pod can no longer be looked up, so it was queued with its metadata.
                subject = subject_of("Pod", pod)
        if subject:
            await post(self._kube, subject, report, self._session.now())


def _about_pods(state: State, entry: Entry) -> Iterator[tuple[str, KubeEvent]]:
    match event := entry.event:
        case FloorRaised() if group := state.groups.get(event.group):
            growth = f"{group.name} {event.before}->{event.after} (max: {group.max_size})"
            report = KubeEvent("TriggeredScaleUp", f"pod triggered scale-up: [{{{growth}}}]")
            yield from (
                (pod, report) for pod in islice(_triggering_pods(state, event), PODS_A_RAISE)
            )
        case outcomes.RemovalAborted(
            reason=outcomes.DrainTimedOut(pod) | outcomes.EvictionDenied(pod)
        ):
            message = "failed to delete pod for ScaleDown"
            yield pod, KubeEvent("ScaleDownFailed", message, event.id, True)


def _triggering_pods(state: State, raised: FloorRaised) -> Iterator[str]:
    shapes = Counter[str]()
    for reason in raised.reasons:
        shapes.update(reason.pods if isinstance(reason, PodsPending) else ())
    for pod in reversed(list(state.pods_on[""].values()) if shapes else []):
        if shapes[pod.shape] > 0:
            shapes[pod.shape] -= 1
            yield pod.name


def _about_groups(state: State, entry: Entry) -> Iterator[KubeEvent]:
    event, once = entry.event, entry.token
    match event:
        case outcomes.ResizeSettled() if event.refusal:
            message = f"Scale-up failed for group {event.group}: {event.refusal}"
            yield KubeEvent("FailedToScaleUpGroup", message, once, True)
        case outcomes.ResizeSettled(applied=True):
            if (write := state.intents[event.group].last_write) and write.after > write.before:
                sizes = f"size set to {write.after} instead of {write.before}"
                yield KubeEvent("ScaledUpGroup", f"Scale-up: group {event.group} {sizes}", once)
        case GroupBackedOff():
            reason = "ScaleUpTimedOut" if isinstance(event.cause, TimedOut) else "ScaleUpFailed"
            message = f"Group {event.group} is backed off, because {explain_failure(event.cause)}."
            yield KubeEvent(reason, message, once, True)
        case outcomes.DrainStarted():
            yield _removing(state, event)
        case PodsJudged() | NodesJudged():
            yield from _limits(event, occasion=f"{entry.at:%Y%m%d%H}")


def _removing(state: State, event: outcomes.DrainStarted) -> KubeEvent:
    request = state.intents[event.group].removals[event.id].request
    reason, what = "ScaleDownEmpty", f"empty node {request.node}"
    if not request.node:
        reason, what = "DeleteUnregistered", f"unregistered machine {request.machine}"
    elif event.pods:
        reason, what = "ScaleDown", f"node {request.node}"
    message = f"Scale-down: removing {what}, because {explain_removal(request.reason)}."
    return KubeEvent(reason, message, event.id)


def _limits(event: PodsJudged | NodesJudged, occasion: str) -> Iterator[KubeEvent]:
    causes: list[object] = (
        [each.reason for unplaceable in event.unplaceable for each in unplaceable.rejections]
        if isinstance(event, PodsJudged)
        else [kept.reason for kept in event.kept]
    )
    if Closed(Closure.CLUSTER_LIMIT, "nodes") in causes:
        message = "Max total nodes in cluster reached"
        yield KubeEvent("MaxNodesTotalReached", message, occasion, True)
    if Closed(Closure.CLUSTER_UNHEALTHY) in causes or Needed(Need.CLUSTER_UNHEALTHY) in causes:
        yield KubeEvent("ClusterUnhealthy", "Cluster is unhealthy", occasion, True)

"""`why workload`, for any controller's pods: which of them wait for a node, and which keep one."""

import re
from collections import defaultdict

from events.cluster import Pod, PodPhase
from events.observations import PodsChanged
from events.shapes import TEMPLATE_HASH
from events.state import State
from events.wording import counted, listed
from services.explanations.advice import Diagnosis
from services.history.cost.owners import UNNAMED, controller_of, owner_of
from services.history.why.inquiry import Answer, Inquiry
from services.history.why.obstructions import say_obstructions
from services.history.why.pods import explain_pod
from services.history.why.records import Record
from store import past

_NO_CONTROLLER = ("Pod", "Node")
_POD_ENDING = r"(-[0-9b-df-hj-np-tv-xz]+)?-([0-9a-z]{5}|[0-9]+)"
"""A revision's hash, which has no vowel, or a Job's index or minute; then the pod's own ending."""
_WAITING = (PodPhase.UNSCHEDULABLE, PodPhase.GATED, PodPhase.WAITING, PodPhase.NOMINATED)
"""From the phase that is likeliest to last to the one that is least so."""


def pods_by_workload(state: State) -> dict[str, list[Pod]]:
    """By "Kind/namespace/name". A CronJob's pods are under its name and under their Job's."""
    found = defaultdict[str, list[Pod]](list)
    controllers = {name: controller_of(each.shape) for name, each in state.shapes.items()}
    for pod in state.pods.values():
        kind, clue = controllers[pod.shape]
        owner = owner_of(pod, kind, clue)
        if kind not in _NO_CONTROLLER and not owner.endswith(UNNAMED):
            found[owner].append(pod)
            if owner.startswith("CronJob/"):
                found[f"Job/{state.shape_of(pod).namespace}/{clue}"].append(pod)
    # These want pods, and may have none.
    for name in state.stateful_sets:
        found.setdefault(f"StatefulSet/{name}", [])
    for name, replica_set in state.replica_sets.items():
        if revision := replica_set.template.labels.get(TEMPLATE_HASH):
            found.setdefault(f"Deployment/{name.removesuffix(f'-{revision}')}", [])
    return found


async def last_pods(
    inquiry: Inquiry, name: str, namespace: str
) -> tuple[Record, dict[str, list[Pod]]] | None:
    """For a workload that has no pod now: when its last one went, and the workloads just before."""
    own = name.rpartition("/")[2]
    is_its_pod = re.compile(
        rf"{re.escape(namespace) or '.*'}/{re.escape(own)}{_POD_ENDING}"
    ).fullmatch
    records = inquiry.records
    end = await records.last_observed(
        PodsChanged, f"/{own}-", lambda event: any(map(is_its_pod, event.gone))
    )
    if end is None or end.position <= inquiry.known.first:
        return None
    return end, pods_by_workload(await past.state_at(records.log, end.position - 1))


async def say_pods(inquiry: Inquiry, name: str, pods: list[Pod], answer: Answer) -> str:
    """Returns the workload's status, were it judged by its pods alone."""
    if not pods:
        kind, namespace, own_name = name.split("/")
        answer.say(f"{name} wants pods and has none, so there is nothing to add a node for.")
        describe = f"kubectl -n {namespace} describe {kind.lower()} {own_name}"
        fix = f"Look for a quota or a policy that refuses them, with `{describe}`."
        answer.blame(Diagnosis("its controller has created no pod", fix))
        return "no_pods"
    bound = [pod for pod in pods if pod.phase is PodPhase.BOUND]
    waiting = [pod for pod in pods if pod.phase in _WAITING]
    nodes = list(dict.fromkeys(pod.node for pod in bound))
    parts = {
        f"on {listed(nodes)}": len(bound),
        "without a node": len(waiting),
        "shutting down": len(pods) - len(bound) - len(waiting),
    }
    told = "; ".join(f"{count} {words}" for words, count in parts.items() if count)
    answer.say(f"{name} has {counted(len(pods), 'pod')}: {told}.")
    if waiting:
        unplaceable = inquiry.state.verdicts.unplaceable
        worst = min(waiting, key=lambda p: (p.subject not in unplaceable, _WAITING.index(p.phase)))
        await explain_pod(inquiry, worst, answer)
    await say_obstructions(inquiry, bound, answer)
    return "pending" if waiting else "running"

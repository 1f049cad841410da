"""The claims that hold a request's machines."""

from collections import Counter
from datetime import datetime

from events.intents import Claim, ClaimEnded, ClaimKind, ClaimTaken
from events.provisioning_requests import ProvisioningRequest, RequestPlanned
from events.state import State
from services.cluster.state import ClusterState
from services.decider.scale_up.whole import WholePlan


def take_claims(
    state: State, request: ProvisioningRequest, plan: WholePlan
) -> list[RequestPlanned | ClaimTaken]:
    name, why = state.token, "room for all of its pods"
    claims = (
        ClaimTaken(group, Claim(name, ClaimKind.REQUEST, size, request.name, why))
        for group, size in plan.added.items()
    )
    return [RequestPlanned(request.name, plan.added, plan.nodes), *claims]


def end_claims(cluster: ClusterState, requests: set[str]) -> list[ClaimEnded]:
    """The machines that came join the floor. The others are no longer asked for."""
    missing = Counter({group.name: max(0, group.unfilled) for group in cluster.groups})
    ended = []
    for group, intent in cluster.state.intents.items():
        for claim in intent.claims.values():
            if claim.kind is ClaimKind.REQUEST and claim.owner in requests:
                came = _came_for(cluster.state, claim.owner, group)
                unfilled = min(max(0, claim.size - came), missing[group])
                missing[group] -= unfilled
                ended.append(ClaimEnded(group, claim.id, unfilled))
    return ended


def _came_for(state: State, request: str, group: str) -> int:
    """A provisioned request uses its machines, so what the group still lacks is someone else's.

    Any other request leaves its machines to those who still wait.
    """
    life = state.request_lives.of.get(request)
    if not (life and life.provisioned_at and life.attempt):
        return 0
    return len(machines_since(state, group, life.attempt.started_at))


def machines_since(state: State, group: str, since: datetime) -> list[str]:
    return [name for name in state.machines_in[group] if state.machine_seen_at[name] >= since]

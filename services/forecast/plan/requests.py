"""What a plan says of ProvisioningRequests."""

from collections.abc import Iterator

from events.state import State
from events.wording import counted, listed
from services.decider.requests.admission import missing_template
from services.explanations.requests import explain_deferral, explain_standing


def answers_to_requests(state: State) -> Iterator[tuple[str, str]]:
    for name, life in state.request_lives.of.items():
        request = state.provisioning_requests[name]
        if template := missing_template(state, request):
            yield name, f"Its PodTemplate {template} is not given."
        elif life.deferral:
            yield name, explain_deferral(request, life.deferral)
        elif life.attempt and not life.provisioned_at:
            buys = [f"{counted(n, 'node')} of {group}" for group, n in life.attempt.buys.items()]
            yield name, f"It would get {listed(buys) or 'room on nodes that are coming anyway'}."
        else:
            yield name, explain_standing(state, request, life)


def request_caveats(state: State) -> Iterator[str]:
    if state.provisioning_requests and not state.settings.enable_provisioning_requests:
        yield "ProvisioningRequests get nothing without --enable-provisioning-requests."

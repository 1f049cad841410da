"""`why request`: where a ProvisioningRequest stands, and what its pods wait for."""

from events.apis import ApiStatus
from events.cluster import Pod
from events.provisioning_requests import (
    BOOKING_TIME,
    REQUESTS_API,
    TEMPLATES_API,
    Ending,
    ProvisioningClass,
    ProvisioningRequest,
    RequestEnded,
    RequestLife,
    RequestProvisioned,
)
from events.state import State
from events.wording import counted, listed
from services.cluster.requests import is_served
from services.common.names import is_called
from services.common.times import moment
from services.decider.requests.admission import missing_template
from services.explanations.placement import distance_of
from services.explanations.pods import diagnose_refusal
from services.explanations.requests import explain_ending, explain_standing
from services.history.why.inquiry import CHECK_THE_DECIDER, Answer, Inquiry
from services.history.why.phrases import deadline, how_to_see_before
from services.history.why.records import the_one


async def why_request(inquiry: Inquiry, name: str) -> Answer:
    requests = inquiry.state.provisioning_requests
    if (whole := the_one(name, list(requests))) is None:
        return await _gone(inquiry, name)
    answer = inquiry.answer("request", whole)
    _say_standing(inquiry, requests[whole], answer)
    return answer


def say_awaited_request(inquiry: Inquiry, pod: Pod, answer: Answer) -> None:
    name = inquiry.state.shape_of(pod).provisioning_request
    answer.say(f"It consumes ProvisioningRequest {name}, so it gets no node of its own.")
    if request := inquiry.state.provisioning_requests.get(name):
        _say_standing(inquiry, request, answer)
    else:
        answer.say("That request has not been seen. If it does not come, the pod gets a node.")
    answer.status = "awaits_request"


def _say_standing(inquiry: Inquiry, request: ProvisioningRequest, answer: Answer) -> None:
    state, pods = inquiry.state, counted(request.pods, "pod")
    answer.say(f"ProvisioningRequest {request.name} asks for room for {pods}.")
    if (life := state.request_lives.of.get(request.name)) is None:
        _say_unserved(state, request, answer)
        return
    answer.say(explain_standing(state, request, life), life)
    if life.ended:
        answer.status = life.ended.why.value
        if not life.provisioned_at:
            answer.advise("It is not tried again. Make a new request.")
    elif life.provisioned_at:
        answer.status, until = "provisioned", life.provisioned_at + BOOKING_TIME
        where = f" on {listed(life.nodes)}" if life.nodes else ""
        answer.say(f"That room is kept{where} until {deadline(until, inquiry.now)}.")
        answer.advise("Create its pods, annotated as consuming it.")
    elif life.attempt:
        answer.status = "machine_coming"
        answer.advise("Wait. If only some come, Tidemark gives those back and tries other groups.")
    else:
        _say_waiting(inquiry, request, life, answer)


def _say_waiting(
    inquiry: Inquiry, request: ProvisioningRequest, life: RequestLife, answer: Answer
) -> None:
    answer.status = "deferred" if life.retry_at else "undecided"
    if template := missing_template(inquiry.state, request):
        answer.say(f"The PodTemplate {template} has not been seen.")
        answer.advise(_api_trouble(inquiry.state, TEMPLATES_API) or "Create it.")
    elif life.retry_at and life.deferral:
        answer.say(f"The next try is at {deadline(life.retry_at, inquiry.now)}.")
        if rejections := life.deferral.rejections:
            nearest = min(rejections, key=lambda each: distance_of(each.reason))
            answer.blame(diagnose_refusal(nearest.reason, nearest.groups[0]))
        elif request.provisioning_class is ProvisioningClass.CHECK_CAPACITY:
            answer.advise("Its class buys nothing. To get nodes, use best-effort-atomic-scale-up.")


def _say_unserved(state: State, request: ProvisioningRequest, answer: Answer) -> None:
    answer.status = "not_served"
    if request.has_failed or request.has_expired:
        answer.say("It had already failed or expired when Tidemark first saw it.")
    elif is_served(state, request):
        answer.status = "undecided"
        answer.say("Tidemark has not yet decided what to do for it.")
        answer.advise(CHECK_THE_DECIDER)
    elif state.settings.shadow:
        answer.say("A shadow serves no requests.")
    else:
        answer.say("Its class or its processorInstance is not one that this Tidemark serves.")
        answer.advise("Check its provisioningClassName, and --check-capacity-processor-instance.")


def _api_trouble(state: State, name: str) -> str:
    api = state.apis.get(name)
    is_served = api is None or api.status is ApiStatus.SERVED
    return "" if is_served else "Tidemark cannot read such objects. Run `tidemark doctor`."


async def _gone(inquiry: Inquiry, name: str) -> Answer:
    state, records = inquiry.state, inquiry.records
    end = await records.last(
        [RequestEnded], name, lambda e: is_called(e.request, name), observed=True
    )
    if end is None:
        error = inquiry.unknown("request", name, state.provisioning_requests)
        if not state.settings.enable_provisioning_requests:
            raise type(error)(f"{error} --enable-provisioning-requests is off.")
        raise type(error)(f"{error} {_api_trouble(state, REQUESTS_API)}".strip())
    whole = end.event.request
    answer = inquiry.answer("request", whole)
    answer.status = "gone"
    if done := await records.last(
        [RequestProvisioned], whole, lambda e: e.request == whole, observed=True
    ):
        where = f", on {listed(done.event.nodes)}" if done.event.nodes else ""
        answer.say(f"It was provisioned at {moment(done.at)}{where}.", done.event)
    answer.say(f"At {moment(end.at)}: {explain_ending(end.event)}", end.event)
    if end.event.why is Ending.WITHDRAWN:
        answer.advise(how_to_see_before(end))
    return answer

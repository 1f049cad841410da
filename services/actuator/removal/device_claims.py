"""Reads afresh what decides whether evicted pods will get devices again."""

from collections.abc import Iterable

from events.shapes import Shape
from events.state import State
from services.common.errors import Unavailable
from services.kube import devices
from services.kube.client import Kube


async def claim_unlike_log(kube: Kube, state: State, shapes: Iterable[Shape]) -> str | None:
    """A template or a shared claim of these pods that is not as the log has it.

    A drain is simulated on the log. A template that has gone would leave the new pod without a
    claim, and a claim that another pod has joined would tie it to the old node.
    """
    entries = [entry for shape in shapes for entry in shape.device_claims]
    try:
        for name in dict.fromkeys(entry.template for entry in entries if entry.template):
            found = await kube.find(devices.CLAIM_TEMPLATES.path(name), devices.WireClaimTemplate)
            if (found and devices.claim_template_fact(found)[0]) != state.claim_templates.get(name):
                return f"ResourceClaimTemplate {name}"
        for name in dict.fromkeys(entry.claim for entry in entries if entry.claim):
            claim = await kube.find(devices.RESOURCE_CLAIMS.path(name), devices.WireClaim)
            if (claim and devices.claim_fact(claim)[0]) != state.resource_claims.get(name):
                return f"ResourceClaim {name}"
    except ValueError as error:
        raise Unavailable(f"{name} cannot be read: {error}") from None
    return None

"""Why a pod's device claims cannot be allocated, in words: the cause and the fix."""

from events.reasons import DeviceCause, DeviceMisfit
from events.wording import counted

LONGEST_SELECTOR = 300
_DECLARE = "in the annotation or tag tidemark.dev/devices"
_WORDS = {
    DeviceCause.NO_CLAIM: (
        "the ResourceClaim {detail} is missing or is being deleted",
        "Create it, or correct the pod's resourceClaimName.",
    ),
    DeviceCause.NO_TEMPLATE: (
        "the ResourceClaimTemplate {detail} is missing",
        "Create it, or correct the pod's resourceClaimTemplateName.",
    ),
    DeviceCause.NO_CLASS: (
        "{request} names the DeviceClass {device_class}, which is missing",
        "Install its driver, or correct the request's deviceClassName.",
    ),
    DeviceCause.CLAIM_FULL: (
        "{claim} is already reserved for as many pods as a claim can be",
        "Share the pods out among more claims.",
    ),
    DeviceCause.ELSEWHERE: (
        "{claim} ties the pod to devices that a new node would not reach",
        "Make room beside those devices, or give each pod its own claim from a template.",
    ),
    DeviceCause.NO_DEVICES: (
        "its nodes are not known to have any device, and {request} asks for {wanted}",
        f"Declare the devices of a group that has them, {_DECLARE}.",
    ),
    DeviceCause.INCOMPLETE_POOL: (
        "{request} needs a pool of the driver {detail}, which is incomplete or invalid",
        "Read that driver's log, and `kubectl get resourceslices`.",
    ),
    DeviceCause.SELECTOR: (
        "{request} asks for {wanted}, and a new node has {found} with {selector}",
        f"Correct the selector, or add a group with such devices and declare them {_DECLARE}.",
    ),
    DeviceCause.TAINT: (
        "{request} does not tolerate the devices' taint {detail}",
        "Give the request a toleration for it.",
    ),
    DeviceCause.CAPACITY: (
        "{request} asks for {wanted}, and a new node has {found} with enough {detail}",
        "Ask for less {detail}, or add a group with larger devices.",
    ),
    DeviceCause.CONSTRAINT: (
        "a new node's devices cannot meet the constraint on {detail} of {claim}",
        f"Loosen the constraint or, if the devices do meet it, declare that attribute {_DECLARE}.",
    ),
    DeviceCause.TOO_FEW: (
        "{request} asks for {wanted}, and a new node has too few to spare",
        "Ask for fewer, or add a group with more devices on each node.",
    ),
    DeviceCause.TOO_MANY: (
        "{claim} asks for more than the 32 devices that a claim can hold",
        "Split it into several claims.",
    ),
    DeviceCause.NO_ATTRIBUTE: (
        "the selector {selector} of {request} reads {detail}, which a device does not have",
        "Correct the name, or guard it with has(), since the scheduler gives up at such an error.",
    ),
    DeviceCause.SELECTOR_FAILS: (
        "the selector {selector} of {request} fails on a device",
        "Correct it, since the scheduler also gives up at such an error.",
    ),
    DeviceCause.UNSUPPORTED: (
        "Tidemark cannot compile the selector {selector} of {request}{named}",
        "Write it with the functions that the manual lists under Devices.",
    ),
    DeviceCause.TOO_COSTLY: (
        "finding devices for {request} would take too many steps{selected}",
        "Simplify its selectors and constraints.",
    ),
}


def explain_devices(misfit: DeviceMisfit) -> str:
    claim = f"the claim {misfit.claim}" if misfit.claim else "the pod's claim"
    selector = " ".join(misfit.selector.split())
    if len(selector) > LONGEST_SELECTOR:
        selector = f"{selector[:LONGEST_SELECTOR]}..."
    of_class = f" of the class {misfit.device_class}" if misfit.device_class else ""
    return _WORDS[misfit.cause][0].format(
        claim=claim,
        request=f"the request {misfit.request} of {claim}" if misfit.request else claim,
        device_class=misfit.device_class,
        selector=f"`{selector}`",
        selected=f", with the selector `{selector}`" if selector else "",
        detail=misfit.detail,
        named=f" ({misfit.detail})" if misfit.detail else "",
        wanted=(counted(misfit.wanted, "device") if misfit.wanted else "devices") + of_class,
        found=misfit.found or "none",
    )


def fix_for_devices(misfit: DeviceMisfit, group: str = "") -> str:
    """`group` is the one whose next node does not suit, if the misfit is not the pod's alone."""
    if group and misfit.cause is DeviceCause.NO_ATTRIBUTE:
        return f"If the devices of {group} have {misfit.detail}, declare it {_DECLARE}."
    return _WORDS[misfit.cause][1].format(detail=misfit.detail)

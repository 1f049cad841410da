"""Tells who refused a write to the API server, without repeating what they said.

A webhook's or a policy's message is free text. It can quote a pod's environment, a URL with a
token, or terminal escapes, so only the name that the API server puts before it is kept.
"""

import re

from events.outcomes import Denial, Denier
from services.kube.client import ApiError, Denied

_NAME = r"(?P<name>[a-z0-9.-]{1,253})"
_FORBIDDEN = r'(?:\w+ "[^"]*" is forbidden: )?'
_OPENINGS = (
    (Denier.WEBHOOK, rf'admission webhook "{_NAME}" denied the request'),
    (Denier.POLICY, rf"{_FORBIDDEN}ValidatingAdmissionPolicy '{_NAME}'"),
    (Denier.RBAC, rf'{_FORBIDDEN}User "[^"]*" cannot '),
    (Denier.TWO_BUDGETS, "This pod has more than one PodDisruptionBudget"),
    (Denier.BUDGET, "Cannot evict pod as it would violate the pod's disruption budget"),
    (Denier.FAILING_WEBHOOK, rf'Internal error occurred: failed calling webhook "{_NAME}"'),
    (Denier.ENDING_NAMESPACE, rf"{_FORBIDDEN}unable to create new content in namespace "),
)
_FINAL = (Denier.WEBHOOK, Denier.POLICY, Denier.RBAC, Denier.TWO_BUDGETS)


def denial_of(error: ApiError) -> Denial:
    message = str(error).partition(": ")[2]
    for by, opening in _OPENINGS:
        if match := re.match(opening, message):
            return Denial(error.status, by, match.groupdict().get("name", ""))
    return Denial(error.status)


def is_final(error: ApiError) -> bool:
    """Whether the same request would be refused again. Anyone's 429 asks for another try."""
    denial = denial_of(error)
    if denial.status == 429 or denial.by is Denier.ENDING_NAMESPACE:
        return False
    return isinstance(error, Denied) or denial.by in _FINAL

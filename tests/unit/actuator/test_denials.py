"""The messages are those of kube-apiserver."""

import pytest

from events.outcomes import Denial, Denier
from services.actuator.removal.denials import denial_of, is_final
from services.kube.client import api_error

FORBIDDEN = 'pods "web-1" is forbidden: '
POLICY = "ValidatingAdmissionPolicy 'keep' with binding 'all' denied request: "
WEBHOOK = 'admission webhook "guard.example.com" denied the request: '
HOSTILE = "\x1b[2J TOKEN=s3cret ValidatingAdmissionPolicy 'other'"


@pytest.mark.parametrize(
    ("status", "message", "by", "name", "final"),
    [
        (403, f'{FORBIDDEN}User "tidemark" cannot create resource', Denier.RBAC, "", True),
        (403, FORBIDDEN + POLICY, Denier.POLICY, "keep", True),
        (422, FORBIDDEN + POLICY, Denier.POLICY, "keep", True),
        (401, FORBIDDEN + POLICY, Denier.POLICY, "keep", True),
        (400, WEBHOOK, Denier.WEBHOOK, "guard.example.com", True),
        (500, WEBHOOK, Denier.WEBHOOK, "guard.example.com", True),
        (429, WEBHOOK, Denier.WEBHOOK, "guard.example.com", False),
        (500, "This pod has more than one PodDisruptionBudget, ", Denier.TWO_BUDGETS, "", True),
        (
            429,
            "Cannot evict pod as it would violate the pod's disruption budget.",
            Denier.BUDGET,
            "",
            False,
        ),
        (
            500,
            'Internal error occurred: failed calling webhook "guard.example.com": ',
            Denier.FAILING_WEBHOOK,
            "guard.example.com",
            False,
        ),
        (
            403,
            f"{FORBIDDEN}unable to create new content in namespace shop because it is being ",
            Denier.ENDING_NAMESPACE,
            "",
            False,
        ),
        (403, "", Denier.UNKNOWN, "", True),
        (403, 'admission webhook "', Denier.UNKNOWN, "", True),
        (503, "", Denier.UNKNOWN, "", False),
    ],
)
def test_a_refusal_is_named_without_its_free_text(status, message, by, name, final):
    error = api_error(status, (message + HOSTILE).encode()[:200])

    assert (denial_of(error), is_final(error)) == (Denial(status, by, name), final)

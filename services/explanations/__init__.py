"""Reasons in words. `tidemark why` and Kubernetes Events both take their sentences from here."""

from events.wording import explain_failure, explain_removal
from services.explanations.nodes import Explanation, explain_abort, explain_unremovable
from services.explanations.pods import explain_refusal, explain_unplaceable, fix_for

__all__ = [
    "Explanation",
    "explain_abort",
    "explain_failure",
    "explain_refusal",
    "explain_removal",
    "explain_unplaceable",
    "explain_unremovable",
    "fix_for",
]

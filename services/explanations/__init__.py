"""Reasons in words. `tidemark why` and Kubernetes Events both take their sentences from here."""

from services.explanations.nodes import (
    Explanation,
    explain_abort,
    explain_failure,
    explain_keeper,
    explain_removal,
)
from services.explanations.pods import explain_refusal, explain_stranded, fix_for

__all__ = [
    "Explanation",
    "explain_abort",
    "explain_failure",
    "explain_keeper",
    "explain_refusal",
    "explain_removal",
    "explain_stranded",
    "fix_for",
]

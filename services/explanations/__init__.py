"""Reasons in words. `tidemark why` and Kubernetes Events both take their sentences from here."""

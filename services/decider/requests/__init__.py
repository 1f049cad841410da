"""Serves ProvisioningRequests: finds or buys room for all of a request's pods, or for none."""

from services.decider.requests.admission import accepted_and_ended
from services.decider.requests.planner import plan_next
from services.decider.requests.progress import Progress

__all__ = ["Progress", "accepted_and_ended", "plan_next"]

"""Autoprovisioning: when to create a group from a base's catalogue, and when to delete it."""

from services.decider.provisioning.planner import Provisioner
from services.decider.provisioning.upkeep import creation_back_offs, deletions

__all__ = ["Provisioner", "creation_back_offs", "deletions"]

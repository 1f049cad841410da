"""Simulated Cluster API controllers, faithful in the ways that can cost the wrong Machine."""

from services.sandbox.clusterapi.api import Api, Version
from services.sandbox.clusterapi.behaviour import Behaviour
from services.sandbox.clusterapi.controllers import ClusterApi
from services.sandbox.clusterapi.deletions import Cause

__all__ = ["Api", "Behaviour", "Cause", "ClusterApi", "Version"]

"""Cluster API, v1beta1 and v1beta2: MachineDeployments, bare MachineSets and MachinePools."""

from services.providers.clusterapi.provider import connect

__all__ = ["connect"]

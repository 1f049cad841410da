"""Models of other people's rollers, written from how they behave, faults included."""

from tests.fakes.rollers.asg_roller import AsgRoller
from tests.fakes.rollers.eks import NodegroupUpdate, manage_by_eks
from tests.fakes.rollers.handler import RollingUpdateHandler
from tests.fakes.rollers.refresh import InstanceRefresh

__all__ = [
    "AsgRoller",
    "InstanceRefresh",
    "NodegroupUpdate",
    "RollingUpdateHandler",
    "manage_by_eks",
]

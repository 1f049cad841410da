"""Models of other people's rollers, written from how they behave, faults included."""

from services.sandbox.aws.rollers.asg_roller import AsgRoller
from services.sandbox.aws.rollers.eks import NodegroupUpdate, manage_by_eks
from services.sandbox.aws.rollers.handler import RollingUpdateHandler
from services.sandbox.aws.rollers.refresh import InstanceRefresh

__all__ = [
    "AsgRoller",
    "InstanceRefresh",
    "NodegroupUpdate",
    "RollingUpdateHandler",
    "manage_by_eks",
]

"""The signs that a cloud is about to take a machine away."""

from events.cluster import Node
from events.groups import Machine

_HANDLER = "aws-node-termination-handler/"

WARNINGS = (f"{_HANDLER}rebalance-recommendation", f"{_HANDLER}scheduled-maintenance")
"""These taints come with time to spare, and the machine may even stay."""
NOTICES = (
    f"{_HANDLER}spot-itn",
    f"{_HANDLER}asg-lifecycle-termination",
    "cloud.google.com/impending-node-termination",
    "remediator.kubernetes.azure.com/unschedulable",
    "remediator.aks.microsoft.com/unschedulable",
    "karpenter.sh/disrupted",
    "tidemark.dev/interrupted",
)


def notice_of(machine: Machine, node: Node) -> str:
    """The most urgent sign that the cloud will take the machine away, or "" if there is none."""
    keys = [taint.key for taint in node.taints]
    tainted = (key for key in (*NOTICES, *WARNINGS) if key in keys) if keys else iter(())
    return machine.notice or node.notice or next(tainted, "")

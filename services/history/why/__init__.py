"""Why a pod, a node or a group is as it is: a few sentences, and the next step."""

from services.history.why.groups import why_group
from services.history.why.inquiry import Answer, Inquiry, inquire
from services.history.why.nodes import why_node
from services.history.why.pods import why_pod
from services.history.why.requests import why_request
from services.history.why.workloads import why_workload

QUESTIONS = {
    "pod": why_pod,
    "node": why_node,
    "group": why_group,
    "workload": why_workload,
    "request": why_request,
}
"""By the kind of thing that is asked about."""

__all__ = [
    "QUESTIONS",
    "Answer",
    "Inquiry",
    "inquire",
    "why_group",
    "why_node",
    "why_pod",
    "why_request",
]

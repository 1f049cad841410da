"""The Kubernetes resources that the watcher follows, besides pods."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from events.observations import BudgetsChanged, Changes, DaemonSetsChanged, NodesChanged
from services.kube.client import Query
from services.kube.nodes import WireNode, node_fact
from services.kube.objects import BUDGETS, DAEMON_SETS, NODES, Object
from services.kube.pods import WireBudget, WireDaemonSet, budget_fact, daemon_set_fact


@dataclass(frozen=True)
class Source:
    """Named after the table that it fills."""

    changes: type[Changes[Any]]
    path: str
    wire: type[Object]
    convert: Callable[[Any], Any]
    query: Query = field(default_factory=dict)


SOURCES = (
    Source(DaemonSetsChanged, DAEMON_SETS.path(), WireDaemonSet, daemon_set_fact),
    Source(BudgetsChanged, BUDGETS.path(), WireBudget, budget_fact),
    Source(NodesChanged, NODES.path(), WireNode, node_fact),
)

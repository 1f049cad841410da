"""The soft taint that Tidemark puts on a node that will go."""

from tests.sim.kube.pods import taints_of

LEAVING = "tidemark.dev/leaving"


def leaving_on(node):
    return next((taint for taint in taints_of(node) if taint["key"] == LEAVING), None)

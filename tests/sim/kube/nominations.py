"""A pod's nominated node: who is on record for it, and what the scheduler makes of it."""

from tests.sim.kube.pods import node_of, requests_of
from tests.sim.kube.storage import key_of

FIELD = "nominatedNodeName"
SCHEDULER = "kube-scheduler"


def nomination_of(pod):
    return pod["status"].get(FIELD, "")


def nominator_of(pod):
    return next((each["manager"] for each in pod["metadata"].get("managedFields", ())), None)


def with_owner(pod, patch, manager):
    """A patch of a pod's status, with the API server's note of who last changed the nomination."""
    node = patch["status"].get(FIELD, nomination_of(pod)) or ""
    if node == nomination_of(pod):
        return patch
    owner = {"manager": manager, "fieldsV1": {"f:status": {f"f:{FIELD}": {}}}}
    meta = {**patch.get("metadata", {}), "managedFields": [owner] if node else None}
    return patch | {"metadata": meta}


def nominate(storage, pod, node, manager=SCHEDULER):
    storage.patch("pods", key_of(pod), with_owner(pod, {"status": {FIELD: node}}, manager))


def is_new_nomination(change):
    """The one change of a pod that makes the scheduler try nothing again."""
    old, new = change.old, change.new
    return bool(old and new and not nomination_of(old) and nomination_of(new))


class Nominees:
    """One pass's nominated pods. Each has room kept for it until the scheduler has tried it."""

    def __init__(self, pending):
        self._untried = {key_of(pod): pod for pod in pending if nomination_of(pod)}

    def homes(self, snapshot, pod):
        """Its nominated node, if that takes it. Otherwise any that has room beside its nominees."""
        self._untried.pop(key_of(pod), None)
        homes = snapshot.homes(pod)
        if self._untried:
            homes = [node for node in homes if self._has_room(snapshot, pod, node)]
        return [nomination_of(pod)] if nomination_of(pod) in homes else homes

    def _has_room(self, snapshot, pod, node):
        others = [each for each in self._untried.values() if nomination_of(each) == node]
        return all(
            sum(requests_of(each).get(resource, 0) for each in (pod, *others))
            <= snapshot.free(node, resource)
            for resource in requests_of(pod)
        )


def wrong_in(old, new):
    """What Tidemark may not do in a write to a pod's status, if this write did."""
    if node_of(old):
        return "wrote to the status of a pod that has a node"
    if nomination_of(old) and nominator_of(old) != "tidemark":
        return f"overwrote the nomination by {nominator_of(old)}"
    if (old["spec"], old["status"] | {FIELD: ""}) != (new["spec"], new["status"] | {FIELD: ""}):
        return "changed more than the nomination"
    return None

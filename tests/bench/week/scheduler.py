"""Spreads pods by kube-scheduler's default scores. It shares no code with the decider's model."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from events.cluster import Pod, PodPhase
from events.observations import NamedShape, PodsChanged, ShapesChanged
from events.shapes import Shape

SPREAD_WEIGHT, TAINT_WEIGHT, DEFAULT_SKEW = 2, 3, 3


@dataclass(eq=False)
class Replica:
    shape: Shape
    revision: int = 0
    name: str = ""
    node: str = ""
    since: object = None
    """When it was made or, once it has a node, bound."""
    was_evicted: bool = False


class Scheduler:
    def __init__(self, world):
        self.waits = []
        self._world = world
        self._by_name = {}
        self._queue = []
        self._refused = set()
        self._gone = []
        self._used = defaultdict(Counter)
        self._shapes = {}

    def create(self, replica):
        if (app := replica.shape.labels["app"]) not in self._shapes:
            self._shapes[app] = replica.shape.name
            self._world.append(ShapesChanged((NamedShape(self._shapes[app], replica.shape),)))
        replica.name, replica.node = f"default/{app}-{next(self._world.numbers)}", ""
        replica.since = self._world.now
        self._by_name[replica.name] = replica
        self._queue.append(replica)

    def delete(self, replica):
        del self._by_name[replica.name]
        self._gone.append(replica.name)
        if replica.node:
            self._used[replica.node].subtract(_load(replica))
        else:
            self._queue.remove(replica)
            self._note_wait(replica)

    def unbind(self, names):
        for replica in [self._by_name[name] for name in names if name in self._by_name]:
            self.delete(replica)
            replica.was_evicted = True
            self.create(replica)

    def twins_beside(self, replica):
        return self._used[replica.node][replica.shape.labels["app"]]

    def schedule(self):
        nodes = [node for node in self._world.state.nodes.values() if _is_open(node)]
        seen, full = [], set()
        for replica in self._queue:
            app = replica.shape.labels["app"]
            if app not in full and (node := self._best(replica, nodes)):
                self._note_wait(replica)
                seen.append(self._fact(replica, node, PodPhase.BOUND))
                replica.node, replica.since = node, self._world.now
                self._used[node].update(_load(replica))
            else:
                full.add(app)
                if replica.name not in self._refused:
                    seen.append(self._fact(replica, "", PodPhase.UNSCHEDULABLE))
        self._queue = [replica for replica in self._queue if not replica.node]
        self._refused = {replica.name for replica in self._queue}
        if seen or self._gone:
            self._world.append(PodsChanged(tuple(seen), tuple(self._gone)))
            self._gone = []

    def _best(self, replica, nodes):
        requests, app, fitting = replica.shape.requests, replica.shape.labels["app"], []
        for node in nodes:
            used, room = self._used[node.name], node.allocatable
            cpu = (used["cpu"] + requests["cpu"]) / room["cpu"]
            memory = (used["memory"] + requests["memory"]) / room["memory"]
            if cpu <= 1 and memory <= 1 and used["pods"] < room["pods"]:
                least_allocated, balanced = 1 - (cpu + memory) / 2, 1 - abs(cpu - memory) / 2
                score = least_allocated + balanced - TAINT_WEIGHT * bool(node.taints)
                fitting.append((node.name, score, used[app]))
        if not fitting:
            return None
        # Only the pods of a ReplicaSet or the like are spread by default.
        weight = SPREAD_WEIGHT * (replica.shape.controller == "ReplicaSet")
        scale = math.log(len(fitting) + 2)
        most = max(twins for _, _, twins in fitting) * scale + DEFAULT_SKEW - 1
        return max(fitting, key=lambda each: each[1] - weight * each[2] * scale / most)[0]

    def _fact(self, replica, node, phase):
        shape = self._shapes[replica.shape.labels["app"]]
        return Pod(replica.name, shape, replica.since, node, phase)

    def _note_wait(self, replica):
        """An evicted pod counts only if it waits, or more evictions would mean shorter waits."""
        if (wait := self._world.now - replica.since) or not replica.was_evicted:
            self.waits.append(wait.total_seconds())


def _is_open(node):
    return all(taint.effect == "PreferNoSchedule" for taint in node.taints)


def _load(replica):
    return {**replica.shape.requests, "pods": 1, replica.shape.labels["app"]: 1}

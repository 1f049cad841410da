"""Lower bounds on what nodes for some pods can cost, by HiGHS. No real plan beats either.

Pods are cores, GiB and replicas; machines are cores and GiB. All sizes are in quarters.
"""

import highspy
import numpy as np


def lower_bound(pods, machines, prices):
    return max(_whole_nodes(pods, machines, prices), _whole_pods(pods, machines, prices))


def _model():
    model = highspy.Highs()
    model.silent()
    return model


def _whole_nodes(pods, machines, prices):
    """Nodes are whole, but each type's are pooled, so that pods may be cut."""
    model = _model()
    nodes = [model.addIntegral(obj=price) for price in prices]
    shares = [
        [
            model.addVariable(ub=replicas * (cores <= cpu and gib <= memory))
            for cpu, memory in machines
        ]
        for cores, gib, replicas in pods
    ]
    for row, (_, _, replicas) in zip(shares, pods, strict=True):
        model.addConstr(sum(row) == replicas)
    for kind, machine in enumerate(machines):
        for resource, room in enumerate(machine):
            used = sum(pod[resource] * row[kind] for pod, row in zip(pods, shares, strict=True))
            model.addConstr(used <= room * nodes[kind])
    model.run()
    return model.getInfo().mip_dual_bound


def _whole_pods(pods, machines, prices):
    """Pods are whole, but a filled node may be bought in part: exact column generation."""
    sizes, rooms = _quarters([pod[:2] for pod in pods]), _quarters(machines)
    model, rows = _model(), np.arange(len(pods), dtype=np.int32)
    for row, (*_, replicas) in enumerate(pods):
        model.addRow(replicas, highspy.kHighsInf, 0, [], [])
        model.addCol(max(prices), 0, highspy.kHighsInf, 1, [row], [1])
    while True:
        model.run()
        values = np.array(model.getSolution().row_dual)
        best = _knapsacks(sizes, values, rooms.max(axis=0))
        bargain = max(best[tuple(room)] / price for room, price in zip(rooms, prices, strict=True))
        if bargain < 1.0005:
            # Scaled down so, the values are feasible for the dual, which makes this a bound.
            return model.getObjectiveValue() / max(1, bargain)
        for room, price in zip(rooms, prices, strict=True):
            model.addCol(
                price, 0, highspy.kHighsInf, len(rows), rows, _contents(best, sizes, values, room)
            )


def _quarters(sizes):
    return np.rint(np.array(sizes) * 4).astype(int)


def _knapsacks(sizes, values, room):
    """The most value that fits in each amount of CPU and memory."""
    best = np.zeros(room + 1)
    for (cpu, memory), value in zip(sizes, values, strict=True):
        while value > 0 and cpu <= room[0] and memory <= room[1]:
            np.maximum(best[cpu:, memory:], best[:-cpu, :-memory] + value, out=best[cpu:, memory:])
            cpu, memory, value = 2 * cpu, 2 * memory, 2 * value
    return best


def _contents(best, sizes, values, room):
    counts = np.zeros(len(sizes))
    while best[tuple(room)] > 1e-9:
        left = room - sizes
        gains = np.where((left >= 0).all(axis=1), values + best[tuple(left.clip(0).T)], -1)
        counts[gains.argmax()] += 1
        room = left[gains.argmax()]
    return counts

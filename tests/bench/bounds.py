"""Lower bounds on what nodes for some pods can cost, by HiGHS. No real plan beats either.

Pods are cores, GiB and replicas; machines are cores and GiB.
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
    sizes, rooms = np.array([pod[:2] for pod in pods]), np.array(machines)
    best_fillings = _by_solver if (sizes * 4 % 1).any() else _by_table
    model, rows = _model(), np.arange(len(pods), dtype=np.int32)
    for row, (*_, replicas) in enumerate(pods):
        model.addRow(replicas, highspy.kHighsInf, 0, [], [])
        model.addCol(max(prices), 0, highspy.kHighsInf, 1, [row], [1])
    while True:
        model.run()
        values = np.array(model.getSolution().row_dual)
        fillings = best_fillings(sizes, values, rooms)
        bargain = max(each @ values / price for each, price in zip(fillings, prices, strict=True))
        if bargain < 1.0005:
            # Scaled down so, the values are feasible for the dual, which makes this a bound.
            return model.getObjectiveValue() / max(1, bargain)
        for filling, price in zip(fillings, prices, strict=True):
            model.addCol(price, 0, highspy.kHighsInf, len(rows), rows, filling)


def _by_solver(sizes, values, rooms):
    """For each machine, the pods of most value that it holds."""
    fillings = []
    for room in rooms:
        model = _model()
        model.setOptionValue("mip_rel_gap", 0)
        counts = [model.addIntegral(obj=-value) for value in values]
        for asked, has in zip(sizes.T.tolist(), room.tolist(), strict=True):
            model.addConstr(sum(a * n for a, n in zip(asked, counts, strict=True)) <= has)
        model.run()
        fillings.append(np.rint(model.getSolution().col_value))
    return fillings


def _by_table(sizes, values, rooms):
    """The same, and much quicker, for sizes that are in quarters."""
    sizes, rooms = _quarters(sizes), _quarters(rooms)
    best = _knapsacks(sizes, values, rooms.max(axis=0))
    return [_contents(best, sizes, values, room) for room in rooms]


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

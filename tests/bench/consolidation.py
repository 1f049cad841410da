"""Consolidation: a week against Cluster Autoscaler's settings, a fall, and a large pass."""

import argparse
import gc
import sys
import time

from msgspec.structs import replace

from events.moves import MovesSought
from events.settings import Policies, PoliciesChanged, SettingsChanged
from tests.bench.decisions import fill_up, paper_cluster
from tests.bench.figures import Figure, report
from tests.bench.fleet import Fleet
from tests.bench.week.fall import fall
from tests.bench.week.run import Week
from tests.unit.builders import minutes, of_kind

ON = {"consolidate": "true"}
SEEDS = (1, 2)


def figures(seeds=SEEDS):
    return [
        *(each for seed in seeds for each in (*week(seed), *a_fall(seed))),
        *steady(seeds),
        *a_pass(),
    ]


def week(seed):
    theirs = Week({}, expander="least-waste", scale_down_utilization_threshold=0.5).run(seed)
    ours = Week(ON).run(seed)
    name, most_evictions = f"week {seed}", 2.5 * theirs.evictions_a_pod_a_day
    return [
        Figure(f"{name}: lower cost", 100 * (1 - ours.cost / theirs.cost), "%", at_least=28),
        Figure(f"{name}: p95 pod wait", ours.p95_wait_s, "s", theirs.p95_wait_s),
        Figure(f"{name}: mean pod wait", ours.mean_wait_s, "s", 1.2 * theirs.mean_wait_s),
        Figure("  with Cluster Autoscaler's settings", theirs.mean_wait_s, "s"),
        Figure(f"{name}: evictions a pod a day", ours.evictions_a_pod_a_day, "", most_evictions),
        Figure("  with Cluster Autoscaler's settings", theirs.evictions_a_pod_a_day, ""),
        Figure(f"{name}: moves, of which {ours.given_up} were given up", ours.moves, ""),
    ]


def steady(seeds):
    """From an empty cluster. The first hours put right what the first purchase got wrong."""
    early = late = 0
    for seed in seeds:
        run = Week(ON)
        settled_at = run.world.now + minutes(120)
        run.run(seed, is_steady=True)
        late += sum(move.started_at > settled_at for move in run.moves.values())
        early += sum(move.started_at <= settled_at for move in run.moves.values())
    return [
        Figure(f"{len(seeds)} steady weeks: moves in the first two hours", early, ""),
        Figure("the same: moves after that", late, "", at_most=0),
    ]


def a_fall(seed):
    result, name = fall(seed), f"fall {seed}"
    return [
        Figure(f"{name}: cost over requests after five minutes", result.last, "", 1.2),
        Figure(f"{name}: its mean, from {result.first:.2f} at first", result.mean, "", 1.3),
        Figure(f"{name}: evictions, of {result.pods} pods", result.evictions, "", 65),
        Figure("  the fewest that could reach 1.2 with no new node", result.fewest, ""),
    ]


def a_pass(nodes=1000):
    """A scale-up waits for one decision at most. With no room anywhere, every node is tried."""
    found = []
    for name, is_full in (("with room", False), ("with none", True)):
        cluster = paper_cluster(Fleet(nodes))
        settings = replace(cluster.state.settings, scale_down_delay_after_add=minutes(0))
        cluster.append(SettingsChanged(settings))
        if is_full:
            fill_up(cluster)
        cluster.change("groups", "group-0", tags={"price": "0.6"})
        cluster.settle()
        cluster.append(PoliciesChanged(Policies(ON)))
        began, slices = cluster.now, _slices(cluster)
        took_s = (cluster.now - began).total_seconds() + sum(slices)
        found += [
            Figure(f"{nodes:,} nodes {name}: a pass over all of them", took_s, "s", 300),
            Figure(f"the same: CPU time, in {len(slices)} slices", sum(slices), "s"),
            Figure("the same: its longest slice", max(slices) * 1e3, "ms", 100),
        ]
    return found


def _slices(cluster):
    spent, moves = [], cluster.state.verdicts.moves
    gc.collect()
    gc.freeze()
    while not spent or moves.queue or moves.cursor:
        began = time.process_time()
        decision = cluster.decide()
        took = time.process_time() - began
        cluster.append(*decision.events)
        spent += [took] if of_kind(decision.events, MovesSought) else []
        if not decision.events:
            cluster.now = decision.wake_at
            cluster.confirm()
    gc.unfreeze()
    return spent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, action="append", help="Repeats.")
    sys.exit(not report(figures(parser.parse_args().seed or SEEDS)))

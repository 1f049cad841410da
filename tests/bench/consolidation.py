"""Consolidation: a week's bill against Cluster Autoscaler's settings, and a pass at 1,000 nodes."""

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
from tests.bench.week.run import Week
from tests.unit.builders import minutes, of_kind

ON = {"consolidate": "true"}
SEEDS = (1, 2)


def figures(seeds=SEEDS):
    return [*(each for seed in seeds for each in week(seed)), *steady(seeds), *a_pass()]


def week(seed):
    theirs = Week({}, expander="least-waste", scale_down_utilization_threshold=0.5).run(seed)
    ours = Week(ON).run(seed)
    name = f"week {seed}"
    return [
        Figure(f"{name}: lower cost", 100 * (1 - ours.cost / theirs.cost), "%", at_least=20),
        Figure(f"{name}: p95 pod wait", ours.p95_wait_s, "s", theirs.p95_wait_s),
        Figure(f"{name}: mean pod wait", ours.mean_wait_s, "s"),
        Figure("  with Cluster Autoscaler's settings", theirs.mean_wait_s, "s"),
        Figure(f"{name}: evictions a pod a day", ours.evictions_a_pod_a_day, ""),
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
        slices = _slices(cluster)
        found += [
            Figure(f"{nodes:,} nodes {name}: a pass, in {len(slices)} slices", sum(slices), "s", 1),
            Figure("the same: its longest slice", max(slices) * 1e3, "ms", 100),
        ]
    return found


def _slices(cluster):
    spent = []
    while not spent or cluster.state.verdicts.moves.queue:
        gc.collect()
        began = time.process_time()
        events = cluster.decide().events
        took = time.process_time() - began
        assert events
        cluster.append(*events)
        spent += [took] if of_kind(events, MovesSought) else []
    return spent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, action="append", help="Repeats.")
    sys.exit(not report(figures(parser.parse_args().seed or SEEDS)))

"""Run the simulator: `uv run python -m tests.sim --help`."""

import argparse
import itertools
import random
import sys
import time
from collections import Counter

from services.common.times import parse_duration
from tests.sim.features import FEATURES
from tests.sim.mutants import MUTANTS
from tests.sim.runner import run_seed, run_seeds
from tests.sim.simulation import WORLDS

PROGRESS_EVERY = 100


def main():
    options = _parser().parse_args()
    kind = {"features": options.features, "squall": options.squall, "mutant": options.mutant}
    kind["fault"] = options.fault
    if options.seed is not None:
        last = None if options.trace else 40
        results = [run_seed(options.seed, options.world, last, **kind)]
    else:
        seeds = options.seeds or _seeds_for(options.duration.total_seconds())
        results = run_seeds(seeds, options.world, options.jobs, **kind)
    return _summarise(results)


def _parser():
    parser = argparse.ArgumentParser("python -m tests.sim", description="Simulate Tidemark.")
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--seed", type=int, help="run one seed")
    which.add_argument("--seeds", type=seed_range, metavar="A:B", help="from A up to, not with, B")
    which.add_argument("--for", type=parse_duration, dest="duration", help="new seeds, as in 10m")
    parser.add_argument("--world", choices=WORLDS, default="clusterapi", help="the kind of cloud")
    parser.add_argument(
        "--features", type=feature_names, help=f"all, or some of {','.join(FEATURES)}"
    )
    parser.add_argument("--squall", action="store_true", help="as many faults, in four minutes")
    parser.add_argument("--fault", help="strike only with the fault of this name")
    parser.add_argument("--mutant", choices=MUTANTS, help="break Tidemark, to see seeds fail")
    parser.add_argument("--jobs", type=int, help="processes to use; by default one for each core")
    parser.add_argument("--trace", action="store_true", help="with --seed, print all that happened")
    return parser


def seed_range(text):
    first, end = map(int, text.split(":"))
    if first >= end:
        raise ValueError(text)
    return range(first, end)


def feature_names(text):
    names = tuple(FEATURES) if text == "all" else tuple(filter(None, text.split(",")))
    if not set(names) <= FEATURES.keys():
        raise ValueError(text)
    return names


def _seeds_for(seconds):
    first, deadline = random.randrange(10**9), time.monotonic() + seconds
    print(f"Starting at seed {first}.")
    return itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first))


def _summarise(results):
    failed, tally, cpu_s, count = [], Counter(), 0.0, 0
    for count, result in enumerate(results, 1):
        tally += result.tally
        cpu_s += result.cpu_s
        if result.failure:
            failed.append(result.seed)
            print(result.report(), flush=True)
        elif result.events:
            print(*result.events, sep="\n")
        if count % PROGRESS_EVERY == 0:
            print(f"{count} seeds so far, {len(failed)} failed.", flush=True)
    print("Seen:", ", ".join(f"{kind} {times}" for kind, times in sorted(tally.items())))
    print(f"{count} seeds at {cpu_s / max(count, 1):.2f} CPU-s each; failed: {failed or 'none'}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())

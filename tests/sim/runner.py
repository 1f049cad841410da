"""Runs seeds on every core, and words what came of each."""

import gc
import multiprocessing
import os
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass

from tests.sim.checks.violation import Violation
from tests.sim.mutants import mutated
from tests.sim.simulation import Simulation

LAST_EVENTS = 40


@dataclass(frozen=True)
class Result:
    seed: int
    world: str
    failure: str
    events: list[str]
    digest: str
    tally: Counter
    cpu_s: float
    features: tuple | None
    squall: bool
    mutant: str | None
    fault: str | None

    def report(self):
        command = f"uv run python -m tests.sim --world {self.world} --seed {self.seed}"
        if self.features is not None:
            command += f" --features={','.join(self.features)}"
        if self.squall:
            command += " --squall"
        if self.mutant:
            command += f" --mutant {self.mutant}"
        if self.fault:
            command += f" --fault {self.fault}"
        failure = f"Seed {self.seed} failed: {self.failure}"
        return "\n".join([*self.events, failure, f"To repeat it: {command}", ""])


def run_seed(
    seed, world="clusterapi", last=LAST_EVENTS, features=None, squall=False, mutant=None, fault=None
):
    began, failure = time.process_time(), ""
    with (
        mutated(mutant) if mutant else nullcontext(),
        Simulation(seed, world, features, squall, fault) as sim,
    ):
        try:
            sim.run()
        except Violation as violation:
            failure = str(violation)
        except Exception as error:
            failure = f"{error!r}\n{traceback.format_exc(limit=-8)}"
        events = sim.trace.lines(last) if failure or last is None else []
        digest = sim.trace.digest()
    return Result(
        seed,
        world,
        failure,
        events,
        digest,
        sim.referee.tally,
        time.process_time() - began,
        features,
        squall,
        mutant,
        fault,
    )


def _give_way():
    """Seeds have no deadlines, and the end-to-end tests that run beside them do."""
    os.nice(19)
    gc.freeze()


def run_both_kinds(seeds, world="clusterapi"):
    """Even seeds run as storms, and odd ones as squalls."""
    for squall in (False, True):
        yield from run_seeds([seed for seed in seeds if seed % 2 == squall], world, squall=squall)


def run_seeds(seeds, world="clusterapi", jobs=None, **options):
    """As they finish. `seeds` is read only a little ahead, so it may end by the clock."""
    jobs = jobs or os.cpu_count()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(jobs, context, initializer=_give_way) as pool:
        running = set()
        for seed in seeds:
            running.add(pool.submit(run_seed, seed, world, **options))
            if len(running) > jobs:
                done, running = wait(running, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
        yield from (future.result() for future in running)

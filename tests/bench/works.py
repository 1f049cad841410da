"""The pods that the cost benchmark schedules, as cores, GiB and replicas."""

import csv
import random
from collections import Counter
from pathlib import Path

from services.common.errors import SetupError
from tests.bench.optimum import MACHINES, workloads

TRACE_COLUMNS = ("cpu_milli", "memory_mib")
LEFT = 164


def mix(seed, total=None):
    """30 shapes. With a `total`, that many pods are drawn from them."""
    rng = random.Random(seed)
    pods = workloads(rng)
    if total is None:
        return pods
    drawn = Counter(rng.choices(range(len(pods)), [n for *_, n in pods], k=total - len(pods)))
    return [(cores, gib, 1 + drawn[at]) for at, (cores, gib, _) in enumerate(pods)]


def trace(seed, path, total=300):
    """A sample of a trace's pods, of those that ask for CPU and memory and fit some machine."""
    try:
        with Path(path or "").open(newline="") as file:
            rows = [[int(row[each]) for each in TRACE_COLUMNS] for row in csv.DictReader(file)]
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise SetupError(
            f"--trace must name a CSV file with the columns {' and '.join(TRACE_COLUMNS)}: {error}"
        ) from error
    sizes = [(milli / 1000, mib / 1024) for milli, mib in rows]
    usable = [(c, g) for c, g in sizes if any(0 < c <= cpu and 0 < g <= m for cpu, m in MACHINES)]
    if len(usable) < total:
        raise SetupError(f"{path} has {len(usable)} pods that fit a machine, and needs {total}.")
    return [(*size, n) for size, n in Counter(random.Random(seed).sample(usable, total)).items()]


def fall(seed):
    """30 services before and after they fall to half as many pods, and at least one each."""
    pods = mix(seed, 2 * LEFT)
    others = [at for at, (*_, replicas) in enumerate(pods) for _ in range(replicas - 1)]
    left = Counter(random.Random(seed).sample(others, LEFT - len(pods)))
    return pods, [(cores, gib, 1 + left[at]) for at, (cores, gib, _) in enumerate(pods)]

"""A seed's demand. It is drawn before the run, so every autoscaler meets the same.

Twenty services follow the day, each between a trough of 35-60% and its peak, lower at weekends and
with noise. Each is deployed about twice a working day, by a rolling update with the default surge.
About eight batch jobs come a day, of 10 to 60 pods that may not be evicted.
"""

import math
import random
from functools import partial

from tests.bench.week.scheduler import Replica
from tests.unit.builders import minutes, seconds, shape

SERVICES = 20
DAY = 24 * 60
RESIZE_EVERY = 10
STARTS_IN = seconds(30)
DEPLOYS_A_DAY, JOBS_A_DAY = 2, 8


class Service:
    def __init__(self, world, scheduler, pod_shape):
        self._world, self._scheduler, self._shape = world, scheduler, pod_shape
        self._replicas, self._wanted, self._revision = [], 0, 0
        self._is_rolling = False

    def resize(self, wanted):
        self._wanted = wanted
        if not self._is_rolling:
            self._reconcile()

    def deploy(self):
        self._revision += 1
        self.resize(self._wanted)

    def _reconcile(self):
        old = [each for each in self._replicas if each.revision != self._revision]
        new = [each for each in self._replicas if each.revision == self._revision]
        while len(new) > self._wanted:
            self._drop(new)
        least = self._wanted - self._wanted // 4
        while old and (
            sum(map(self._serves, self._replicas)) > least or not all(each.node for each in old)
        ):
            self._drop(old)
        surge = math.ceil(self._wanted / 4) if old else 0
        for _ in range(min(self._wanted - len(new), self._wanted + surge - len(self._replicas))):
            self._replicas.append(Replica(self._shape, self._revision))
            self._scheduler.create(self._replicas[-1])
        self._is_rolling = bool(old)
        if old:
            self._world.after(STARTS_IN, self._reconcile)

    def _serves(self, replica):
        return bool(replica.node) and self._world.now - replica.since >= STARTS_IN

    def _drop(self, among):
        """As a ReplicaSet chooses: the unplaced, then those beside most twins, then the newest."""
        victim = max(among, key=lambda r: (not r.node, self._scheduler.twins_beside(r), r.since))
        among.remove(victim)
        self._replicas.remove(victim)
        self._scheduler.delete(victim)


def play(world, scheduler, seed, days, is_steady):
    """Puts the whole trace on the world's agenda. Day 0 is a Monday, from midnight."""
    rng = random.Random(seed)
    for number in range(SERVICES):
        service = Service(world, scheduler, _shape(rng, f"service-{number}", (0.25, 0.5, 1, 2)))
        peak, trough, noon = rng.randint(4, 24), rng.uniform(0.35, 0.6), rng.gauss(14 * 60, 60)
        for minute in range(0, 1 if is_steady else days * DAY, RESIZE_EVERY):
            wave = (1 + math.cos(2 * math.pi * (minute - noon) / DAY)) / 2
            share = trough + (1 - trough) * wave * (1 if minute // DAY % 7 < 5 else 0.6)
            wanted = peak if is_steady else max(2, round(peak * share * rng.gauss(1, 0.03)))
            world.after(minutes(minute), partial(service.resize, wanted))
        for day in (day for day in range(days) if day % 7 < 5 and not is_steady):
            for _ in range(rng.randint(0, 2 * DEPLOYS_A_DAY)):
                world.after(minutes(day * DAY + rng.randint(9 * 60, 18 * 60)), service.deploy)
    for number in range(0 if is_steady else days * JOBS_A_DAY):
        job = _shape(rng, f"job-{number}", (1, 2, 4), controller="Job", safe_to_evict="false")
        usual = rng.randint(10, 60)
        lengths = [
            max(2, round(usual * rng.lognormvariate(0, 0.3) / 2) * 2)
            for _ in range(rng.randint(10, 60))
        ]
        world.after(
            minutes(rng.randrange(days * DAY)), partial(_run, world, scheduler, job, lengths)
        )


def _shape(rng, app, cores, **fields):
    cpu = rng.choice(cores)
    return shape(cpu, cpu * rng.choice((1, 2, 2, 4, 4, 8)), app, **fields)


def _run(world, scheduler, job, lengths):
    for length in map(minutes, lengths):
        scheduler.create(replica := Replica(job))
        world.after(length, partial(_finish, world, scheduler, replica, length))


def _finish(world, scheduler, replica, length):
    """Its time runs only while it has a node."""
    left = replica.since + length - world.now if replica.node else length
    if left > seconds(0):
        world.after(left, partial(_finish, world, scheduler, replica, length))
    else:
        scheduler.delete(replica)

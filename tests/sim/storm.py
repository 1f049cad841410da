"""Chooses a seed's faults, and when each strikes: at some time, or beside some write."""

from tests.sim.cluster import fork
from tests.sim.faults import APPENDS, WRITES, CallFaults, ProcessFaults, SystemFaults
from tests.sim.process import Trap
from tests.sim.strangers import delete_strangers_after_the_storm

# Trapping these is worth more: a crash or a change just here is what costs a machine.
REMOVAL_STEPS = ("removal_confirmed", "node_tainted", "node_drained", "deletion_sent")
MOST_TRAPS = 12


class Storm:
    def __init__(self, sim):
        self._sim = sim
        self._rng = rng = fork(sim.rng)
        self._of_process = ProcessFaults(sim, fork(rng)).weights
        self._of_call = CallFaults(sim, fork(rng)).weights
        of_group = SystemFaults(sim, fork(rng)).weights | dict(sim.world.faults)
        for feature in sim.features:
            of_group |= feature.faults
        # A seed that lacks some faults lets the others go further than they would in a crowd.
        share = rng.choice([0.3, 0.6, 1])
        every = self._of_process | self._of_call | of_group
        sim.referee.tally.update({fault.__name__: 0 for fault in every})
        self._weights = {fault: w for fault, w in every.items() if rng.random() < share} or every
        if sim.only_fault:
            self._weights = {fault: 1 for fault in every if fault.__name__ == sim.only_fault}
            assert self._weights, f"no feature of this run has the fault {sim.only_fault}"
        own = [write for part in (sim.world, *sim.features) for write in part.writes]
        self._writes = (*APPENDS, *WRITES, *(*REMOVAL_STEPS, *own) * 3)

    def begin(self):
        sim, rng = self._sim, self._rng
        # Demand that shifts too often leaves no node idle for long enough to be removed.
        self._repeat(rng.choice([45, 90]) / sim.haste**0.5, lambda: sim.trace(sim.demand.shift()))
        self._repeat(rng.choice([40, 120, 400]) / sim.haste, self._strike_now)
        self._repeat(rng.choice([15, 60]) / sim.haste, self._set_trap)
        delete_strangers_after_the_storm(sim)

    def _repeat(self, mean_s, action):
        at = self._rng.expovariate(1 / mean_s)
        while at < self._sim.calm_at:
            self._sim.loop.after(at, action)
            at += self._rng.expovariate(1 / mean_s)

    def _draw(self):
        return self._rng.choices(list(self._weights), self._weights.values())[0]

    def _strike_now(self):
        fault, processes = self._draw(), self._sim.fleet.running()
        if fault not in self._of_call and processes:
            self._strike(fault, self._rng.choice(processes), "")

    def _set_trap(self):
        fault, when = self._draw(), self._rng.choice(["before", "after"])

        def spring(call):
            if fault in self._of_call:
                self._sim.trace(f"{fault.__name__}: {call.write} by {call.process}")
                self._sim.referee.tally[fault.__name__] += 1
                fault(call)
            else:
                self._strike(fault, call.process, f", {when} {call.write}")

        traps = self._sim.traps
        when = "before" if fault in self._of_call else when
        traps.append(
            Trap(when, self._rng.choice(self._writes), spring, self._rng.choice([0, 0, 1]))
        )
        del traps[:-MOST_TRAPS]

    def _strike(self, fault, process, occasion):
        target = process if fault in self._of_process else self._busiest_group()
        self._sim.trace(f"{fault.__name__}: {target}{occasion}")
        self._sim.referee.tally[fault.__name__] += 1
        fault(target)

    def _busiest_group(self):
        """One with a removal or a write under way, if there is one: the worst moment."""
        intents = self._sim.auditor.state.intents
        busy = [name for name, intent in intents.items() if intent.removals or intent.unsettled]
        return self._rng.choice(busy or [group.name for group in self._sim.world.groups()])

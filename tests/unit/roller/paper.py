"""The roller and the decider on a paper cluster, with an actuator that takes no time."""

from msgspec.structs import replace

from events import outcomes
from events.cluster import PodPhase
from events.groups import MachinePhase
from events.intents import NOBODY
from services.roller_coordinator import Roller
from tests.unit.builders import Cluster, minutes, reloaded, seconds, shape


class Rolled(Cluster):
    def __init__(self, nodes=3, pod=None, max_size=100, **tags):
        super().__init__(check_cold=False, max_drain_parallelism=10, scale_down_enabled=False)
        self.roller, self.boots = Roller(), True
        tags = {key.replace("_", "-"): value for key, value in {"roll": "true", **tags}.items()}
        self.old = self.group(nodes=nodes, tags=tags, max_size=max_size)
        for node in self.old:
            self.pods(pod or shape(cpu=3), on=node)
        self.gone, self.most, self.fewest = [], nodes, nodes
        self.made_from = dict.fromkeys(self.old, "")

    @property
    def intent(self):
        return self.state.intents["a"]

    def set_template(self, revision):
        self.change(
            "groups", "a", template=replace(self.state.groups["a"].template, revision=revision)
        )
        for name in self.state.machines:
            self.change("machines", name, outdated=self.made_from[name] != revision)

    def think(self):
        said = []
        for _ in range(30):
            decision = self.roller.decide(self.state, self.now)
            assert Roller().decide(reloaded(self.state), self.now) == decision
            if not (events := decision.events or self.decide().events):
                return said
            self.append(*events)
            said += events
        raise AssertionError(f"no fixed point: {said[-3:]}")

    def run(self, span=None):
        end = self.now + (span or minutes(6))
        while self.now < end:
            self.now += seconds(40)
            self.confirm()
            self._boot()
            self.think()
            self._remove()
            self.think()
            self._launch()
        return self

    def _boot(self):
        for name, machine in list(self.state.machines.items()):
            if self.boots and machine.phase is MachinePhase.COMING:
                self.join(name)
        for pod in list(self.state.pods_on[""]):
            if free := [node for node in self.state.nodes if not self.state.pods_on[node]]:
                self.bind(pod, free[-1])

    def _remove(self):
        for request in [each.request for each in self.state.removals()]:
            self.delete(request, lowered=request.payer != NOBODY)
            for pod in list(self.state.pods_on[request.node]) if request.node else ():
                self.change("pods", pod, node="", phase=PodPhase.UNSCHEDULABLE)
            self.drop("nodes", request.node)
            self.drop("machines", request.machine)
            self.append(outcomes.RemovalFinished("a", request.id))
            self.change("groups", "a", count=self.intent.count)
            self.gone.append(request.machine)
            self.fewest = min(self.fewest, len(self.state.nodes))

    def _launch(self):
        self.now += seconds(0.001)
        if self.intent.desired != self.intent.count:
            self.resize()
        while len(self.state.machines) < self.intent.count:
            self.made_from[self.machine()] = self.state.groups["a"].template.revision
        self.most = max(self.most, self.intent.count)

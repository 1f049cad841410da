"""Operators pause and resume, by command and by annotation, and order minimums."""

from datetime import timedelta
from functools import partial

from events.orders import CLUSTER, PauseLifted, PauseOrdered
from services.roller_coordinator import orders
from tests.sim.features.feature import Feature
from tests.sim.people import Operator

ANNOTATION = "tidemark.dev/paused"
RESUMES_AFTER_S = (5, 150, 300, 450)
"""A pause that a rewind took may come back from the memory, once an actuator leads again."""


class Orders(Feature):
    writes = ("configmaps",)

    def __init__(self, sim, rng):
        super().__init__(sim, rng)
        self._operator = Operator(sim, rng)
        self._storage = sim.cluster.storage
        self._ordered = {}
        """Whether each pause that operators may count on is hands-off. None once it is lifted."""
        self._unanswered = set()
        """Logged, by a command that has not returned. Its operator cannot count on it yet."""
        self._logged = []
        self._seen = 0
        self._groups = {}
        """Deleted ones too: one may be made again after the pause that it went under."""
        self.faults = {self.order_pause: 3, self.annotate: 3, self.order_minimum: 2}
        sim.database.on_commit.append(self._committed)
        sim.database.on_restore.append(self._restored)

    def order_pause(self, group):
        scope, hands_off = self.rng.choice([group, CLUSTER]), self.rng.random() < 0.3
        self.sim.during(lambda on: self.command(scope, on, hands_off), True, False, longest_s=600)

    def annotate(self, group):
        on_group = self.sim.world_name == "clusterapi" and self.rng.random() < 0.5
        text = self.rng.choice(["true", "true: an incident", "yes", "hands-off"])
        self.sim.during(partial(self.write, group if on_group else CLUSTER), text, None, 600)

    def order_minimum(self, group):
        self.scale(group, self.rng.randint(0, 4), self.rng.choice([30, 200]))

    def command(self, scope, paused, hands_off=False):
        pause = partial(orders.pause, who="operator", why="", hands_off=hands_off)
        done = partial(self._unanswered.discard, scope)
        self._operator.ask(scope, pause if paused else orders.resume, orders.find_scope, done)

    def scale(self, group, at_least, seconds):
        order = {"at_least": at_least, "length": timedelta(seconds=seconds), "who": "", "why": ""}
        self._operator.ask(group, partial(orders.order_minimum, **order))

    def write(self, scope, text):
        kind, _, key = (scope or "Namespace/kube-system").partition("/")
        change = {"metadata": {"annotations": {ANNOTATION: text}}}
        self._storage.patch(f"{kind.lower()}s", key, change)
        # A watch of the cluster's can die silently, so only the group's is known at every raise.
        self._tell_referee(scope, "annotation", text, hands_off=scope and text == "hands-off")

    def heal(self):
        def resume_all():
            for scope in self._logged:
                self.command(scope, paused=False)

        for after_s in RESUMES_AFTER_S:
            self.sim.loop.after(after_s, resume_all)

    def _committed(self, call):
        """By what operators were told, and not by the log's fold, which a restore can cut short."""
        entries = self.sim.auditor.entries
        fresh, self._seen = entries[self._seen :], len(entries)
        for entry in fresh if call.process.name == "operator" else ():
            match entry.event:
                case PauseOrdered(group=scope, pause=pause):
                    self._unanswered.add(scope)
                    self._count_on(scope, self._ordered.get(scope) or pause.hands_off)
                case PauseLifted(group=scope):
                    self._count_on(scope, None)
        self._logged = list(self.sim.auditor.state.orders.pauses)

    def _restored(self):
        self._seen = len(self.sim.auditor.entries)
        for scope in sorted(self._unanswered):
            self._count_on(scope, None)

    def _count_on(self, scope, hands_off):
        self._ordered[scope] = hands_off
        self._tell_referee(scope, "command", hands_off is not None, hands_off)

    def _tell_referee(self, scope, means, paused, hands_off):
        referee, source = self.sim.referee, f"{means} on {scope or 'the cluster'}"
        self._groups |= dict.fromkeys(each.name for each in self.sim.world.groups())
        for group in [scope] if scope else self._groups:
            referee.veto_is(group, f"it is paused by the {source}" if paused else None, source)
            referee.hands_off_is(group, hands_off, source)

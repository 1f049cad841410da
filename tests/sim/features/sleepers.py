"""One workload that may sleep: its queue, its HPA, its pods, and the judge of writes to it."""

from datetime import timedelta

from services.sandbox import manifests
from tests.fakes import builders
from tests.sim.checks.referee import NOTICE_S
from tests.sim.checks.violation import Rule, Violation
from tests.sim.kube.scaling import count_of, write_object, write_scale
from tests.sim.kube.storage import Rejected, is_deleting, key_of
from tests.sim.loop import Debounced

HPAS = "horizontalpodautoscalers"
HPA_CONTROLLER = "kube-controller-manager"
ASLEEP = "tidemark.dev/asleep"
PER_REPLICA, MOST = 10, 4
STALE = timedelta(days=30)


class Sleeper:
    def __init__(self, sim, name, plural, idle_s=30, least=1, **pod):
        self.name, self.plural, self.key = name, plural, f"default/{name}"
        self.queue, self.outage, self.least = 0, None, least
        self.zero_by = None
        """By "tidemark", a "person", or "either" where the two cannot be told apart."""
        self.resets = 0
        self._sim, self._storage, self._idle_s = sim, sim.cluster.storage, idle_s
        self._since = {}
        """When each fact that should stop a write began."""
        self._woken = None
        self._sync = Debounced(sim.loop, 10, self._run_hpa)
        self._make_pods = Debounced(sim.loop, 0.3, self._replicate)
        self._owner = self._create(builders.stateful_set(name, least, **pod))
        self._storage.listeners[plural].append(self._written)
        self._storage.listeners["pods"].append(self._make_pods)
        self._make_pods()

    @property
    def target(self):
        return self._storage[self.plural][self.key]

    @property
    def replicas(self):
        return count_of(self.target)

    @property
    def is_marked(self):
        return ASLEEP in self.target["metadata"].get("labels", {})

    def has(self, fact):
        return fact in self._since

    def set_queue(self, length):
        self.queue = length
        self._note("busy", length)
        self._sync()

    def set_outage(self, how):
        self.outage = how
        self._note("unreadable", how)
        self._sync()

    def set_paused(self, paused):
        self._note("paused", paused)
        self._write_hpa()

    def set_leaving(self, how):
        """By "annotation", by "deletion", by a "minimum" of 0, or not at all."""
        self._note("leaving", how)
        self._leaving, self._has_stayed = how, False
        self._write_hpa()

    def scale(self, replicas, by="kubectl"):
        write_scale(self._storage, self.plural, self.key, {"spec": {"replicas": replicas}}, by)

    def reset(self, by):
        spec = {"size" if self.plural == "crews" else "replicas": 1}
        write_object(self._storage, self.plural, self.key, {"spec": spec}, by)

    def answer(self):
        if self.outage == "failed":
            raise Rejected(500, "cannot reach amqp://user:hunter2@broker")
        at = self._sim.cluster.now() + timedelta(seconds=self._sim.database.skew_s)
        item = {"value": str(self.queue), "timestamp": at}
        if self.outage == "stale":
            item = {"value": "0", "timestamp": at - STALE}
        return {"items": [] if self.outage == "empty" else [item]}

    def _create(self, owner):
        target = owner
        if self.plural == "crews":
            target = owner | {"apiVersion": "example.com/v1", "kind": "Crew"}
            target["spec"] = {"size": self.least}
        made = self._storage.create(self.plural, target)
        choices = {"idle_time": f"{self._idle_s}s", "wake_after_metric_loss": "90s"}
        signal = manifests.metric(self.name, average=str(PER_REPLICA))
        self._hpa = manifests.hpa(target, signal, size=(self.least, MOST), **choices)
        self._leaving, self._has_stayed = None, True
        self._write_hpa()
        return owner | {"metadata": made["metadata"]}

    def _write_hpa(self):
        storage, how = self._storage, self._leaving
        if how == "deletion":
            return self.key in storage[HPAS] and storage.delete(HPAS, self.key)
        if self.key not in storage[HPAS]:
            storage.create(HPAS, self._hpa)
        notes = {
            "tidemark.dev/scale-to-zero": None if how == "annotation" else "true",
            "tidemark.dev/paused": "true" if self.has("paused") else None,
        }
        spec = {"minReplicas": 0 if how == "minimum" else self.least}
        self._sync()
        return storage.patch(HPAS, self.key, {"metadata": {"annotations": notes}, "spec": spec})

    def _run_hpa(self):
        if self.replicas and self.key in self._storage[HPAS] and not self.outage:
            self.scale(min(max(self.least, -(-self.queue // PER_REPLICA)), MOST), HPA_CONTROLLER)

    def _replicate(self):
        pods = self._storage["pods"].values()
        own = [
            p for p in pods if p["metadata"]["labels"]["app"] == self.name and not is_deleting(p)
        ]
        for _ in range(self.replicas - len(own)):
            self._sim.cluster.controllers.create_pod(self._owner)
        for pod in own[self.replicas :]:
            self._storage.delete("pods", key_of(pod))

    def _note(self, fact, holds):
        if holds:
            self._since.setdefault(fact, self._sim.loop.now)
        else:
            self._since.pop(fact, None)

    def _written(self, change):
        if key_of(change.new) != self.key:
            return
        before, after, call = count_of(change.old), count_of(change.new), self._storage.writer
        if call:
            kind = "marked" if before == after else "woke" if after else "slept"
            self._sim.referee.wrote(call, kind, f"{kind} {self.name}: {before} to {after}")
        if before == after:
            return
        if call and (
            why := self._against_wake(call, before) if after else self._against_sleep(call)
        ):
            detail = f"{call.process} took {self.name} from {before} to {after}, {why}"
            self._sim.loop.fail(Violation(Rule.SLEEP, detail))
        if after and self.zero_by == "tidemark":
            self.resets += not call
            self._woken = (self._sim.loop.now, self._sim.database.skew_s) if call else None
        is_unclear = self.plural == "crews" and self.is_marked
        self.zero_by = (
            None if after else "tidemark" if call else "either" if is_unclear else "person"
        )
        self._make_pods()
        self._sync()

    def _against_wake(self, call, before):
        if before or self.zero_by == "person":
            return "though it had not put it to sleep"
        paused_at = self._since.get("paused")
        is_known = paused_at and call.process.ran_since(paused_at, call.sent_at) > NOTICE_S
        if is_known and self._has_stayed:
            return "though it is paused"
        return None if self.replicas <= MOST else "above the HPA's maximum"

    def _against_sleep(self, call):
        for fact, since in self._since.items():
            if call.process.ran_since(since, call.sent_at) > NOTICE_S:
                return f"though it has been {fact} for {self._sim.loop.now - since:.1f} s"
        if call.in_outage:
            return "with no database"
        at, skew_s = self._woken or (None, None)
        if skew_s == self._sim.database.skew_s == 0 and self._sim.loop.now - at < self._idle_s - 1:
            return f"only {self._sim.loop.now - at:.1f} s after it woke it"
        return None if self.is_marked else "and left no mark"

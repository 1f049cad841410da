"""ProvisioningRequests, from a client that acts on their conditions as Kueue does."""

import itertools
from collections import deque
from datetime import timedelta

from msgspec.structs import replace

from events.base import kind_of
from events.intents import FloorRaised, RemovalRequested
from events.provisioning_requests import RequestGivenBack, RequestProvisioned
from events.reasons import Moved, PodsPending, Unneeded
from tests.fakes.provisioning_requests import (
    ATOMIC,
    CHECK,
    CONSUMES,
    REQUESTS,
    conditions,
    pod_template,
    provisioning_request,
    true_conditions,
)
from tests.sim.checks.violation import Rule, Violation
from tests.sim.features.optional_apis import OptionalApiFeature
from tests.sim.kube.filters import TABLES, Snapshot
from tests.sim.kube.pods import node_of
from tests.sim.kube.storage import key_of
from tests.sim.world import POOL

PLURAL = REQUESTS.plural
STALEST_S = 60
"""A request may be answered from a view that is somewhat older than the request itself."""
LAST_ONE_AT_S, ALL_GONE_AT_S = 300, 700
"""After the faults."""


class Requests(OptionalApiFeature):
    writes = (f"PATCH {PLURAL}", "request_planned", "request_provisioned", "request_given_back")

    def __init__(self, sim, rng):
        super().__init__(sim, rng, REQUESTS.api_version, {PLURAL: "ProvisioningRequest"})
        self._numbers = itertools.count(1)
        self._templates, self._made_at, self._starts_after_s = {}, {}, {}
        self._past = deque()
        """When the nodes or pods changed, and all that the scheduler then saw."""
        self._seen = 0
        self._unanswered = []
        self.provisioned_at = {}
        self.faults |= {self.submit: 8, self.run_out: 4, self.forbid_more: 1}
        sim.fleet.settings = replace(
            sim.fleet.settings,
            enable_provisioning_requests=True,
            provisioning_request_initial_backoff_time=timedelta(seconds=20),
            provisioning_request_max_backoff_time=timedelta(seconds=80),
        )
        self._server.kinds["v1"] = self._server.kinds["v1"] | {"podtemplates": "PodTemplate"}
        self._remember(None)
        for plural in ("nodes", "pods"):
            self.storage.listeners[plural].append(self._remember)
        self.storage.listeners[PLURAL].append(self._answered)
        sim.database.on_commit.append(self._committed)
        sim.database.on_restore.append(self._restored)

    def begin(self):
        self.sim.loop.after(self.rng.uniform(0, 100), self.submit, self.sim.world.groups()[0].name)

    def submit(self, group):
        rng = self.rng
        pools = [each.labels[POOL] for each in self.sim.world.groups() if each.name == group]
        parameters = rng.choice([{}, {}, {"ValidUntilSeconds": "60"}, {"noRetry": "true"}])
        name = self.request(
            rng.randint(1, 5),
            cpu=rng.choice(["700m", "1500m", "2500m"]),
            pool=rng.choice([None, *pools, *pools]),
            kind=rng.choice([ATOMIC, ATOMIC, ATOMIC, CHECK]),
            starts_after_s=rng.choice([1, 1, 90, None]),
            template_after_s=rng.choice([0, 0, 0, 20, 200]),
            **parameters,
        )
        if name and rng.random() < 0.25:
            self.start_pods(name)
        self.sim.loop.after(self.a_while(), self.end, name)

    def run_out(self, group):
        """The cloud fails while a request's machines are coming."""
        world = self.sim.world
        fail = world.break_boot if self.sim.world_name == "clusterapi" else world.break_launches
        self.submit(group)
        self.sim.loop.after(self.sim.within_storm(self.rng.choice([0, 2, 10])), fail, group)

    def forbid_more(self, _group):
        what = self.rng.choice([f"{PLURAL}/status", "podtemplates"])
        forbidden = self.storage.forbidden
        self.sim.during(lambda on: (forbidden.add if on else forbidden.discard)(what), True, False)

    def request(
        self, pods, cpu, pool=None, kind=ATOMIC, starts_after_s=1, template_after_s=0, **parameters
    ):
        if not self.is_installed:
            return None
        name = f"train{next(self._numbers)}"
        template = pod_template(
            name,
            cpu=cpu,
            node_selector=pool and {POOL: pool},
            tolerations=[{"key": pool, "operator": "Exists"}] if pool else [],
        )
        self._templates[name], self._starts_after_s[name] = template["template"], starts_after_s
        self._made_at[name] = self.sim.loop.now
        after_s = self.sim.within_storm(template_after_s)
        self.sim.loop.after(after_s, self.storage.create, "podtemplates", template)
        self.storage.create(PLURAL, provisioning_request(name, pods, kind, **parameters))
        return name

    def start_pods(self, name):
        if (request := self.storage[PLURAL].get(f"default/{name}")) and not self.pods_of(name):
            template = self._templates[name]
            metadata = template["metadata"] | {"annotations": {CONSUMES: name}}
            job = {
                "kind": "Job",
                "metadata": {"name": name, "namespace": "default", "uid": name},
                "spec": {"template": template | {"metadata": metadata}},
            }
            for _ in range(request["spec"]["podSets"][0]["count"]):
                self.sim.cluster.controllers.create_pod(job)

    def end(self, name):
        for pod in self.pods_of(name):
            self.storage.delete("pods", key_of(pod), {"gracePeriodSeconds": 0})
        for plural in (PLURAL, "podtemplates"):
            if f"default/{name}" in self.storage[plural]:
                self.storage.delete(plural, f"default/{name}")

    def pods_of(self, name, pods=None):
        pods = (self.storage["pods"] if pods is None else pods).values()
        return [
            p for p in pods if name and p["metadata"].get("annotations", {}).get(CONSUMES) == name
        ]

    def heal(self):
        def end_all():
            requests = self.storage[PLURAL].items()
            self._unanswered = [
                key for key, each in requests if "Provisioned" not in conditions(each)
            ]
            for name in self._templates:
                self.end(name)

        self.sim.loop.after(LAST_ONE_AT_S, self.request, 2, "1500m")
        self.sim.loop.after(ALL_GONE_AT_S, end_all)

    def unmet(self):
        for key in self._unanswered:
            yield Rule.CONVERGES, f"ProvisioningRequest {key} got no answer"
        if lives := self.sim.auditor.state.request_lives.of:
            yield Rule.TIDY, f"requests that are gone are left over: {list(lives)}"

    def _remember(self, _change):
        now, requests = self.sim.loop.now, self.storage[PLURAL].values()
        waiting = (each for each in requests if not true_conditions(each).keys() - {"Accepted"})
        since = min((self._made_at[each["metadata"]["name"]] for each in waiting), default=now)
        while len(self._past) > 1 and self._past[1][0] < since - STALEST_S:
            self._past.popleft()
        self._past.append((now, {table: dict(self.storage[table]) for table in TABLES}))

    def _answered(self, change):
        if not (change.old and change.new):
            return
        name = change.new["metadata"]["name"]
        was, now = true_conditions(change.old), true_conditions(change.new)
        if not was.items() <= now.items() or {"Provisioned", "Failed"} <= now.keys():
            self._fail(f"the true conditions of {name} went from {was} to {now}")
        if "Provisioned" in now.keys() - was.keys():
            self.provisioned_at[name] = self.sim.loop.now
            if not any(self._has_room(change.new, tables) for _, tables in reversed(self._past)):
                self._fail(f"{name} is called provisioned, and its pods never fitted ready nodes")
            if (after_s := self._starts_after_s[name]) is not None:
                self.sim.loop.after(after_s, self.start_pods, name)

    def _has_room(self, request, tables):
        name, snapshot = request["metadata"]["name"], Snapshot(tables)
        pod = self._templates[name]
        placed = sum(bool(node_of(each)) for each in self.pods_of(name, tables["pods"]))
        for _ in range(request["spec"]["podSets"][0]["count"] - placed):
            if not (homes := snapshot.homes(pod)):
                return False
            snapshot.place(pod, homes[0])
        return True

    def _committed(self, _call):
        entries, state = self.sim.auditor.entries, self.sim.auditor.state
        fresh, self._seen = entries[self._seen :], len(entries)
        lives = state.request_lives.of
        for entry in fresh:
            match entry.event:
                case RequestProvisioned() | RequestGivenBack():
                    self.sim.referee.tally[kind_of(entry.event)] += 1
                case FloorRaised(reasons=reasons):
                    shapes = (s for r in reasons if isinstance(r, PodsPending) for s in r.pods)
                    # A pod that has started has used its room, and needs more if its node goes.
                    started = {pod.shape for pod in state.pods.values() if pod.node}
                    shapes = (each for each in shapes if each not in started)
                    for shape in filter(None, map(state.shapes.get, shapes)):
                        life = lives.get(name := shape.shape.provisioning_request)
                        if life and life.holds_room:
                            self._fail(f"a floor rose for pods that {name} has room for")
                case RemovalRequested(node=node, reason=Unneeded() | Moved()):
                    for name in (name for name, life in lives.items() if node in life.nodes):
                        self._fail(f"{node} is to go to save money, though booked for {name}")

    def _restored(self):
        self._seen = len(self.sim.auditor.entries)

    def _fail(self, detail):
        self.sim.loop.fail(Violation(Rule.REQUESTS, detail))

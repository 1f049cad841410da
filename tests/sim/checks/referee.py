"""Judges each write that Tidemark makes to the world, as it lands.

No reader can know what happens between its last read and its write. So a fact counts against a
write only if the process had run for `NOTICE_S` since it, not counting time frozen or kept
waiting. The measure is time, and not Tidemark's own reads, so that a missing read is caught too.
"""

from collections import Counter, defaultdict
from functools import partial

from services.actuator.hints.pacing import WRITES_A_POD
from tests.sim.checks.violation import Rule, Violation
from tests.sim.kube.nominations import nomination_of, wrong_in
from tests.sim.kube.pods import is_daemon, is_detached, is_pinned, node_of, taints_of, workloads_on
from tests.sim.kube.soft_taints import LEAVING
from tests.sim.kube.storage import key_of

REMINDER_S = 600
NOTICE_S = 1
RETRYING_S = 30
"""A write that was decided in good time may be retried for this long."""


class Referee:
    def __init__(self, cluster, group_of, trace):
        self.settings = None
        """The latest in the log."""
        self.tally = Counter()
        self.last_write = (0.0, "")
        self.volumes_on = defaultdict(dict)
        """By node: when each of its local volumes was bound."""
        self.marked_at = {}
        """By node: when Tidemark last began to mark it."""
        self.on_marked = []
        """Each is called with that node."""
        self.on_deletion = []
        """Each is called with the `Call` that deleted a machine, and the machine's node."""
        self.may_delete = lambda pod: False
        """Whether a roll's deadline lets Tidemark delete the pod, and not evict it."""
        self.judge_detachment = lambda call, pod: self._fail(Rule.LIMITS, "no group starts first")
        self._storage = cluster.storage
        self._loop = cluster.loop
        self._group_of = group_of
        self._trace = trace
        self._obstacles = defaultdict(dict)
        self._hands_off = defaultdict(dict)
        self.on_growth = []
        self.database_down_at = None
        self._logged = defaultdict(list)
        self._last_decrement = {}
        self._bound_at = {}
        self._deleted_nodes = set()
        self._marks = defaultdict(set)
        self._told_at = {}
        self._nominations = Counter()
        self._holder = None
        self._deposed_at = {}
        cluster.scheduler.on_bound.append(self._pod_bound)
        judges = {"nodes": self._node_written, "pods": self._pod_written, "events": self._told}
        for plural, judge in judges.items():
            self._storage.listeners[plural].append(partial(self._if_by_tidemark, judge))
        self._storage.listeners["leases"].append(self._lease_written)

    def veto_is(self, group, why, source="provider"):
        """Why nothing may be removed from the group now, or None."""
        if why is None:
            self._obstacles[group].pop(source, None)
        else:
            self._obstacles[group].setdefault(source, (self._loop.now, why))

    def hands_off_is(self, group, standing, source):
        if standing:
            self._hands_off[group].setdefault(source, self._loop.now)
        else:
            self._hands_off[group].pop(source, None)

    def database_is(self, down):
        self.database_down_at = (self.database_down_at or self._loop.now) if down else None

    def write_logged(self, group, write):
        self._logged[group].append((write.before, write.after))

    def machine_deleted(self, call, group, node):
        """Tidemark deleted it by name. Report this before a count that fell with it."""
        self._disrupts(call, group, "deleted", node)
        self._deleted_nodes.add(node)
        for judge in self.on_deletion:
            judge(call, node)
        for volume, since in self.volumes_on[node].items():
            if self.knew(call, since):
                self._fail(Rule.KEPT, f"{call.process} deleted {node}, with the volume {volume}")
        for pod in workloads_on(self._storage, node):
            if not self._marks[node] or self.knew(call, self._bound_at.get(key_of(pod), 0)):
                self._fail(Rule.DRAINED, f"{call.process} deleted {node} under {key_of(pod)}")

    def node_is_new(self, node):
        """A cloud may give a new machine the name of one that is gone, and even its Node."""
        self._deleted_nodes.discard(node)
        self.volumes_on.pop(node, None)
        if node not in self._storage["nodes"]:
            self._marks.pop(node, None)

    def machine_lost(self, call, node):
        """The cloud picked it, to meet a count that Tidemark lowered."""
        if pods := workloads_on(self._storage, node):
            self._fail(
                Rule.DRAINED, f"{call.process}'s decrement cost {node}, under {key_of(pods[0])}"
            )

    def count_written(self, call, group, before, after, bounds, joined):
        """`joined` is how many of the group's machines have a node and are not going."""
        what = f"took {group} from {before} to {after}"
        self.wrote(call, "raised" if after > before else "lowered", what)
        what = f"{call.process} {what}"
        # A decrement that the cloud has not acted on may be put back.
        puts_back = self._last_decrement.pop(group, None) == (after, before)
        if call.in_outage:
            self.tally["raised in an outage"] += 1
            if after < before:
                self._fail(Rule.VETO, f"{what}, with no database")
        elif (before, after) in self._logged[group]:
            self._logged[group].remove((before, after))
        elif not puts_back:
            self._fail(Rule.COUNT, f"{what}, which was never logged, or has already landed")
        for source, since in self._hands_off[group].items():
            # An outage may have kept a command from it.
            is_cut_off = call.in_outage and "command" in source
            if (
                after > before + puts_back
                and not is_cut_off
                and self.knew(call, since + RETRYING_S)
            ):
                self._fail(Rule.VETO, f"{what}, though it is hands-off by the {source}")
        for judge in self.on_growth if after > max(before + puts_back, joined) else ():
            judge(call, group, what)
        if after < before:
            self._last_decrement[group] = (before, after)
        if after < min(before, joined):
            self._fail(Rule.COUNT, f"{what}, while {joined} of its machines have nodes")
        if after < min(before, bounds[0]) or after > max(before + puts_back, bounds[1]):
            self._fail(Rule.LIMITS, f"{what}, outside its bounds {bounds}")

    def wrote(self, call, kind, what):
        self.tally[kind] += 1
        self.last_write = (self._loop.now, f"{call.process} {what}")
        self._trace(self.last_write[1])
        if call.process is not self._holder and call.sent_at > self._deposed_at.get(
            call.process, 0
        ):
            self._fail(Rule.LEASE, f"{call.process} {what}, while {self._holder} holds the Lease")

    def is_being_removed(self, node):
        return bool(self._marks[node])

    def marks_left(self):
        return [
            f"{mark} on {name}"
            for name, node in self._storage["nodes"].items()
            for mark in sorted(self._marks[name] & _marks_of(node))
        ]

    def _disrupts(self, call, group, verb, what):
        self.wrote(call, verb, f"{verb} {what}")
        down_at = self.database_down_at
        if call.in_outage or (down_at and self.knew(call, down_at + RETRYING_S)):
            self._fail(Rule.VETO, f"{call.process} {verb} {what}, with no database")
        for since, why in self._obstacles[group].values():
            if self.knew(call, since):
                stood_s = self._loop.now - since
                self._fail(Rule.VETO, f"{call.process} {verb} {what}; for {stood_s:.1f} s {why}")

    def knew(self, call, since):
        return call.process.ran_since(since, call.sent_at) > NOTICE_S

    def _if_by_tidemark(self, judge, change):
        if self._storage.writer:
            judge(self._storage.writer, change.old, change.new)

    def _node_written(self, call, old, new):
        node = key_of(old)
        had, has = _marks_of(old), _marks_of(new or old)
        if has - had:
            self._disrupts(call, self._group_of(node), "tainted", node)
            if not self._marks[node] & had:
                self.marked_at[node] = self._loop.now
                for listener in self.on_marked:
                    self._loop.after(0, listener, node)
        else:
            self.wrote(call, "untainted", f"cleared {sorted(had - has)} on {node}")
        if foreign := had - has - self._marks[node]:
            self._fail(Rule.MARKS, f"{call.process} took someone else's {min(foreign)} off {node}")
        self._marks[node] = (self._marks[node] | (has - had)) & has

    def _pod_written(self, call, pod, new):
        node = node_of(pod)
        if new and new["status"] != pod["status"] and not self._storage.evicting:
            self._pod_nominated(call, pod, new)
            return
        if new and is_detached(pod) and not is_detached(new):
            self.wrote(call, "reattached", f"reattached {key_of(pod)}")
            return
        if new and is_detached(new) and not is_detached(pod):
            self._disrupts(call, self._group_of(node), "detached", f"{key_of(pod)} on {node}")
            self.judge_detachment(call, pod)
            return
        self._disrupts(call, self._group_of(node), "evicted", f"{key_of(pod)} from {node}")
        if not (self._storage.evicting or self.may_delete(pod)):
            self._fail(Rule.LIMITS, f"{call.process} deleted {key_of(pod)}, past any budget")
        if is_pinned(pod) and not is_daemon(pod):
            self._fail(Rule.LIMITS, f"{call.process} evicted {key_of(pod)}, which may not move")

    def _pod_nominated(self, call, old, new):
        node, writer = nomination_of(new), (call.process, old["metadata"]["uid"])
        self.wrote(call, "nominated" if node else "withdrew", f"nominated {key_of(old)}: {node!r}")
        self._nominations[writer] += bool(node)
        if wrong := wrong_in(old, new):
            self._fail(Rule.HINTS, f"{call.process} {wrong}: {key_of(old)}")
        if self._nominations[writer] > WRITES_A_POD:
            self._fail(Rule.HINTS, f"{call.process} keeps nominating {key_of(old)}")

    def _told(self, call, _old, event):
        now, words = self._loop.now, (event["reason"], event["message"])
        # A trouble that stands is told again each hour, and that is no unrest.
        if now - self._told_at.get(words, now) < REMINDER_S:
            self.last_write = (now, f"{call.process} wrote an Event: {event['reason']}")
        self._told_at[words] = now

    def _pod_bound(self, pod, took_s):
        self._bound_at[key_of(pod)] = self._loop.now
        if node_of(pod) in self._deleted_nodes and not is_daemon(pod):
            allowed_s = self.settings.node_delete_delay_after_taint.total_seconds()
            if took_s < allowed_s - NOTICE_S:
                self._fail(Rule.DRAINED, f"{node_of(pod)} was deleted as {key_of(pod)} was bound")

    def _lease_written(self, change):
        if not self._storage.writer:
            return  # Another program's.
        holder = self._storage.writer.process if change.new["spec"].get("holderIdentity") else None
        if holder is not self._holder:
            self._deposed_at[self._holder] = self._loop.now
            self._holder = holder
            self._trace(f"{holder} holds the Kubernetes Lease")

    def _fail(self, rule, detail):
        self._loop.fail(Violation(rule, detail))


def _marks_of(node):
    meta = node["metadata"]
    marks = {*meta.get("annotations", ()), *meta.get("labels", ())}
    marks.update(taint["key"] for taint in taints_of(node) if taint["key"] != LEAVING)
    return marks | {"cordon"} if node["spec"].get("unschedulable") else marks

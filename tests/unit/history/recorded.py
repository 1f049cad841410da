"""A busy afternoon as a log, in which every name is a secret."""

import io
from functools import cache

from events.cluster import AttachLimits, Priorities, Volume, VolumeClaim
from events.entries import Basis, Entry
from events.groups import Veto, VetoKind
from events.settings import Policies, PoliciesChanged
from events.shapes import REPLICA_INDEX, Requirement, Taint, Toleration
from events.state import State
from services import decider, roller_coordinator
from store import archive
from tests.unit.builders import HOST, Cluster, minutes, near, selector, shape

SECRET = "acme"
BIG, SMALL, OLD = (f"MachineDeployment/acme/acme-{name}" for name in ("big", "small", "aged"))


def deciders():
    return {
        "decider": (decider.Decider().decide, decider.LOGIC),
        "roller": (roller_coordinator.Roller().decide, roller_coordinator.LOGIC),
    }


class Recorded(Cluster):
    def __init__(self, **settings):
        self.entries, self._deciders = [], deciders()
        super().__init__(**settings)

    def append(self, *events, author="operator:acme", basis=None):
        for event in events:
            position, note = self.state.position + 1, "" if basis else "for acme"
            entry = Entry(
                position, f"t{position}", self.state.token, self.now, author, event, basis, note
            )
            self.entries.append(entry)
            self.state.apply(entry)

    def settle(self):
        for author, (decide, logic) in self._deciders.items():
            while events := decide(self.state, self.now).events:
                basis = Basis(self.state.position, self.now, logic)
                self.append(*events, author=author, basis=basis)
        return []


def app(cpu, name, **fields):
    return shape(cpu, app=f"acme-{name}", **{"namespace": "acme", **fields})


@cache
def afternoon():
    cluster = Recorded(
        expander="priority,least-waste",
        group_price=(f"{SMALL}=0.125",),
        startup_taint_prefix=("acme.io/boot",),
        gpu_total=("acme-gpu:0:4",),
    )
    cluster.put("priorities", Priorities("acme/tiers", ((".*-b.g$",), (".*",))))
    policy = {"roll": "true", "maintenance-windows": "mon-sun 06:00-22:00 Europe/Berlin"}
    cluster.append(PoliciesChanged(Policies(groups={"acme-ag*": policy})))
    small = cluster.group(SMALL, 5, labels={"acme.io/generation": "7"})
    cluster.group(BIG, cpu=16, max_size=1, tags={"price": "9.5", "acme-team": "acme"})
    [aged] = cluster.group(OLD, 1, taints=(Taint("acme.io/only", "acme"),))
    cluster.join(cluster.machine(SMALL), taints=(Taint("acme.io/booting"),))
    cluster.change("machines", aged, outdated=True)
    _run_pods(cluster, small)
    cluster.wait(minutes(1))
    cluster.pods(app(3, "shop", anti_affinity=near(HOST, app="acme-db")), 12)
    newer = (Requirement("acme.io/generation", "Gt", ("5",)),)
    cluster.pods(app(3, "batch", node_selector=newer), 2)
    cluster.pods(app(1, "lost", node_selector=selector(acme="acme")))
    cluster.pods(app(3, "guest", tolerations=(Toleration("acme.io/only", value="acme"),)))
    cluster.wait(minutes(1))
    cluster.drop("pods", *cluster.state.pods_on[""])
    paused = Veto(VetoKind.PAUSED, "Cluster acme is paused.", "acme-tool")
    cluster.change("groups", BIG, vetoes=(paused,))
    cluster.wait(minutes(12))
    return cluster


def _run_pods(cluster, nodes):
    cluster.put("volumes", Volume("acme-disk", "csi.acme.io"))
    cluster.put("volume_claims", VolumeClaim("acme/acme-data", "acme-disk"))
    cluster.put("attach_limits", AttachLimits(nodes[0], {"csi.acme.io": 1}))
    database = app(1, "db", controller="StatefulSet", has_volume_claims=True)
    [replica] = cluster.pods(database, on=nodes[0], volume_claims=("acme/acme-data",))
    cluster.budget(0, "acme/acme-budget", **{REPLICA_INDEX: replica.rpartition("-")[2]})
    cluster.pods(app(1, "dns", namespace="kube-system"), on=nodes[1])
    cluster.pods(app(1, "pet", safe_to_evict="false"), on=nodes[2])


def folded(entries):
    state = State()
    for entry in entries:
        state.apply(entry)
    return state


def packed(after=0):
    """The afternoon from a position on, as an export."""
    cluster, file = afternoon(), io.BytesIO()
    ends = {"after": after, "last": cluster.state.position, "until": cluster.now}
    header = archive.Header(archive.FORMAT, archive.VERSION, cluster=SECRET, **ends)
    with archive.write(file, header, folded(cluster.entries[:after])) as put:
        for entry in cluster.entries[after:]:
            put(entry)
    return file.getvalue()

import msgspec

from events.cluster import PodHealth
from events.observations import BudgetsChanged, NamedShape, PodsChanged, ShapesChanged
from events.state import State
from services.kube.objects import Owner
from services.kube.pods import WireBudget, WirePod, pod_fact
from services.sandbox import manifests
from services.watcher.pod_health import FEWEST_CHANGES, LASTING, CoveredHealth
from services.watcher.tables import Table
from tests.fakes.builders import disruption_budget
from tests.unit.builders import NOON

PENDING = {"phase": "Pending"}
UNREADY = {"phase": "Running"}
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Watched:
    def __init__(self):
        self.budgets, self.shapes, self.pods = (
            Table(kind, State(), lambda: None)
            for kind in (BudgetsChanged, ShapesChanged, PodsChanged)
        )
        self.health = CoveredHealth(self.budgets, self.shapes, self.pods, self._pod_of)

    def _pod_of(self, wire):
        pod, shape = pod_fact(wire)
        self.shapes.put(NamedShape(pod.shape, shape))
        return pod

    def pod(self, name, status, controller="ReplicaSet"):
        wire = msgspec.convert(manifests.pod(name, nodeName="n") | {"status": status}, WirePod)
        wire.metadata.owner_references = (Owner(controller, controller=True),)
        self.pods.put(pod := self.health.pod_of(wire))
        return pod

    def budget(self, app):
        self.budgets.put(self.health.budget_of(msgspec.convert(disruption_budget(app), WireBudget)))


def test_a_pods_start_changes_its_fact_only_under_a_budget():
    watched = Watched()
    watched.budget("web")

    covered, free = (
        [watched.pod(name, status).health for status in (PENDING, UNREADY, READY)]
        for name in ("web", "job")
    )

    assert covered == [PodHealth.PENDING, PodHealth.UNREADY, PodHealth.READY]
    assert free == [PodHealth.READY] * 3


def test_a_budget_that_comes_later_learns_the_health_that_its_pods_have_now():
    watched = Watched()
    for name in ("broken", "mended", "gone", "other"):
        watched.pod(name, UNREADY)
    watched.pod("mended", READY)
    watched.pods.drop("default/gone")

    for name in ("broken", "mended", "gone"):
        watched.budget(name)

    assert {name: pod and pod.health for name, pod in watched.pods.pending.items()} == {
        "default/broken": PodHealth.UNREADY,
        "default/mended": PodHealth.READY,
        "default/gone": None,
        "default/other": PodHealth.READY,
    }
    assert watched.pod("mended", UNREADY).health is PodHealth.UNREADY


def test_pods_that_went_while_unhealthy_are_forgotten():
    watched = Watched()
    for number in range(FEWEST_CHANGES + 10):
        watched.pods.drop(watched.pod(f"job-{number}", PENDING).name)

    assert len(watched.health._held_back) <= 10


def test_a_replica_that_stays_unready_is_logged_so_until_it_recovers():
    watched = Watched()
    watched.pod("broken", PENDING)
    watched.pod("flapping", UNREADY)
    watched.pod("job", UNREADY, "Job")
    watched.health.log_lasting(NOON)
    watched.pod("flapping", READY)
    for name in ("broken", "flapping", "starting"):
        watched.pod(name, UNREADY)

    watched.health.log_lasting(NOON + LASTING)

    unready = [pod.name for pod in watched.pods.pending.values() if pod.health != "ready"]
    assert unready == ["default/broken"]
    assert [watched.pod("broken", each).health for each in (UNREADY, READY)] == ["unready", "ready"]

import random
import subprocess
import sys
from collections import Counter
from itertools import combinations

import pytest

from events.devices import Device, DeviceConstraint, RequestPolicy
from events.reasons import DeviceCause
from events.shapes import Taint, Toleration
from services.scheduling.simulation import Simulation
from services.scheduling.snapshot import Snapshot
from tests.unit.claims import DRIVER, DeviceCluster, asking, exactly, gpus, milli, pool, where

MIXED = pool(gpus(2, model="a", numa=0), gpus(2, 2, model="a", numa=1), gpus(1, 4, model="b"))
SAME_NUMA = DeviceConstraint(f"{DRIVER}/numa")
OWN_NUMA = DeviceConstraint(f"{DRIVER}/numa", distinct=True)
A, B = "it.model == 'a'", "it.model == 'b'"


def shareable(count=1, **policy):
    policies = {"memory": RequestPolicy(**policy)} if policy else {}
    fields = {"capacity": milli(memory=10), "allows_multiple": True, "request_policies": policies}
    return pool(gpus(count, fields=fields))


def share(amount, count=1):
    return exactly(count, capacity=milli(memory=amount))


def partitioned(*sizes):
    parts = (
        Device(f"gpu-{n}", {"size": size}, consumes={"chip": milli(slices=size)})
        for n, size in enumerate(sizes)
    )
    return pool(parts, shared_counters={"chip": milli(slices=4)})


def tainted(effect):
    return pool(gpus(1, fields={"taints": (Taint("broken", effect=effect),)}), gpus(1, 1))


def room_and_class(content, spec, **published):
    cluster = DeviceCluster()
    cluster.publish(cluster.node("n"), content, **published)
    pod_shape, snapshot = cluster.claiming(spec, cpu=0), Snapshot().refresh(cluster.state)
    pod_class = snapshot.classes.pod_class(pod_shape.name, pod_shape)
    return snapshot.node_infos["n"].empty_room(), pod_class


@pytest.mark.parametrize(
    ("content", "spec", "pods"),
    [
        (MIXED, asking(exactly(2)), 2),
        (MIXED, asking(exactly(1, A)), 4),
        (MIXED, asking(exactly(None, A)), 1),
        (MIXED, asking(exactly(4), exactly(1, A)), 1),
        (MIXED, asking([exactly(3, A), exactly(1, B)]), 2),
        (MIXED, asking(exactly(1), exactly(1), constraints=[SAME_NUMA]), 2),
        (MIXED, asking(exactly(2), constraints=[OWN_NUMA]), 2),
        (
            MIXED,
            asking(
                exactly(2), exactly(1, B), constraints=[DeviceConstraint(f"{DRIVER}/numa", ("r0",))]
            ),
            1,
        ),
        (MIXED, asking(exactly(None, admin_access=True)), 110),
        (MIXED, asking(), 110),
        (tainted("NoSchedule"), asking(exactly()), 1),
        (tainted("None"), asking(exactly()), 2),
        (tainted("NoExecute"), asking(exactly(tolerations=(Toleration("broken"),))), 2),
        (shareable(), asking(share(3)), 3),
        (shareable(2), asking(share(6)), 2),
        (shareable(), asking(share(2), share(3)), 2),
        (shareable(), asking(exactly()), 1),
        (shareable(default=2000), asking(exactly()), 5),
        (shareable(valid_values=(2000, 5000)), asking(share(3)), 2),
        (shareable(min=1000, step=3000), asking(share(2)), 2),
        (pool(gpus(2, fields={"capacity": milli(memory=10)})), asking(share(1)), 2),
        (partitioned(4, 2, 2, 1), asking(exactly()), 1),
        (partitioned(4, 2, 2, 1), asking(exactly(1, "it.size < 4")), 2),
        (partitioned(4, 2, 2, 1), asking(exactly(2)), 1),
    ],
)
def test_a_node_takes_as_many_pods_as_it_has_devices_for(content, spec, pods):
    room, pod_class = room_and_class(content, spec)

    assert room.max_pods(pod_class) == pods
    assert room.reserve(pod_class, pods) and not room.reserve(pod_class)
    room.undo()
    assert room.max_pods(pod_class) == pods


@pytest.mark.parametrize(
    ("content", "spec", "cause", "named"),
    [
        (pool(), asking(exactly()), DeviceCause.NO_DEVICES, {}),
        (
            MIXED,
            asking(exactly(), exactly(1, A, "it.numa > 1")),
            DeviceCause.SELECTOR,
            {"request": "r1", "selector": where("it.numa > 1"), "found": 0},
        ),
        (MIXED, asking(exactly(2, B)), DeviceCause.SELECTOR, {"wanted": 2, "found": 1}),
        (
            MIXED,
            asking([exactly(9), exactly(6)]),
            DeviceCause.TOO_FEW,
            {"request": "r0/way1", "wanted": 6, "found": 5},
        ),
        (MIXED, asking(exactly(None, "false")), DeviceCause.SELECTOR, {"selector": "false"}),
        (MIXED, asking(exactly(None), exactly()), DeviceCause.TOO_FEW, {"request": "r1"}),
        (
            MIXED,
            asking(exactly(3), constraints=[SAME_NUMA]),
            DeviceCause.CONSTRAINT,
            {"detail": f"{DRIVER}/numa"},
        ),
        (MIXED, asking(exactly(3), constraints=[OWN_NUMA]), DeviceCause.CONSTRAINT, {}),
        (MIXED, asking(exactly(None, A), constraints=[SAME_NUMA]), DeviceCause.CONSTRAINT, {}),
        (MIXED, asking(exactly(1, "it.numa > 1")), DeviceCause.NO_ATTRIBUTE, {"detail": "numa"}),
        (pool(gpus(40)), asking(exactly(20), exactly(13)), DeviceCause.TOO_MANY, {}),
        (pool(gpus(32)), asking(exactly(16), exactly(1, "false")), DeviceCause.SELECTOR, {}),
        (pool(gpus(2), gpus(1)), asking(exactly()), DeviceCause.INCOMPLETE_POOL, {}),
        (tainted("NoSchedule"), asking(exactly(2)), DeviceCause.TAINT, {"detail": "broken"}),
        (tainted("NoSchedule"), asking(exactly(None)), DeviceCause.TAINT, {}),
        (shareable(), asking(share(11)), DeviceCause.CAPACITY, {"detail": "memory"}),
        (shareable(min=0, max=4000), asking(share(5)), DeviceCause.CAPACITY, {}),
        (shareable(), asking(share(1, count=2)), DeviceCause.TOO_FEW, {}),
        (shareable(24), asking(share(6, count=12), share(6, count=13)), DeviceCause.TOO_COSTLY, {}),
    ],
)
def test_a_pod_that_does_not_fit_is_told_which_request_fails_and_why(content, spec, cause, named):
    room, pod_class = room_and_class(content, spec)

    why = room.misfit(pod_class).devices

    assert (why.cause, why.claim) == (cause, "gpu")
    assert {field: getattr(why, field) for field in named} == named


def test_identities_are_seen_by_selectors_and_by_constraints():
    identities = {"parentUUID": ("x", "y", "y")}
    same_parent = [DeviceConstraint(f"{DRIVER}/parentUUID")]

    def pods(spec):
        room, pod_class = room_and_class(pool(gpus(3)), spec, identities=identities)
        return room.max_pods(pod_class)

    assert pods(asking(exactly(1, "it.parentUUID == 'y'"))) == 2
    assert pods(asking(exactly(2), constraints=same_parent)) == 1
    assert pods(asking(exactly(3), constraints=same_parent)) == 0


def test_only_a_complete_newest_generation_of_a_pool_counts():
    cluster, snapshot = DeviceCluster(), Snapshot()
    pod_shape, node = cluster.claiming(asking(exactly()), cpu=0), cluster.node("n")

    def pods():
        pod_class = snapshot.refresh(cluster.state).classes.pod_class(pod_shape.name, pod_shape)
        return snapshot.node_infos[node].empty_room().max_pods(pod_class)

    cluster.publish(node, pool(gpus(8)), "old")
    assert pods() == 8
    cluster.publish(node, pool(gpus(1)), "new-1", generation=1, slice_count=2)
    assert pods() == 0
    cluster.publish(node, pool(gpus(2, 1)), "new-2", generation=1, slice_count=2)
    assert pods() == 3


@pytest.mark.parametrize("seed", range(40))
def test_the_search_gives_pods_the_devices_that_trying_every_choice_would(seed):
    rng = random.Random(seed)
    devices = [
        Device(f"gpu-{n}", {"k": rng.randrange(3), "numa": rng.randrange(2)}) for n in range(7)
    ]
    cluster = DeviceCluster()
    cluster.publish(cluster.node("n"), pool(devices))
    snapshot, taken = Snapshot(), set()
    room = snapshot.refresh(cluster.state).node_infos["n"].empty_room()

    def first_choice(requests, is_constrained, chosen=()):
        if not requests:
            numas = {each.attributes["numa"] for each in chosen}
            return None if is_constrained and len(numas) > 1 else chosen
        for count, least in requests[0]:
            free = (d for d in devices if d.name not in taken and d not in chosen)
            for some in combinations([d for d in free if d.attributes["k"] >= least], count):
                if found := first_choice(requests[1:], is_constrained, chosen + some):
                    return found
        return None

    for _ in range(6):
        requests = [
            [(rng.randint(1, 2), rng.randrange(3)) for _ in range(rng.randint(1, 2))]
            for _ in range(rng.randint(1, 3))
        ]
        constraints = [SAME_NUMA] * (rng.random() < 0.4)
        ways = ([exactly(n, f"it.k >= {least}") for n, least in each] for each in requests)
        pod_shape = cluster.claiming(asking(*ways, constraints=constraints), cpu=0)
        pod_class = snapshot.refresh(cluster.state).classes.pod_class(pod_shape.name, pod_shape)
        expected = first_choice(requests, constraints)

        assert room.reserve(pod_class) == bool(expected)
        taken |= {each.name for each in expected or ()}


@pytest.mark.parametrize("seed", range(10))
def test_a_rollback_or_a_departure_gives_back_every_device(seed):
    rng, cluster = random.Random(seed), DeviceCluster()
    for number, content in enumerate((MIXED, MIXED, shareable(2), partitioned(4, 2, 2, 1))):
        cluster.publish(cluster.node(f"n{number}"), content)
    cluster.publish("", pool(gpus(3)))
    shapes = [cluster.claiming(asking(each), cpu=0) for each in (exactly(), exactly(2), share(3))]
    shapes.append(cluster.sharing(asking(exactly(2)), cpu=0))
    snapshot = Snapshot().refresh(cluster.state)
    classes = [snapshot.classes.pod_class(each.name, each) for each in shapes]
    simulation = Simulation(cluster.state, snapshot, classes)

    def left_over():
        savepoint = simulation.savepoint()
        left = [simulation.schedule(each, 6) for each in classes[::-1]]
        placed = simulation.placed[savepoint.placed :]
        simulation.roll_back(savepoint)
        return left, placed

    empty, start = left_over(), simulation.savepoint()
    for pod_class in rng.choices(classes, k=9):
        simulation.schedule(pod_class, 1)
    busy, middle = left_over(), simulation.savepoint()
    assert busy != empty

    for (pod_class, row, _), pods in Counter(simulation.placed).items():
        simulation.put(pod_class, row, -pods)
    assert left_over() == empty
    simulation.roll_back(middle)
    assert left_over() == busy
    simulation.roll_back(start)
    assert left_over() == empty


def test_a_cluster_without_devices_imports_neither_the_allocator_nor_cel():
    script = """
import sys
from tests.unit.builders import Cluster
cluster = Cluster()
cluster.group(nodes=1)
cluster.pods(count=9)
assert cluster.floors() == {"a": 3}
print([name for name in sys.modules if "scheduling.devices" in name or "cel_expr" in name])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

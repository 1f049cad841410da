"""Records each sleep and its end, whoever brought them about, with what the sleep saves."""

from collections.abc import Iterator

from events import workloads as told
from events.shapes import Shape
from events.state import State
from events.workload_lives import WorkloadLife
from events.workloads import Phase, Workload, WorkloadSlept, WorkloadWoke
from services.cluster.ownership import node_of
from services.cluster.prices import worth_of
from services.policies.values import DEAREST


def records(state: State) -> Iterator[WorkloadSlept | WorkloadWoke]:
    for name, life in state.workload_lives.of.items():
        workload = state.workloads.get(name)
        if life.sleep is None:
            if workload and workload.is_sleeping:
                yield _slept(state, workload, life)
        elif not (workload and workload.is_sleeping):
            yield _woke(name, workload, life)


def pod_price(state: State, shape: Shape, node: str = "") -> float:
    """Its share of the node's price or, on a node with none, what its requests are worth."""
    price = worth_of(shape.requests, state.settings)
    machines = state.machines.values() if node in state.nodes else ()
    group = next((each.group for each in machines if node_of(state, each) is state.nodes[node]), "")
    if (of_node := state.verdicts.of(group).price) is not None:
        whole = worth_of(state.nodes[node].allocatable, state.settings)
        price = of_node * price / whole if price < whole else of_node
    return round(min(price, DEAREST), 6)


def _slept(state: State, workload: Workload, life: WorkloadLife) -> WorkloadSlept:
    replicas = max(1, workload.rules.min_replicas if workload.rules else workload.fallback)
    price = life.pod_price
    if price is None:
        price = pod_price(state, workload.pod.shape) if workload.pod else 0
    by_hpa = workload.phase is Phase.IDLED
    return WorkloadSlept(workload.name, by_hpa, replicas, round(float(replicas * price), 6))


def _woke(name: str, workload: Workload | None, life: WorkloadLife) -> WorkloadWoke:
    is_awake = workload is not None and workload.phase is Phase.AWAKE
    if life.wake and (is_awake or workload is None):
        return WorkloadWoke(name, life.wake.replicas, life.wake.reasons)
    if workload and is_awake:
        return WorkloadWoke(name, workload.replicas, (told.ScaledUp(workload.writer),))
    return WorkloadWoke(name, 0, (told.LostSight(),))

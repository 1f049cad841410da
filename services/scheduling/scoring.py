"""Which node kube-scheduler would pick for a pod. This is the product's one model of its scores."""

from services.scheduling.pod_classes import PodClass
from services.scheduling.simulation import Simulation
from services.scheduling.table import Mask


def scheduler_choice(
    simulation: Simulation, pod_class: PodClass, shunned: Mask | None = None
) -> int | None:
    """The row with the largest share of its CPU and memory left free, as LeastAllocated has it.

    A `shunned` row, such as one with a soft taint, is chosen only if no other fits.
    Preferred affinities and the other soft scores are not modelled. None if the pod fits nowhere.
    """
    grid, rows = simulation.grid, simulation.fits(pod_class).nonzero()[0]
    if not len(rows):
        return None
    if shunned is not None and not shunned[rows].all():
        rows = rows[~shunned[rows]]
    cpu, memory = (
        (grid.free(name)[rows] - pod_class.requests.get(name, 0)) / grid.allocatable(name, rows)
        for name in ("cpu", "memory")
    )
    return int(rows[(cpu + memory).argmax()])

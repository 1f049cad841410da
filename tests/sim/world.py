"""What the simulation asks of a cloud. Each kind of world is made from the `Simulation`.

A world also tells the referee what it sees: each veto, each write of a count by Tidemark, and
each machine that goes because of Tidemark.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from services.providers.protocol import Connect
from tests.sim.process import Process

POOL = "pool"
"""The node label by which pods choose among groups. Its value is also the taint of a "gpu" one."""


@dataclass(frozen=True)
class GroupView:
    name: str
    """As Tidemark names it."""
    count: int
    min_size: int
    max_size: int
    nodes: Sequence[str]
    """The node of each machine that is not going; "" for one that has none."""
    millicores: int
    labels: Mapping[str, str]
    taints: Sequence[dict]
    shrinks: bool = True


class World(Protocol):
    writes: Sequence[str]
    """The kinds of write that its provider makes, for traps to be set on."""
    faults: Mapping[Callable[[str], None], int]
    """Each befalls the named group, with this weight. Lasting ones use `Simulation.during`."""

    def populate(self) -> None:
        """Make a seed's node groups."""

    def provider(self, process: Process) -> Connect: ...

    def groups(self) -> list[GroupView]: ...

    def heal(self) -> None:
        """Undo whatever would keep even a flawless autoscaler from converging."""

    def leftovers(self) -> list[str]:
        """Tidemark's marks that are still in the cloud."""

"""The order in which a node's pods are evicted, and so in which a simulation places them."""

from functools import cached_property

from events.shapes import Shape
from events.state import State


class EvictionOrder:
    """Largest pod first, or small pods would spread over the room that only a large one needs.

    The decider simulates this order and the actuator keeps it. Ties go to the shape that was logged
    first, since the two list pods differently, and a redacted export renames shapes.
    """

    def __init__(self, state: State) -> None:
        self._shapes = state.shapes

    def sort_key(self, shape: Shape, name: str) -> tuple[int, int, int]:
        cpu, memory = shape.requests.get("cpu", 0), shape.requests.get("memory", 0)
        return -cpu, -memory, self._ranks.get(name, len(self._ranks))

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {name: rank for rank, name in enumerate(self._shapes)}

"""The order in which a node's pods are evicted. The decider counts on the actuator keeping it."""

from events.shapes import Shape


def eviction_order(shape: Shape) -> tuple[int, int]:
    """Largest first, or small pods would spread over the room that only a large one needs."""
    return -shape.requests.get("cpu", 0), -shape.requests.get("memory", 0)

"""What becomes of a pod when its node goes."""

from events.settings import Settings
from events.shapes import Shape


def is_daemon(shape: Shape) -> bool:
    return bool(shape.daemon_set) or shape.controller == "DaemonSet"


def is_mirror(shape: Shape) -> bool:
    return shape.controller == "Node"


def must_move(shape: Shape) -> bool:
    """Whether the pod needs another node, and does not just end with its own."""
    return not (is_daemon(shape) or is_mirror(shape))


def is_replica(shape: Shape) -> bool:
    """Whether a controller keeps the pod running, and replaces it on another node."""
    return must_move(shape) and shape.controller not in ("", "Job")


def is_expendable(shape: Shape, settings: Settings) -> bool:
    return shape.priority < settings.expendable_pods_priority_cutoff

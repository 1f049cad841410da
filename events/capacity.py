"""What the watcher keeps of CapacityBuffers and CapacityQuotas. CPU is in thousandths of a core."""

from events.base import Value
from events.shapes import Selector, Shape


class CapacityQuota(Value, frozen=True):
    """A CapacityQuota: the most that the nodes which it selects may add up to."""

    name: str
    selector: Selector = ()
    limits: dict[str, int] = {}
    error: str = ""
    """Why the quota is not valid. It then has no limits."""
    uid: str = ""
    generation: int = 0


class NodeCapacity(Value, frozen=True):
    """A Node's `status.capacity`. It is logged only while there is a CapacityQuota."""

    name: str
    amounts: dict[str, int] = {}


class CapacityBuffer(Value, frozen=True):
    """A CapacityBuffer, worked out: room for so many pods of one shape."""

    name: str
    replicas: int = 0
    shape: Shape | None = None
    shape_name: str = ""
    """In a redacted log the shape would hash to another name."""
    error: str = ""
    """Why the buffer holds no room."""
    wanted: int = 0
    """How many replicas it would have but for the `resource_quotas`."""
    resource_quotas: tuple[str, ...] = ()
    pod_template: str = ""
    pod_template_generation: int = 0
    uid: str = ""
    generation: int = 0

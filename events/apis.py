"""Optional APIs: those that a cluster may not have, and may gain or lose at any time."""

from enum import StrEnum

from events.base import Value


class ApiStatus(StrEnum):
    """What the watcher last found when it tried to follow an optional API."""

    SERVED = "served"
    """The log has its objects, and follows their changes."""
    ABSENT = "absent"
    """The cluster does not serve it, so it has no objects."""
    FORBIDDEN = "forbidden"
    """Tidemark may not list or watch it. The log keeps the objects that were last seen."""
    FAILING = "failing"
    """It answers with errors, or not at all. The log keeps the objects that were last seen."""


class OptionalApi(Value, frozen=True):
    """An optional API that Tidemark has a use for, by the name of its source."""

    name: str
    status: ApiStatus
    version: str = ""
    """The version that is served, such as "v1beta1"."""

"""The four services, by the names of their leases."""

from enum import StrEnum


class Role(StrEnum):
    """A service. One process leads each role at a time."""

    WATCHER = "watcher"
    DECIDER = "decider"
    ROLLER = "roller"
    ACTUATOR = "actuator"

"""The four services, by the names of their leases."""

from enum import StrEnum


class Role(StrEnum):
    WATCHER = "watcher"
    DECIDER = "decider"
    ROLLER = "roller"
    ACTUATOR = "actuator"

"""What a scale set and its machines have that other clouds' groups do not."""

from dataclasses import dataclass, field
from enum import Enum, auto

from tests.fakes.cloud import FakeGroup, FakeMachine

SUBSCRIPTION = "0f3c7a52-9d1e-4b86-a4c0-5e7d2b918f60"
RESOURCE_GROUP = "MC_Shop_WestEurope"
LOCATION = "westeurope"
DISCOVERY = {"cluster-autoscaler-enabled": "true", "cluster-autoscaler-name": "shop"}


class Shortage(Enum):
    """What a stock-out leaves behind."""

    FAILED_MACHINES = auto()
    CAPACITY_ROLLED_BACK = auto()
    CAPACITY_UNFILLED = auto()


@dataclass(eq=False)
class ScaleSet(FakeGroup):
    flexible: bool = False
    lowers_late: bool = False
    """Its capacity counts a deleted machine until that is unlisted."""
    queue_s: float = 0
    """How long an accepted deletion takes to begin."""
    deletions_fail: bool = False
    """Before they begin."""
    deletions_break_off: bool = False
    """The machine stops, and then comes back as Failed."""
    preempts: bool = False
    """A queued deletion's operation is cancelled by a later one, which carries it out."""
    hides_machines: bool = False
    """The list that has its machines' state is empty, with no error."""
    shortage: Shortage = Shortage.FAILED_MACHINES
    spot: bool = False
    deallocates: bool = False
    """Its eviction policy."""
    upgrade_mode: str = "Manual"
    autoscaled: bool = False
    raw_tags: dict = field(default_factory=dict)
    """As Azure spells them. None takes a tag away."""
    overrides: dict = field(default_factory=dict)
    """Merged into its description, for what the fake does not model."""
    was_rolled: bool = False
    queued: int = 0
    error: tuple | None = None
    """The code and message of its last operation, if that failed."""
    etag: int = 0
    made: int = 0

    @property
    def capacity(self):
        deleted = sum(each.going and not each.chosen for each in self.machines.values())
        return self.desired + deleted * self.lowers_late

    @property
    def size(self):
        return f"Standard_D{self.cores}s_v5"

    @property
    def state(self):
        machines = self.machines.values()
        is_moving = any(each.going or each.state == "Creating" for each in machines)
        is_growing = len(self.counted) != self.desired and not self.error
        if is_moving or is_growing or self.queued or self.rolling:
            return "Updating"
        return "Failed" if self.error else "Succeeded"


@dataclass(eq=False)
class Vm(FakeMachine):
    instance_id: str = ""
    uid: str = ""
    size: str = ""
    chosen: bool = False
    """It goes because the capacity fell, which then does not fall again."""
    deallocated: bool = False
    update_failed: bool = False

    @property
    def state(self):
        if self.going:
            return "Deleting"
        if self.error or self.update_failed:
            return "Failed"
        return "Succeeded" if self.running or self.deallocated else "Creating"

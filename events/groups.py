"""What providers say of their node groups and machines."""

from datetime import datetime, timedelta
from enum import StrEnum

from events.base import Value
from events.shapes import Taint


class VetoKind(StrEnum):
    ROLLOUT = "rollout"
    """Someone else is replacing the group's machines."""
    PAUSED = "paused"
    GROW_ONLY = "grow_only"
    """The provider cannot be told which machine to remove."""
    PROTECTED = "protected"
    """This machine is not Tidemark's to remove."""
    SETTLING = "settling"
    """The provider has yet to catch up with a change. Ask again in a moment."""


class Veto(Value, frozen=True):
    """Why a provider will not let a machine go now."""

    kind: VetoKind
    detail: str = ""
    by: str = ""
    """The other program at work, if it is known."""


class Template(Value, frozen=True):
    """What a group declares of its next node. `allocatable` lacks what is not declared."""

    allocatable: dict[str, int] = {}
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    revision: str = ""
    """Changes when new machines would be made differently."""


class GroupOptions(Value, frozen=True):
    """A group's own values for the settings of the same names."""

    scale_down_utilization_threshold: float | None = None
    scale_down_gpu_utilization_threshold: float | None = None
    scale_down_unneeded_time: timedelta | None = None
    scale_down_unready_time: timedelta | None = None
    max_node_provision_time: timedelta | None = None
    max_node_startup_time: timedelta | None = None
    ignore_daemonsets_utilization: bool | None = None


class LaunchFailure(Value, frozen=True):
    """The provider's word that it could not make a machine."""

    id: str
    message: str


class Decrement(Value, frozen=True):
    """The provider's word that the count was lowered as a named machine was ended."""

    machine: str
    before: int
    after: int


class ForeignRoller(Value, frozen=True):
    """Another roller that keeps returning a group to a count of its own, roll or no roll."""

    name: str
    count: int | None = None
    """None if it cannot be read."""


class Origin(Value, frozen=True):
    """What Tidemark made a group from. The provider keeps this, so that it outlives the log."""

    base: str
    machine_type: str


class Group(Value, frozen=True):
    name: str
    min_size: int
    max_size: int
    count: int
    """How many machines the provider has been asked for."""
    template: Template = Template()
    options: GroupOptions = GroupOptions()
    tags: dict[str, str] = {}
    """Its annotations or tags that begin with "tidemark.dev/", without that prefix."""
    zones: tuple[str, ...] = ()
    """The zones that the provider spreads it over and keeps even, if it does."""
    launch_zones: tuple[str, ...] = ()
    """If it launches into the emptiest of several zones, and does not keep them even: those."""
    vetoes: tuple[Veto, ...] = ()
    stalled: str = ""
    """Why a higher count would bring no machine now."""
    failure: LaunchFailure | None = None
    """The latest one."""
    decrements: tuple[Decrement, ...] = ()
    """Of machines that are still listed. A provider that is polled can miss the lower count."""
    price: float | None = None
    """Of one machine for an hour, if the provider knows it."""
    foreign_roller: ForeignRoller | None = None
    """Tidemark starts no roll of its own on a group that has one."""
    protected: tuple[str, ...] | None = None
    """The machines that a cut by count would spare, while Tidemark is protecting any."""
    catalogue: tuple["Group", ...] = ()
    """The groups that could be made from this one, each as it would be at birth."""
    cluster: str = ""
    """Which cluster its machines join, in the provider's own words, if the provider knows."""
    origin: Origin | None = None
    """None unless Tidemark created it. No other group is ever deleted."""


class MachinePhase(StrEnum):
    COMING = "coming"
    RUNNING = "running"
    FAILED = "failed"
    GOING = "going"


class Machine(Value, frozen=True):
    name: str
    group: str
    uid: str = ""
    """Tells apart two machines that have had one name."""
    phase: MachinePhase = MachinePhase.RUNNING
    provider_id: str = ""
    node: str = ""
    """Its node's name, if the provider knows it. Otherwise `provider_id` finds the node."""
    zone: str = ""
    outdated: bool = False
    """It was made from something other than the group's current template."""
    failure: str = ""
    notice: str = ""
    """The provider's word that it is about to take the machine away."""
    created: datetime | None = None
    """Needed only while it has no `provider_id`: an older node is then known not to be its own."""
    protection: str = ""
    """How an operator told the provider to keep this machine. Tidemark then never removes it."""

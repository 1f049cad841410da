"""The parts of AWS's replies that Tidemark reads. User data is not among them."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property

import msgspec
from msgspec import field

from services.common.parsing import parse_switch


class Wire(msgspec.Struct, rename="pascal", frozen=True):
    """A part of an Auto Scaling or EC2 reply."""


class TemplateRef(Wire, frozen=True):
    """A LaunchTemplateSpecification."""

    launch_template_id: str = ""
    launch_template_name: str = ""
    version: str = "$Default"


class Range(Wire, frozen=True):
    """A range in InstanceRequirements."""

    min: int = 0


class Requirements(Wire, frozen=True):
    """InstanceRequirements."""

    cores: Range = field(name="VCpuCount", default=Range())
    memory_mib: Range = field(name="MemoryMiB", default=Range())
    cpu_manufacturers: tuple[str, ...] = ()
    accelerator_count: Range = Range()
    accelerator_manufacturers: tuple[str, ...] = ()


class Override(Wire, frozen=True):
    """One of a mixed group's LaunchTemplateOverrides."""

    instance_type: str = ""
    weighted_capacity: str = "1"
    launch_template_specification: TemplateRef | None = None
    instance_requirements: Requirements | None = None


class MixedTemplate(Wire, frozen=True):
    """MixedInstancesPolicy.LaunchTemplate."""

    launch_template_specification: TemplateRef | None = None
    overrides: tuple[Override, ...] = ()


class Distribution(Wire, frozen=True):
    """An InstancesDistribution."""

    on_demand_base_capacity: int = 0
    on_demand_percentage_above_base_capacity: int = 100
    distribution_segments: tuple[Wire, ...] = ()


class MixedPolicy(Wire, frozen=True):
    """A MixedInstancesPolicy."""

    launch_template: MixedTemplate = MixedTemplate()
    instances_distribution: Distribution = Distribution()


class Instance(Wire, frozen=True):
    """An instance, as its Auto Scaling group lists it."""

    id: str = field(name="InstanceId")
    state: str = field(name="LifecycleState")
    zone: str = field(name="AvailabilityZone", default="")
    instance_type: str = ""
    launch_template: TemplateRef | None = None
    launch_configuration_name: str = ""
    protected: bool = field(name="ProtectedFromScaleIn", default=False)
    weighted_capacity: str = "1"

    @property
    def in_service(self) -> bool:
        return self.state == "InService"

    @property
    def going(self) -> bool:
        return self.state.startswith(("Terminat", "Detach"))

    @property
    def parked(self) -> bool:
        """Whether it is on standby or in a warm pool: alive, but outside the desired capacity."""
        return self.state.endswith("Standby") or self.state.startswith("Warmed")


class SpotStatus(Wire, frozen=True):
    """A SpotInstanceStatus."""

    code: str = ""


class SpotRequest(Wire, frozen=True):
    """A SpotInstanceRequest."""

    instance_id: str = ""
    status: SpotStatus = SpotStatus()


class Tag(Wire, frozen=True):
    """A tag of an Auto Scaling group."""

    key: str
    value: str = ""


class Process(Wire, frozen=True):
    """A SuspendedProcess."""

    process_name: str = ""


class Asg(Wire, frozen=True, dict=True):
    """An Auto Scaling group."""

    name: str = field(name="AutoScalingGroupName")
    min_size: int
    max_size: int
    desired: int = field(name="DesiredCapacity")
    desired_capacity_type: str = "units"
    zones: tuple[str, ...] = field(name="AvailabilityZones", default=())
    launch_template: TemplateRef | None = None
    launch_configuration_name: str = ""
    mixed_instances_policy: MixedPolicy = MixedPolicy()
    instances: tuple[Instance, ...] = ()
    suspended_processes: tuple[Process, ...] = ()
    new_instances_protected_from_scale_in: bool = False
    tag_list: tuple[Tag, ...] = field(name="Tags", default=())
    status: str = ""
    """Set only while the group is being deleted."""

    @cached_property
    def tags(self) -> dict[str, str]:
        return dict(sorted((tag.key, tag.value) for tag in self.tag_list))

    @cached_property
    def counted(self) -> list[Instance]:
        """The instances that fill the desired capacity. To be safe, an unknown state counts."""
        return [each for each in self.instances if not each.going and not each.parked]

    @property
    def template(self) -> TemplateRef | None:
        mixed = self.mixed_instances_policy.launch_template
        return self.launch_template or mixed.launch_template_specification

    @property
    def overrides(self) -> tuple[Override, ...]:
        return self.mixed_instances_policy.launch_template.overrides

    def instance(self, name: str) -> Instance | None:
        return next((each for each in self.instances if each.id == name), None)

    def switch(self, tag: str, *, default: bool) -> bool:
        with suppress(KeyError, ValueError):
            return parse_switch(self.tags[tag])
        return default

    def suspends(self, process: str) -> bool:
        return Process(process) in self.suspended_processes


class Activity(Wire, frozen=True):
    """A scaling activity."""

    activity_id: str
    start_time: datetime
    status_code: str
    description: str = ""
    status_message: str = ""
    cause: str = ""
    details: str = ""


class Refresh(Wire, frozen=True):
    """An instance refresh."""

    instance_refresh_id: str = ""
    status: str = ""


class LaunchTemplate(Wire, frozen=True):
    """An EC2 launch template."""

    launch_template_id: str
    launch_template_name: str
    default_version_number: int
    latest_version_number: int


class SpotPrice(Wire, frozen=True):
    """A SpotPrice."""

    timestamp: datetime
    instance_type: str = ""
    availability_zone: str = ""
    spot_price: str = ""


class MarketOptions(Wire, frozen=True):
    """A launch template's InstanceMarketOptions."""

    market_type: str = ""


class Placement(Wire, frozen=True):
    """A launch template's Placement."""

    tenancy: str = ""


class Hardware(Wire, frozen=True):
    """The data of a launch template's version."""

    instance_type: str = ""
    instance_requirements: Requirements | None = None
    instance_market_options: MarketOptions = MarketOptions()
    placement: Placement = Placement()

    @property
    def market(self) -> str:
        return self.instance_market_options.market_type

    @property
    def tenancy(self) -> str:
        return self.placement.tenancy or "default"


class LaunchConfiguration(Wire, frozen=True):
    """A LaunchConfiguration."""

    instance_type: str = ""
    spot_price: str = ""
    placement_tenancy: str = ""

    @property
    def hardware(self) -> Hardware:
        market = MarketOptions("spot" if self.spot_price else "")
        return Hardware(self.instance_type, None, market, Placement(self.placement_tenancy))


class TemplateVersion(Wire, frozen=True):
    """A LaunchTemplateVersion."""

    launch_template_data: Hardware = Hardware()


class Cores(Wire, frozen=True):
    """An instance type's VCpuInfo."""

    count: int = field(name="DefaultVCpus", default=0)


class Memory(Wire, frozen=True):
    """An instance type's MemoryInfo."""

    mib: int = field(name="SizeInMiB", default=0)


class Gpu(Wire, frozen=True):
    """A GpuDeviceInfo."""

    manufacturer: str = ""
    count: int = 0
    """Of whole GPUs, and so 0 for a type that has a slice of one."""
    logical_gpu_count: int = 0


class Gpus(Wire, frozen=True):
    """An instance type's GpuInfo."""

    gpus: tuple[Gpu, ...] = ()


class Processor(Wire, frozen=True):
    """An instance type's ProcessorInfo."""

    supported_architectures: tuple[str, ...] = ()


class InstanceType(Wire, frozen=True):
    """An InstanceTypeInfo."""

    instance_type: str
    cores: Cores = field(name="VCpuInfo", default=Cores())
    memory_info: Memory = Memory()
    gpu_info: Gpus = Gpus()
    processor_info: Processor = Processor()


class NodegroupTaint(msgspec.Struct, frozen=True):
    """A taint of an EKS managed node group."""

    key: str
    value: str = ""
    effect: str = "NO_SCHEDULE"


class Nodegroup(msgspec.Struct, frozen=True, rename="camel"):
    """An EKS managed node group."""

    nodegroup_name: str = ""
    status: str = ""
    capacity_type: str = ""
    ami_type: str = ""
    labels: dict[str, str] = {}
    taints: tuple[NodegroupTaint, ...] = ()
    tags: dict[str, str] = {}


class PriceListWire(msgspec.Struct, frozen=True, rename="camel"):
    """A part of one of the Price List's products, each of which is a JSON document."""


class Rate(PriceListWire, frozen=True):
    """A price dimension."""

    unit: str = ""
    price_per_unit: dict[str, str] = {}
    """By currency."""


class Term(PriceListWire, frozen=True):
    """One offer of a product."""

    price_dimensions: dict[str, Rate] = {}


class Terms(PriceListWire, frozen=True):
    """A product's offers."""

    on_demand: dict[str, Term] = field(name="OnDemand", default={})


class Attributes(PriceListWire, frozen=True):
    """The attributes of an EC2 product."""

    instance_type: str


class ProductDetails(PriceListWire, frozen=True):
    """What a product is."""

    attributes: Attributes


class Product(PriceListWire, frozen=True):
    """An item of GetProducts' PriceList."""

    product: ProductDetails
    terms: Terms = Terms()

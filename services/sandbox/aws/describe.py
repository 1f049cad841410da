"""The fake's objects as AWS describes them."""

from services.sandbox.aws.model import TYPES, Group, Image, Instance, Template
from services.sandbox.wire import Json


def group(asg: Group) -> Json:
    described: Json = {
        "AutoScalingGroupName": asg.name,
        "MinSize": asg.min_size,
        "MaxSize": asg.max_size,
        "DesiredCapacity": asg.desired,
        "DefaultCooldown": int(asg.cooldown_s),
        "AvailabilityZones": list(asg.zones),
        "HealthCheckType": "EC2",
        "Instances": [_instance(each) for each in asg.instances.values()],
        "SuspendedProcesses": [{"ProcessName": name} for name in asg.suspended],
        "Tags": [{"Key": key, "Value": value} for key, value in asg.tags.items()],
        "TerminationPolicies": [asg.policy],
        "NewInstancesProtectedFromScaleIn": asg.born_protected,
    }
    if asg.capacity_type != "units":
        described["DesiredCapacityType"] = asg.capacity_type
    if asg.warm_size:
        described["WarmPoolSize"] = len(asg.warm)
    return described | _launches(asg)


def template(found: Template, as_of: float) -> Json:
    default, latest = found.numbers.as_of(as_of)
    return {
        "LaunchTemplateId": found.id,
        "LaunchTemplateName": found.name,
        "DefaultVersionNumber": default,
        "LatestVersionNumber": latest,
    }


def template_data(image: Image) -> Json:
    market = {"InstanceMarketOptions": {"MarketType": image.market}} if image.market else {}
    placement = {"Placement": {"Tenancy": image.tenancy}} if image.tenancy else {}
    return {"InstanceType": image.instance_type, **market, **placement}


def configuration(name: str, image: Image) -> Json:
    bid = {"SpotPrice": "9"} if image.market else {}
    tenancy = {"PlacementTenancy": image.tenancy} if image.tenancy else {}
    return {"LaunchConfigurationName": name, "InstanceType": image.instance_type, **bid, **tenancy}


def instance_type(name: str) -> Json:
    kind = TYPES[name]
    described: Json = {
        "InstanceType": name,
        "VCpuInfo": {"DefaultVCpus": kind.cores},
        "MemoryInfo": {"SizeInMiB": kind.memory_mib},
        "ProcessorInfo": {"SupportedArchitectures": [kind.architecture]},
    }
    if kind.gpus:
        counts = {"Count": 0 if kind.has_gpu_slices else kind.gpus, "LogicalGpuCount": kind.gpus}
        described["GpuInfo"] = {"Gpus": [{"Manufacturer": "NVIDIA", **counts}]}
    return described


def _launches(asg: Group) -> Json:
    if asg.template is None:
        return {"LaunchConfigurationName": asg.configuration}
    ref = asg.template.ref(asg.version)
    if not asg.overrides:
        return {"LaunchTemplate": ref}
    mixed = {"LaunchTemplateSpecification": ref, "Overrides": list(asg.overrides)}
    return {
        "MixedInstancesPolicy": {"LaunchTemplate": mixed, "InstancesDistribution": asg.distribution}
    }


def _instance(instance: Instance) -> Json:
    described: Json = {
        "InstanceId": instance.id,
        "InstanceType": instance.type,
        "AvailabilityZone": instance.zone,
        "LifecycleState": instance.state,
        "HealthStatus": "Unhealthy" if instance.state.startswith("Terminat") else "Healthy",
        "ProtectedFromScaleIn": instance.protected,
    }
    if instance.version and instance.group.template:
        return described | {"LaunchTemplate": instance.group.template.ref(instance.version)}
    return described | {"LaunchConfigurationName": instance.configuration}

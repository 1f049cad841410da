"""The provider's idea of AWS, held against the service models that come with the SDK."""

from functools import cache

import msgspec
import pytest
from botocore.loaders import Loader
from botocore.model import ServiceModel

from services.providers.aws import (
    hardware,
    launches,
    lookups,
    price_lists,
    protection,
    templates,
    wire,
)


@cache
def shape(service, name):
    loader = Loader([Loader.BUILTIN_DATA_PATH], include_default_search_paths=False)
    return ServiceModel(loader.load_service_model(service, "service-2")).shape_for(name)


def unknown_fields(read, model):
    if isinstance(read, msgspec.inspect.UnionType):
        return unknown_fields(read.types[0], model)
    if isinstance(read, msgspec.inspect.VarTupleType):
        return unknown_fields(read.item_type, model.member)
    unknown = []
    for field in getattr(read, "fields", ()):
        member = model.members.get(field.encode_name)
        unknown += unknown_fields(field.type, member) if member else [field.encode_name]
    return unknown


@pytest.mark.parametrize(
    ("struct", "service", "name"),
    [
        (wire.Asg, "autoscaling", "AutoScalingGroup"),
        (wire.Activity, "autoscaling", "Activity"),
        (wire.Refresh, "autoscaling", "InstanceRefresh"),
        (wire.LaunchTemplate, "ec2", "LaunchTemplate"),
        (wire.TemplateVersion, "ec2", "LaunchTemplateVersion"),
        (wire.InstanceType, "ec2", "InstanceTypeInfo"),
        (wire.SpotRequest, "ec2", "SpotInstanceRequest"),
        (wire.SpotPrice, "ec2", "SpotPrice"),
        (wire.LaunchConfiguration, "autoscaling", "LaunchConfiguration"),
        (wire.Nodegroup, "eks", "Nodegroup"),
    ],
)
def test_every_field_that_is_read_is_one_that_aws_sends(struct, service, name):
    assert unknown_fields(msgspec.inspect.type_info(struct), shape(service, name)) == []


def test_only_these_lifecycle_states_fill_the_desired_capacity():
    instances = [wire.Instance("i", each) for each in shape("autoscaling", "LifecycleState").enum]

    counted = wire.Asg("web", 0, 9, 0, instances=tuple(instances)).counted

    assert {each.state.partition(":")[0] for each in counted} == {
        *("Pending", "InService", "Quarantined", "ReplacingRootVolume", "RootVolumeReplaced")
    }


def test_every_refresh_either_runs_or_is_over():
    statuses = set(shape("autoscaling", "InstanceRefreshStatus").enum)

    assert statuses - set(lookups.REFRESH_RUNS) == {
        *("Successful", "Failed", "Cancelled", "RollbackFailed", "RollbackSuccessful")
    }


def test_every_taint_effect_is_translated():
    assert set(shape("eks", "TaintEffect").enum) == set(templates.EFFECTS)


@pytest.mark.parametrize(
    ("ours", "service", "name", "member"),
    [
        (launches.PAGE, "ec2", "DescribeLaunchTemplatesRequest", "MaxResults"),
        (hardware.TYPES_PAGE, "ec2", "DescribeInstanceTypesRequest", "MaxResults"),
        (price_lists.PRODUCTS_PAGE, "pricing", "GetProductsRequest", "MaxResults"),
        (protection.LONGEST_TAG, "autoscaling", "Tag", "Value"),
    ],
)
def test_a_limit_is_the_one_that_aws_states(ours, service, name, member):
    assert ours == shape(service, name).members[member].metadata["max"]

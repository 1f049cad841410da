"""The AWS operations that rollers call and Tidemark does not."""

from services.sandbox.aws.operations import Request
from services.sandbox.wire import Json


def describe_instances(request: Request) -> Json:
    """EC2 knows an instance for a while after its end, but no longer by a name."""
    ended = {each.instance.id: "" for each in request.scaling.terminations}
    groups = request.scaling.groups.values()
    names = ended | {each.id: each.node for group in groups for each in group.instances.values()}
    if unknown := set(request.params["InstanceIds"]) - names.keys():
        raise request.error(f"{sorted(unknown)} do not exist", "InvalidInstanceID.NotFound")
    found = [{"InstanceId": i, "PrivateDnsName": names[i]} for i in request.params["InstanceIds"]]
    return {"Reservations": [{"Instances": [each]} for each in found]}


def describe_tags(request: Request) -> Json:
    wanted = {each["Name"]: each["Values"] for each in request.params.get("Filters", ())}
    found = [
        {"ResourceId": group.name, "Key": key, "Value": value}
        for group in request.scaling.groups.values()
        if group.name in wanted.get("auto-scaling-group", [group.name])
        for key, value in group.tags.items()
        if key in wanted.get("key", [key])
    ]
    return request.page("Tags", found, 50, 100)


def update_group(request: Request) -> Json:
    """Only a new maximum is modelled."""
    group = request.group()
    group.max_size = request.params["MaxSize"]
    request.scaling.changed(group)
    if group.desired > group.max_size:
        request.scaling.set_count(group, group.max_size, request.caller)
    return {}


ROLLERS_OPERATIONS = {
    ("autoscaling", "DescribeTags"): describe_tags,
    ("autoscaling", "UpdateAutoScalingGroup"): update_group,
    ("ec2", "DescribeInstances"): describe_instances,
}

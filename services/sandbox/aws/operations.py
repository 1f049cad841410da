"""The API's operations, with their limits and their errors."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from services.providers.aws.api import AwsError
from services.sandbox.aws import describe
from services.sandbox.aws.auto_scaling import AutoScaling
from services.sandbox.aws.model import TYPES, Cause, Group, Template
from services.sandbox.aws.prices import PriceLists
from services.sandbox.wire import Json


@dataclass
class Request:
    """One call to the fake, with helpers that apply AWS's limits and paging."""

    operation: str
    params: Json
    caller: str
    scaling: AutoScaling
    templates: dict[str, Template]
    prices: PriceLists
    as_of: float
    """The moment that a read shows."""
    ragged: random.Random | None
    """If set, pages come short and lists come shuffled."""

    def error(self, message: str, code: str = "ValidationError") -> AwsError:
        return AwsError(self.operation, code, message)

    def group(self, name: str = "") -> Group:
        name = name or self.params["AutoScalingGroupName"]
        if name not in self.scaling.groups:
            raise self.error(f"AutoScalingGroup name not found - no such group: {name}")
        return self.scaling.groups[name]

    def at_most(self, key: str, most: int) -> list[str]:
        values: list[str] = self.params.get(key, [])
        if len(values) > most:
            raise self.error(f"The number of {key} that may be passed in is limited to {most}")
        return values

    def filtered(self, name: str, names: Sequence[str]) -> list[str]:
        for each in self.params.get("Filters", ()):
            if each["Name"] != name or len(each["Values"]) > 200:
                raise self.error(f"The filter '{each['Name']}' is invalid", "InvalidParameterValue")
            names = [found for found in names if found in each["Values"]]
        return list(names)

    def page(self, key: str, items: Sequence[object], usual: int, most: int) -> Json:
        size = self.params.get("MaxRecords") or self.params.get("MaxResults") or usual
        token = self.params.get("NextToken", "0")
        if size > most:
            raise self.error(f"The page size must be at most {most}")
        if not token.isdecimal():
            raise self.error("The token is not valid", "InvalidNextToken")
        if self.ragged and items:
            size = self.ragged.choice([size, size, self.ragged.randint(0, min(size, len(items)))])
        end = int(token) + size
        return {key: items[int(token) : end]} | (
            {"NextToken": str(end)} if end < len(items) else {}
        )


def describe_groups(request: Request) -> Json:
    names = request.at_most("AutoScalingGroupNames", request.params.get("MaxRecords", 50))
    groups = request.scaling.groups
    named = [groups[name] for name in names if name in groups] if names else groups.values()
    found = [each for group in named if (each := group.described.as_of(request.as_of))]
    for wanted in request.params.get("Filters", ()):
        found = [each for each in found if _has_tag(each["Tags"], wanted["Name"], wanted["Values"])]
    if rng := request.ragged:
        found = [g | {"Instances": rng.sample(g["Instances"], len(g["Instances"]))} for g in found]
    return request.page("AutoScalingGroups", found, 50, 100)


def _has_tag(tags: Sequence[Json], name: str, values: Sequence[str]) -> bool:
    if name == "tag-key":
        return any(tag["Key"] in values for tag in tags)
    return any(f"tag:{tag['Key']}" == name and tag["Value"] in values for tag in tags)


def describe_activities(request: Request) -> Json:
    seen = [activity for at, activity in request.group().activities if at <= request.as_of]
    return request.page("Activities", seen, 100, 100)


def describe_refreshes(request: Request) -> Json:
    refreshes = request.group().refreshes.as_of(request.as_of)
    return request.page("InstanceRefreshes", refreshes, 50, 100)


def describe_configurations(request: Request) -> Json:
    known = request.scaling.configurations
    found = [
        describe.configuration(name, known[name])
        for name in request.at_most("LaunchConfigurationNames", 50) or known
        if name in known
    ]
    return request.page("LaunchConfigurations", found, 50, 100)


def set_desired_capacity(request: Request) -> Json:
    group, count = request.group(), request.params["DesiredCapacity"]
    if count > group.max_size:
        raise request.error(
            f"New SetDesiredCapacity value {count} is above max value {group.max_size}."
        )
    if count < group.min_size:
        raise request.error(
            f"New SetDesiredCapacity value {count} is below min value {group.min_size}."
        )
    cooling = request.scaling.clock() < group.scaled_at + group.cooldown_s
    if cooling and request.params.get("HonorCooldown"):
        raise request.error("The group is in its cooldown period.", "ScalingActivityInProgress")
    request.scaling.set_count(group, count, request.caller)
    return {}


def terminate_instance(request: Request) -> Json:
    name, scaling = request.params["InstanceId"], request.scaling
    group = next((each for each in scaling.groups.values() if name in each.instances), None)
    if group is None:
        raise request.error(f"Instance Id not found - No managed instance found for ID: {name}")
    if lowered := request.params["ShouldDecrementDesiredCapacity"]:
        if group.desired <= group.min_size:
            raise request.error(f"Currently, desiredSize equals minSize ({group.min_size}).")
        # Also for an instance that is terminating already: the worst that AWS might do.
        scaling.set_count(group, group.desired - 1, request.caller, name)
    scaling.terminate(group.instances[name], Cause.NAMED, request.caller, lowered=lowered)
    return {"Activity": group.activities[0][1]}


def set_protection(request: Request) -> Json:
    group, names = request.group(), request.at_most("InstanceIds", 50)
    for name in names:
        if name not in group.instances or group.instances[name].state not in (
            "InService",
            "Standby",
        ):
            raise request.error(f"The instance {name} is not in InService or Standby.")
    for name in names:
        group.instances[name].protected = request.params["ProtectedFromScaleIn"]
    request.scaling.changed(group)
    return {}


def put_tags(request: Request) -> Json:
    for tag in request.params["Tags"]:
        group = request.group(tag["ResourceId"])
        if len(tag["Value"]) > 256 or "PropagateAtLaunch" not in tag:
            raise request.error(f"Incomplete or overlong tag {tag['Key']}.")
        group.tags[tag["Key"]] = tag["Value"]
        request.scaling.changed(group)
    return {}


def delete_tags(request: Request) -> Json:
    for tag in request.params["Tags"]:
        group = request.group(tag["ResourceId"])
        group.tags.pop(tag["Key"], None)
        request.scaling.changed(group)
    return {}


def describe_templates(request: Request) -> Json:
    names = request.filtered("launch-template-name", list(request.templates))
    found = [describe.template(request.templates[name], request.as_of) for name in names]
    for key in ("LaunchTemplateId", "LaunchTemplateName"):
        if wanted := request.params.get(f"{key}s"):
            found = [each for each in found if each[key] in wanted]
            if len(found) < len(wanted):
                raise request.error(f"One of {wanted} does not exist.", f"Invalid{key}.NotFound")
    return request.page("LaunchTemplates", found, 200, 200)


def describe_template_versions(request: Request) -> Json:
    name = request.params.get("LaunchTemplateId") or request.params["LaunchTemplateName"]
    template = next((t for t in request.templates.values() if name in (t.id, t.name)), None)
    if template is None:
        raise request.error(f"{name} does not exist.", "InvalidLaunchTemplateId.NotFound")
    numbers = [template.resolve(version) for version in request.params["Versions"]]
    if max(numbers) > len(template.versions):
        raise request.error("No such version.", "InvalidLaunchTemplateId.VersionNotFound")
    found = [
        {"VersionNumber": n, "LaunchTemplateData": describe.template_data(template.versions[n - 1])}
        for n in numbers
    ]
    return request.page("LaunchTemplateVersions", found, 200, 200)


def describe_types(request: Request) -> Json:
    names = request.filtered("instance-type", list(TYPES))
    return request.page("InstanceTypes", [describe.instance_type(n) for n in names], 100, 100)


def describe_spot_requests(request: Request) -> Json:
    """Only those of instances that have been given notice, and still run, are modelled."""
    code = "instance-terminated-no-capacity"
    found = [
        {"InstanceId": name, "Status": {"Code": code}}
        for group in request.scaling.groups.values()
        for name, noticed_at in group.notices.items()
        if noticed_at <= request.as_of and name in group.instances
    ]
    is_wanted = request.filtered("status-code", [code])
    return request.page("SpotInstanceRequests", found if is_wanted else [], 1000, 1000)


def describe_spot_prices(request: Request) -> Json:
    types = request.filtered("instance-type", list(request.prices.on_demand))
    history = request.prices.spot_history(types, request.params["StartTime"])
    wanted = request.params.get("ProductDescriptions")
    found = [each for each in history if not wanted or each["ProductDescription"] in wanted]
    # The last page has an empty token, and not none.
    return {"NextToken": ""} | request.page("SpotPriceHistory", found, 1000, 1000)


def get_products(request: Request) -> Json:
    filters = request.params.get("Filters", ())
    if request.params["ServiceCode"] != "AmazonEC2" or any(
        f["Type"] != "TERM_MATCH" for f in filters
    ):
        raise request.error("Input parameters are invalid.", "InvalidParameterException")
    found = list(request.prices.products({each["Field"]: each["Value"] for each in filters}))
    return {"FormatVersion": "aws_v1"} | request.page("PriceList", found, 100, 100)


def describe_nodegroup(request: Request) -> Json:
    asked = request.params["clusterName"], request.params["nodegroupName"]
    for group in request.scaling.groups.values():
        found = group.nodegroup.as_of(request.as_of)
        if found and (found["clusterName"], found["nodegroupName"]) == asked:
            return {"nodegroup": found}
    raise AwsError(request.operation, "ResourceNotFoundException", "No node group found.", 404)


Operations = dict[tuple[str, str], Callable[[Request], Json]]

OPERATIONS: Operations = {
    ("autoscaling", "DescribeAutoScalingGroups"): describe_groups,
    ("autoscaling", "DescribeScalingActivities"): describe_activities,
    ("autoscaling", "DescribeInstanceRefreshes"): describe_refreshes,
    ("autoscaling", "DescribeLaunchConfigurations"): describe_configurations,
    ("autoscaling", "SetDesiredCapacity"): set_desired_capacity,
    ("autoscaling", "TerminateInstanceInAutoScalingGroup"): terminate_instance,
    ("autoscaling", "SetInstanceProtection"): set_protection,
    ("autoscaling", "CreateOrUpdateTags"): put_tags,
    ("autoscaling", "DeleteTags"): delete_tags,
    ("ec2", "DescribeLaunchTemplates"): describe_templates,
    ("ec2", "DescribeLaunchTemplateVersions"): describe_template_versions,
    ("ec2", "DescribeInstanceTypes"): describe_types,
    ("ec2", "DescribeSpotInstanceRequests"): describe_spot_requests,
    ("eks", "DescribeNodegroup"): describe_nodegroup,
    ("ec2", "DescribeSpotPriceHistory"): describe_spot_prices,
    ("pricing", "GetProducts"): get_products,
}
"""Those that Tidemark's IAM policy allows."""

"""Managed instance groups and their instances, and how the API describes them."""

from collections import Counter
from dataclasses import dataclass, field

from tests.fakes.cloud import FakeGroup, FakeMachine, Launches

PROJECT, REGION = "shop-prod", "us-central1"
ZONES = tuple(f"{REGION}-{letter}" for letter in "abc")
LINKS = f"https://www.googleapis.com/compute/v1/projects/{PROJECT}"
"""Links name this host, whichever one was called."""
ERRORS = {
    Launches.STOCK_OUT: ("ZONE_RESOURCE_POOL_EXHAUSTED", "The zone has too few resources."),
    Launches.OVER_QUOTA: ("QUOTA_EXCEEDED", "Quota 'CPUS' exceeded.  Limit: 24.0 in the region."),
}
ACTIONS = ("none", "creating", "recreating", "deleting")


@dataclass(eq=False)
class Mig(FakeGroup):
    redistributes: bool = False
    spot: bool = False
    autoscaler: str = ""
    """The mode of Google's own autoscaler, if it has one."""
    proactive: bool = False
    paginated: bool = False
    keeps_nodes: bool = False
    """A VM is recreated too quickly for the cloud controller to notice, so its Node stays."""
    machine_type: str = ""
    kube_env: str | None = None
    """By default, one that declares its labels and taints truly."""
    properties: dict = field(default_factory=dict)
    """Laid over its template's."""
    extra: dict = field(default_factory=dict)
    """Laid over its description."""
    standby: list = field(default_factory=list)
    """The names of its stopped instances."""

    @property
    def location(self):
        return self.name.partition("/")[0]

    @property
    def short_name(self):
        return self.name.partition("/")[2]

    @property
    def scope(self):
        return f"{'regions' if self.location == REGION else 'zones'}/{self.location}"

    @property
    def counted(self):
        return [each for each in self.machines.values() if not (each.going or each.surge)]

    @property
    def zone_sizes(self):
        return Counter(dict.fromkeys(self.zones, 0) | Counter(each.zone for each in self.counted))

    def template_link(self, revision):
        scope = f"regions/{REGION}" if self.location == REGION else "global"
        return f"{LINKS}/{scope}/instanceTemplates/{self.short_name}-v{revision}"


@dataclass(eq=False)
class Instance(FakeMachine):
    id: str = ""
    """Empty while it has no VM."""
    recreating: bool = False
    stopping: bool = False
    surge: bool = False
    """Google's updater made it, above the group's size."""

    @property
    def short_name(self):
        return self.name.partition("/")[2]

    @property
    def action(self):
        if self.going:
            return "DELETING"
        return "RECREATING" if self.recreating else "NONE" if self.running else "CREATING"


def describe_group(group):
    actions = Counter(each.action.lower() for each in group.machines.values())
    template = group.template_link(group.revision)
    kind = "PROACTIVE" if group.proactive or group.rolling else "OPPORTUNISTIC"
    described = {
        "kind": "compute#instanceGroupManager",
        "name": group.short_name,
        "selfLink": f"{LINKS}/{group.scope}/instanceGroupManagers/{group.short_name}",
        "description": "\n".join(["A pool.", *(f"{k}={v}" for k, v in group.tags.items())]),
        "baseInstanceName": group.short_name,
        "targetSize": group.desired,
        "instanceTemplate": template,
        "versions": [{"instanceTemplate": template, "targetSize": {"calculated": group.desired}}],
        "currentActions": {name: actions[name] for name in ACTIONS},
        "status": {
            "isStable": actions.total() == actions["none"] == group.desired,
            "versionTarget": {"isReached": not (group.outdated or group.rolling)},
        },
        "updatePolicy": {"type": kind},
        "listManagedInstancesResults": "PAGINATED" if group.paginated else "PAGELESS",
    }
    if group.autoscaler:
        described["status"]["autoscaler"] = describe_autoscaler(group)["selfLink"]
    if group.location == REGION:
        zones = [{"zone": f"{LINKS}/zones/{zone}"} for zone in group.zones]
        described["region"] = f"{LINKS}/{group.scope}"
        described["distributionPolicy"] = {"zones": zones, "targetShape": "EVEN"}
        redistribution = "PROACTIVE" if group.redistributes else "NONE"
        described["updatePolicy"]["instanceRedistributionType"] = redistribution
    else:
        described["zone"] = f"{LINKS}/{group.scope}"
    return described | group.extra


def describe_autoscaler(group):
    link = f"{LINKS}/{group.scope}/autoscalers/{group.short_name}"
    return {"selfLink": link, "autoscalingPolicy": {"mode": group.autoscaler}}


def describe_instances(group):
    stopped = [
        {
            "name": name,
            "id": "1",
            "instance": f"{LINKS}/zones/{group.zones[0]}/instances/{name}",
            "currentAction": "NONE",
            "instanceStatus": "TERMINATED",
            "targetStatus": "STOPPED",
        }
        for name in group.standby
    ]
    return [*map(_describe_instance, group.machines.values()), *stopped]


def _describe_instance(instance):
    name = instance.short_name
    described = {
        "name": name,
        "instance": f"{LINKS}/zones/{instance.zone}/instances/{name}",
        "currentAction": instance.action,
        "targetStatus": "DELETED" if instance.going else "RUNNING",
    }
    if instance.id:
        status = "RUNNING" if instance.running else "STAGING"
        is_stopping = instance.going or instance.stopping
        described |= {"id": instance.id, "instanceStatus": "STOPPING" if is_stopping else status}
    if not instance.going:
        described["version"] = {"instanceTemplate": instance.group.template_link(instance.revision)}
    if instance.error:
        code, message = ERRORS[instance.error]
        error = {"code": code, "message": f"Instance '{name}' creation failed: {message}"}
        described["lastAttempt"] = {"errors": {"errors": [error]}}
    if instance.protected:
        described["preservedStateFromConfig"] = {"metadata": {"keep": "true"}}
    return described


def describe_template(group):
    labels = ",".join(f"{key}={value}" for key, value in group.labels.items())
    taints = ",".join(f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in group.taints)
    kube_env = (
        f"KUBELET_KEY: c2VjcmV0\nAUTOSCALER_ENV_VARS: node_labels={labels};node_taints={taints}"
    )
    items = [{"key": "kube-env", "value": kube_env if group.kube_env is None else group.kube_env}]
    properties = {
        "machineType": group.machine_type or f"n2-standard-{group.cores}",
        "metadata": {"items": items},
        "disks": [{"boot": True, "type": "PERSISTENT", "initializeParams": {"diskSizeGb": "100"}}],
        "scheduling": {"provisioningModel": "SPOT" if group.spot else "STANDARD"},
    }
    return {"kind": "compute#instanceTemplate", "properties": properties | group.properties}


def describe_machine_type(name):
    """None if there is no such type."""
    match name.split("-"):
        case [*_, "custom", cpus, memory] | [*_, "custom", cpus, memory, "ext"]:
            return {"name": name, "guestCpus": int(cpus), "memoryMb": int(memory)}
        case ["e2", "medium"]:
            return {"name": name, "guestCpus": 2, "memoryMb": 4096, "isSharedCpu": True}
        case [family, "standard", cpus]:
            found = {"name": name, "guestCpus": int(cpus), "memoryMb": int(cpus) * 4096}
            gpu = {"guestAcceleratorType": "nvidia-l4", "guestAcceleratorCount": 1}
            special = {"g2": {"accelerators": [gpu]}, "t2a": {"architecture": "ARM64"}}
            return found | special.get(family, {})
    return None


def describe_sku(description, price, region=REGION):
    usage = "Preemptible" if "Preemptible" in description else "OnDemand"
    money = {"currencyCode": "USD", "units": str(int(price)), "nanos": round(price % 1 * 1e9)}
    pricing = {
        "usageUnit": "GiBy.h" if description.endswith("Ram") else "h",
        "tieredRates": [{"startUsageAmount": 0, "unitPrice": money}],
    }
    return {
        "description": f"{description} running in Americas",
        "category": {"resourceFamily": "Compute", "usageType": usage},
        "serviceRegions": [region],
        "pricingInfo": [{"pricingExpression": pricing}],
    }

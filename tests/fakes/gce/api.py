"""The REST calls. A write is only accepted here: its operation acts, or fails, a moment later."""

import re
import uuid
from collections import Counter
from typing import NamedTuple

from tests.fakes.cloud import Cause
from tests.fakes.cloud.http import reply, unpack
from tests.fakes.gce import model
from tests.fakes.gce.model import PROJECT, REGION, ZONES

TOKEN = "dummy-token"
COMPUTE = r"/compute/v1/projects/(?P<project>[^/]+)"
SCOPE = r"(?P<scope>(?P<kind>zone|region)s/[^/]+)"
GROUP = rf"{COMPUTE}/{SCOPE}/instanceGroupManagers/(?P<name>[^/]+)"
WRITES = ("createInstances", "deleteInstances", "recreateInstances", "resize")
SCOPES = (*(f"zones/{zone}" for zone in ZONES), f"regions/{REGION}", "zones/europe-west4-a")


class Route(NamedTuple):
    method: str
    path: str
    handler: str
    permission: str


ROUTES = (
    Route("GET", f"{COMPUTE}/aggregated/instanceGroupManagers", "all_groups", "{mig}.list"),
    Route("GET", GROUP, "group", "{mig}.get"),
    Route("POST", f"{GROUP}/listManagedInstances", "instances", "{mig}.get"),
    Route("POST", f"{GROUP}/(?P<action>{'|'.join(WRITES)})", "write", "{mig}.update"),
    Route("GET", f"{COMPUTE}/{SCOPE}/instanceGroupManagers", "groups", "{mig}.list"),
    Route("GET", f"{COMPUTE}/{SCOPE}/operations/(?P<name>.+)", "operation", "{kind}Operations.get"),
    Route("GET", f"{COMPUTE}/{SCOPE}/operations", "operations", "{kind}Operations.list"),
    Route("GET", f"{COMPUTE}/aggregated/autoscalers", "autoscalers", "autoscalers.list"),
    Route("GET", f"{COMPUTE}/.+/instanceTemplates/[^/]+", "template", "instanceTemplates.get"),
    Route("GET", f"{COMPUTE}/{SCOPE}/machineTypes/(?P<name>.+)", "type", "machineTypes.get"),
    Route("GET", "/v1/services/6F81-5844-456A/skus", "skus", ""),
)
_PATTERNS = [(route, re.compile(route.path)) for route in ROUTES]


class Failure(Exception):
    def __init__(self, status, reason, message):
        self.status, self.reason, self.message = status, reason, message

    def reply(self):
        errors = [{"message": self.message, "domain": "global", "reason": self.reason}]
        body = {"error": {"code": self.status, "message": self.message, "errors": errors}}
        return reply(body, self.status)


class Call(NamedTuple):
    path: str
    parts: dict
    query: dict
    body: dict | None


class Api:
    def __init__(self, project):
        self.calls = Counter()
        """By handler."""
        self.permissions_used = set()
        self.operations = {}
        self.operation_s = project.pace.react_s / 4
        """The longest that an operation stays pending."""
        self.next_operation_fails = None
        """With this `Failure`."""
        self.unreachable = set()
        """Scopes that are down."""
        self.fails_aggregates = False
        """Whether a scope that is down fails a whole aggregated list."""
        self.skus = {}
        """Hourly prices, by description."""
        self._project = project

    def answer(self, request):
        path, query, body = unpack(request)
        try:
            if request.headers.get("Authorization") != f"Bearer {TOKEN}":
                raise Failure(401, "authError", "Invalid Credentials")
            for route, pattern in _PATTERNS:
                if route.method == request.method and (found := pattern.fullmatch(path)):
                    call = Call(path, found.groupdict(), query, body)
                    self._admit(route, call)
                    return reply(getattr(self, f"_{route.handler}")(call))
            raise _not_found(path)
        except Failure as failure:
            return failure.reply()

    def _admit(self, route, call):
        self.calls[route.handler] += 1
        if self._project.throttles():
            raise Failure(403, "rateLimitExceeded", "Quota exceeded for quota metric 'Queries'.")
        if call.parts.get("project", PROJECT) != PROJECT:
            raise _not_found(call.path)
        if route.permission:
            needed = route.permission.format(mig="instanceGroupManagers", **call.parts)
            self.permissions_used.add(permission := f"compute.{needed}")
            if permission in self._project.api_faults.denied:
                raise Failure(403, "forbidden", f"Required '{permission}' permission.")
        is_aggregate = "/aggregated/" in call.path and self.fails_aggregates and self.unreachable
        if is_aggregate or call.parts.get("scope") in self.unreachable:
            raise Failure(503, "backendError", "The service is currently unavailable.")

    def _all_groups(self, call):
        groups = self._project.groups.values()
        listed = [(each.scope, self._project.shown(each)[0]) for each in groups]
        return self._aggregate(call, "instanceGroupManagers", listed)

    def _autoscalers(self, call):
        groups = [each for each in self._project.groups.values() if each.autoscaler]
        listed = [(each.scope, model.describe_autoscaler(each)) for each in groups]
        return self._aggregate(call, "autoscalers", listed)

    def _aggregate(self, call, key, listed):
        page, more = self._page(call, [each for each in listed if each[0] not in self.unreachable])
        items = {scope: {"warning": {"code": "NO_RESULTS_ON_PAGE"}} for scope in SCOPES}
        items |= {scope: {"warning": {"code": "UNREACHABLE"}} for scope in self.unreachable}
        for scope, described in page:
            items[scope] = {key: [*items[scope].get(key, ()), described]}
        return {"items": items} | more

    def _groups(self, call):
        here = [each for each in self._project.groups.values() if each.scope == call.parts["scope"]]
        return self._list(call, "items", [self._project.shown(each)[0] for each in here])

    def _group(self, call):
        return self._project.shown(self._find(call))[0]

    def _instances(self, call):
        group = self._find(call)
        instances = self._project.shown(group)[1]
        if group.paginated:
            return self._list(call, "managedInstances", instances)
        return {"managedInstances": instances} if instances else {}

    def _template(self, call):
        for group in self._project.groups.values():
            if (
                group.template_link(group.revision)
                .rpartition("-v")[0]
                .endswith(call.path.rpartition("-v")[0])
            ):
                return model.describe_template(group)
        raise _not_found(call.path)

    def _type(self, call):
        if found := model.describe_machine_type(call.parts["name"]):
            return found
        raise _not_found(call.path)

    def _skus(self, call):
        if "cloudbilling" in self._project.api_faults.denied:
            raise Failure(403, "accessNotConfigured", "Cloud Billing API is disabled.")
        here = [model.describe_sku(*each) for each in self.skus.items()]
        elsewhere = [model.describe_sku(each, 9, "europe-west4") for each in self.skus]
        return self._list(call, "skus", here + elsewhere)

    def _operation(self, call):
        if (key := (call.parts["scope"], call.parts["name"])) not in self.operations:
            raise _not_found(call.path)
        return self.operations[key]

    def _operations(self, call):
        field, value = re.fullmatch(r'(\w+) = "(.*)"', call.query["filter"]).groups()
        here = [each for key, each in self.operations.items() if key[0] == call.parts["scope"]]
        return self._list(call, "items", [each for each in here if each.get(field) == value])

    def _write(self, call):
        project, group, action = self._project, self._find(call), call.parts["action"]
        request = call.query["requestId"]
        if not uuid.UUID(request).int:
            raise Failure(400, "invalid", "Invalid value for field 'requestId'.")
        key = group.scope, f"operation-{request}"
        if key in self.operations:
            return self.operations[key]
        if group.autoscaler not in ("", "OFF") and action == "resize":
            raise Failure(412, "conditionNotMet", "An autoscaled group cannot be resized.")
        if group.redistributes and action == "createInstances":
            raise Failure(400, "badRequest", "Turn proactive redistribution off first.")
        operation = self.operations[key] = {
            "kind": "compute#operation",
            "name": key[1],
            "operationType": f"compute.instanceGroupManagers.{action}",
            "clientOperationId": request,
            "status": "RUNNING",
        }
        project.later(project.rng.uniform(0, self.operation_s), self._act, operation, group, call)
        return operation

    def _act(self, operation, group, call):
        failure, self.next_operation_fails = self.next_operation_fails, None
        try:
            if failure:
                raise failure
            self._apply(group, call)
        except Failure as failed:
            operation["error"] = {"errors": [{"code": failed.reason, "message": failed.message}]}
            operation["httpErrorStatusCode"] = failed.status
        operation["status"] = "DONE"

    def _apply(self, group, call):
        project = self._project
        match call.parts["action"]:
            case "resize":
                project.set_count(group, int(call.query["size"]))
            case "createInstances":
                names = [each["name"] for each in call.body["instances"]]
                if any(f"{group.location}/{name}" in group.machines for name in names):
                    raise Failure(409, "RESOURCE_ALREADY_EXISTS", "An instance exists already.")
                project.create(group, names)
            case "deleteInstances":
                members = _members(group, call.body)
                for instance in members:
                    project.end(instance, Cause.NAMED)
                project.set_count(group, group.desired - sum(not each.surge for each in members))
            case "recreateInstances":
                for instance in _members(group, call.body):
                    project.recreate(instance, Cause.NAMED)

    def _find(self, call):
        name = f"{call.parts['scope'].partition('/')[2]}/{call.parts['name']}"
        group = self._project.groups.get(name)
        if group is None or group.scope != call.parts["scope"]:
            raise _not_found(call.path)
        return group

    def _list(self, call, key, items):
        page, more = self._page(call, items)
        return ({key: page} if page else {}) | more

    def _page(self, call, items):
        start = int(call.query.get("pageToken", "at-0").removeprefix("at-"))
        size = int(call.query.get("pageSize", 500))
        end = start + (self._project.rng.randint(0, 2) if self._project.api_faults.ragged else size)
        return items[start:end], {"nextPageToken": f"at-{end}"} if end < len(items) else {}


def _members(group, body):
    staying = [each for each in group.machines.values() if not each.going]
    links = {f"zones/{each.zone}/instances/{each.short_name}": each for each in staying}
    found = [links.get(link[link.find("zones/") :]) for link in body["instances"]]
    if not (all(found) or body.get("skipInstancesOnValidationError")):
        raise Failure(400, "INVALID_USAGE", "An instance is no member, or is being deleted.")
    return list(filter(None, found))


def _not_found(path):
    return Failure(404, "notFound", f"The resource '{path}' was not found")

"""The API server's routes: requests and watches, as bytes, over `Storage`."""

from functools import lru_cache
from typing import NamedTuple

import msgspec

from services.kube.client import Denied, Response
from tests.sim.kube.budgets import evict
from tests.sim.kube.nominations import with_owner
from tests.sim.kube.scaling import COUNT_FIELDS, read_scale, write_object, write_scale
from tests.sim.kube.selectors import matcher
from tests.sim.kube.storage import Rejected, require

BUILT_IN = {
    "v1": {
        "pods": "Pod",
        "nodes": "Node",
        "namespaces": "Namespace",
        "events": "Event",
        "limitranges": "LimitRange",
        "configmaps": "ConfigMap",
    },
    "apps/v1": {
        "daemonsets": "DaemonSet",
        "replicasets": "ReplicaSet",
        "statefulsets": "StatefulSet",
    },
    "autoscaling/v2": {"horizontalpodautoscalers": "HorizontalPodAutoscaler"},
    "policy/v1": {"poddisruptionbudgets": "PodDisruptionBudget"},
    "coordination.k8s.io/v1": {"leases": "Lease"},
}


class Route(NamedTuple):
    api_version: str
    namespace: str = ""
    plural: str = ""
    name: str = ""
    subresource: str = ""

    @property
    def key(self):
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@lru_cache(maxsize=4096)
def route_of(path):
    root, *parts = path.strip("/").split("/")
    length = 1 if root == "api" else 2
    api_version, rest = "/".join(parts[:length]), parts[length:]
    if len(rest) > 2 and rest[0] == "namespaces":
        return Route(api_version, *rest[1:])
    return Route(api_version, "", *rest)


def failure(code, message):
    return msgspec.json.encode({"kind": "Status", "code": code, "message": message})


class ApiServer:
    def __init__(self, storage, page_size=500):
        self.storage = storage
        self.kinds = dict(BUILT_IN)
        """By API version, then plural."""
        self.aggregated = {}
        """By API version: what answers a GET of a route."""
        self.broken = set()
        """The plurals and API versions that answer with an error."""
        self.scale_webhooks = []
        """Each is called with the key and the count of a write to Cluster API's scale."""
        self.retired = set()
        """The API versions that were once served."""
        self._page_size = page_size
        self._continued = {}
        storage.create("namespaces", {"metadata": {"name": "kube-system"}})

    def serve(self, writer, method, path, query, body):
        self.storage.writer = writer
        try:
            sent = msgspec.json.decode(body) if body else {}
            return Response(200, self._route(method, route_of(path), query, sent))
        except Rejected as rejected:
            return Response(rejected.code, failure(rejected.code, str(rejected)))
        finally:
            self.storage.writer = None

    def _route(self, method, route, query, sent):
        if not self.broken.isdisjoint((route.plural, route.api_version)):
            raise Rejected(503, "the server is currently unable to handle the request")
        if not route.plural:
            return msgspec.json.encode(self._discover(route.api_version))
        if route.api_version in self.aggregated:
            return msgspec.json.encode(self.aggregated[route.api_version](route))
        if route.plural == "selfsubjectaccessreviews":
            asked = sent["spec"]["resourceAttributes"]
            allowed = not self._is_forbidden(asked["resource"], asked["subresource"])
            return msgspec.json.encode({"status": {"allowed": allowed}})
        if self.storage.writer and self._is_forbidden(route.plural, route.subresource):
            raise Rejected(403, f"{route.plural} is forbidden")
        if route.plural in COUNT_FIELDS and (route.subresource or method == "PATCH"):
            return msgspec.json.encode(self._scale(method, route, query, sent))
        if route.plural not in self.kinds.get(route.api_version, ()):
            raise Rejected(404, "the server could not find the requested resource")
        if method != "GET":
            return msgspec.json.encode(self._write(method, route, query, sent))
        if not route.name:
            return self._list(route, query)
        self.storage.get(route.plural, route.key)
        return self.storage.encoded[route.plural][route.key]

    def _is_forbidden(self, plural, subresource):
        return not self.storage.forbidden.isdisjoint((plural, f"{plural}/{subresource}"))

    def _write(self, method, route, query, sent):
        storage = self.storage
        match method, route.subresource:
            case "POST", "eviction":
                evict(storage, route.key, sent.get("deleteOptions"))
                return {"kind": "Status", "status": "Success"}
            case "POST", "":
                return storage.create(route.plural, self._admit(route, sent))
            case "PATCH", "":
                sent.pop("status", None)
                return storage.patch(route.plural, route.key, sent)
            case "PATCH", "status":
                version = {"resourceVersion": sent.get("metadata", {}).get("resourceVersion")}
                patch = {"metadata": version if version["resourceVersion"] else {}}
                patch["status"] = sent["status"]
                if route.plural == "pods":
                    pod = storage.get("pods", route.key)
                    patch = with_owner(pod, patch, query.get("fieldManager", "unknown"))
                return storage.patch(route.plural, route.key, patch)
            case "PATCH", "scale":
                require(storage.get(route.plural, route.key), sent.get("metadata", {}))
                for webhook in self.scale_webhooks:
                    webhook(route.key, sent["spec"]["replicas"])
                return storage.patch(route.plural, route.key, {"spec": sent["spec"]})
            case "DELETE", "":
                return storage.delete(route.plural, route.key, sent)
        raise AssertionError(f"the simulator does not serve {method} {route}")

    def _scale(self, method, route, query, sent):
        if method == "GET":
            return read_scale(self.storage, route.plural, route.key)
        write = write_scale if route.subresource else write_object
        return write(self.storage, route.plural, route.key, sent, query["fieldManager"])

    def _admit(self, route, sent):
        # Only a kubelet may give its object a status at birth.
        if route.plural != "nodes":
            sent.pop("status", None)
        if route.namespace:
            sent["metadata"]["namespace"] = route.namespace
        kind = self.kinds[route.api_version][route.plural]
        return {"apiVersion": route.api_version, "kind": kind, **sent}

    def _list(self, route, query):
        if "continue" in query:
            version, items = self._continued.pop(query["continue"])
            if version < self.storage.compacted:
                raise Rejected(410, "the provided continue parameter is too old")
        else:
            matches, encoded = _matcher(route, query), self.storage.encoded[route.plural]
            table, version = self.storage[route.plural], self.storage.version
            items = [encoded[key] for key in sorted(table) if matches(table[key])]
        size, token = min(self._page_size, int(query.get("limit", self._page_size))), ""
        if len(items) > size:
            token = str(int(next(reversed(self._continued), 0)) + 1)
            self._continued[token] = version, items[size:]
        return b'{"metadata":{"resourceVersion":"%d","continue":"%b"},"items":[%b]}' % (
            version,
            token.encode(),
            b",".join(items[:size]),
        )

    def _discover(self, name):
        if not name:
            groups = dict.fromkeys(each.partition("/")[0] for each in self.kinds if "/" in each)
            return {"groups": [self._discover(group) for group in groups]}
        if name in self.kinds:
            kinds = [*self.kinds[name].items()]
            kinds += [(f"{plural}/scale", "Scale") for plural, _ in kinds if plural in COUNT_FIELDS]
            return {"resources": [{"name": plural, "kind": kind} for plural, kind in kinds]}
        versions = [
            {"groupVersion": served, "version": served.partition("/")[2]}
            for served in self.kinds
            if served.startswith(f"{name}/")
        ]
        if not versions:
            raise Rejected(404, "the server could not find the requested resource")
        return {"name": name, "versions": versions, "preferredVersion": versions[0]}


class Stream:
    """One open watch. Its lines gather until they are taken."""

    def __init__(self, storage, path, query):
        route = route_of(path)
        if route.plural in storage.forbidden:
            raise Denied(403, f"{route.plural} is forbidden")
        self._storage = storage
        self._matches = _matcher(route, query)
        self._listeners = storage.listeners[route.plural]
        self._bookmarks = query.get("allowWatchBookmarks") == "true"
        self._lines, self._waiter, self.open = [], None, True
        self._listeners.append(self._add)
        self._timer = storage.loop.after(int(query["timeoutSeconds"]), self._time_out)
        try:
            for change in storage.changes_after(route.plural, int(query["resourceVersion"])):
                self._add(change)
        except Rejected as rejected:
            self._push(b"ERROR", failure(rejected.code, str(rejected)))
            self.close()

    async def take(self):
        """The lines so far. None are left once the watch has ended."""
        if self.open and not self._lines:
            self._waiter = self._storage.loop.create_future()
            await self._waiter
        lines, self._lines = self._lines, []
        return lines

    def close(self):
        if self.open:
            self.open = False
            self._listeners.remove(self._add)
            self._timer.cancel()
            self._wake()

    def _time_out(self):
        if self._bookmarks:
            self._push(
                b"BOOKMARK", b'{"metadata":{"resourceVersion":"%d"}}' % self._storage.version
            )
        self.close()

    def _add(self, change):
        was = change.old is not None and self._matches(change.old)
        if change.new is not None and self._matches(change.new):
            self._push(b"MODIFIED" if was else b"ADDED", change.encoded)
        elif was:
            self._push(b"DELETED", change.encoded)

    def _push(self, kind, encoded):
        self._lines.append(b'{"type":"%b","object":%b}' % (kind, encoded))
        self._wake()

    def _wake(self):
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


def _matcher(route, query):
    return matcher(route.namespace, query.get("labelSelector", ""), query.get("fieldSelector", ""))

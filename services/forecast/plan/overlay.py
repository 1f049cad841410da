"""A Kubernetes API that answers from the files, laid over a live cluster if there is one.

So the watcher's sources and the providers read a dump exactly as they read a cluster. It sends
nothing but GET.
"""

import asyncio
import re
from collections.abc import Callable, Iterable

import msgspec

from services.forecast.plan.dump import Dump, applied, plural_of
from services.kube.client import Kube, Query, Response, decode
from services.kube.objects import Resource, Wire
from services.providers.clusterapi.api import CLUSTER, MACHINE, SCALABLE, group_name

_GROUP = re.compile(r"/apis/([^/]+)(/[^/]+)?")
_LIST = re.compile(r"/(?:api/v1|apis/([^/]+/[^/]+))(?:/namespaces/([^/]+))?/([^/]+)")
_DEVICE_KINDS = ("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate")
_POD_MAKER = re.compile(
    r"(.+/(?:podtemplates|deployments|replicasets|statefulsets|jobs))/(?P<name>[^/]+)"
)
"""What a CapacityBuffer may refer to."""
_MISSING = Response(404, b'{"message": "the files do not hold it"}')


class _Key(Wire):
    """An object's name and namespace."""

    name: str = ""
    namespace: str = ""


class _Keyed(Wire):
    """An object, of which only the name and namespace are read."""

    metadata: _Key


def key_of(body: bytes | msgspec.Raw) -> str:
    meta = decode(body, _Keyed).metadata
    return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Overlay:
    """A transport for the Kubernetes client that serves the dump's objects."""

    def __init__(self, dump: Dump, live: Kube | None) -> None:
        self._dump, self._live = dump, live

    async def request(self, method: str, path: str, query: Query, body: bytes | None) -> Response:
        assert method == "GET", f"a plan must not {method} {path}"
        if (listed := _LIST.fullmatch(path)) and (ours := self._listed(listed, query)):
            return await self._laid_over(path, query, ours)
        if (one := _POD_MAKER.fullmatch(path)) and (among := _LIST.fullmatch(one[1])):
            for body in self._listed(among, {"fieldSelector": f"metadata.name={one[2]}"}).values():
                return await self._one_laid_over(path, body)
        if self._live:
            return await self._live.transport.request(method, path, query, None)
        if asked := _GROUP.fullmatch(path):
            return self._discovery(asked[1], of_version=bool(asked[2]))
        return _page(()) if listed else _MISSING

    async def watch(self, path: str, query: Query, on_line: Callable[[bytes], None]) -> Response:
        """A plan is of one moment, so nothing ever changes."""
        return await asyncio.Future[Response]()

    def _listed(self, path: re.Match[str], query: Query) -> dict[str, bytes]:
        api_version, namespace, plural = path.groups()
        name = query.get("fieldSelector", "").partition("metadata.name=")[2]
        return {
            item.key: item.body
            for item in self._dump.of(Resource(api_version or "v1", plural))
            if (not namespace or item.key.startswith(f"{namespace}/"))
            and (not name or item.key.endswith(f"/{name}"))
        }

    async def _laid_over(self, path: str, query: Query, ours: dict[str, bytes]) -> Response:
        items: list[bytes | msgspec.Raw] = []
        if self._live:
            async for page in self._live.pages(path, query):
                for theirs in page.items or ():
                    change = ours.pop(key_of(theirs), None)
                    items.append(applied(theirs, change) if change else theirs)
        return _page([*items, *ours.values()])

    async def _one_laid_over(self, path: str, ours: bytes) -> Response:
        theirs = await self._live.find(path, msgspec.Raw) if self._live else None
        return Response(200, applied(theirs, ours) if theirs else ours)

    def _discovery(self, group: str, *, of_version: bool) -> Response:
        if not of_version:
            return _json({"preferredVersion": {"version": "any"}})
        kinds = [*self._dump.kinds_in(group)]
        kinds += (*SCALABLE, MACHINE, CLUSTER) if group == group_name() else ()
        kinds += _DEVICE_KINDS if group == "resource.k8s.io" else ()
        return _json({"resources": [{"name": plural_of(kind), "kind": kind} for kind in kinds]})


def _page(items: Iterable[bytes | msgspec.Raw]) -> Response:
    return _json({"metadata": {"resourceVersion": "1"}, "items": [*map(msgspec.Raw, items)]})


def _json(value: object) -> Response:
    return Response(200, msgspec.json.encode(value))

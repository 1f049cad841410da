"""Which API groups, versions and resources a server has."""

from services.kube.client import Kube
from services.kube.objects import Wire


class _Version(Wire):
    """One version of an APIGroup."""

    version: str = ""
    group_version: str = ""


class _Group(Wire):
    """An APIGroup."""

    name: str = ""
    preferred_version: _Version | None = None
    versions: tuple[_Version, ...] | None = None

    def api_versions(self, name: str) -> list[str]:
        served = filter(None, (self.preferred_version, *(self.versions or ())))
        return [*dict.fromkeys(each.group_version or f"{name}/{each.version}" for each in served)]


class _Groups(Wire):
    """An APIGroupList."""

    groups: tuple[_Group, ...] | None = None


class ApiResource(Wire):
    """An item of an APIResourceList."""

    name: str = ""
    """A plural, or "plural/subresource"."""
    kind: str = ""
    namespaced: bool = True


class _Resources(Wire):
    """An APIResourceList."""

    resources: tuple[ApiResource, ...] | None = None


async def api_groups(kube: Kube) -> dict[str, list[str]]:
    """Every API group, with its versions. The core group has the empty name."""
    listed = (await kube.get("/apis", _Groups)).groups or ()
    return {"": ["v1"]} | {group.name: group.api_versions(group.name) for group in listed}


async def api_versions(kube: Kube, group: str) -> list[str]:
    """An API group's versions, as "group/version", the preferred one first."""
    if not group:
        return ["v1"]
    found = await kube.find(f"/apis/{group}", _Group)
    return found.api_versions(group) if found else []


async def api_resources(kube: Kube, api_version: str) -> tuple[ApiResource, ...]:
    root = "/apis" if "/" in api_version else "/api"
    found = await kube.find(f"{root}/{api_version}", _Resources)
    return (found.resources or ()) if found else ()

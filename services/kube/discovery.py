"""Which API groups, versions and resources a server has."""

from services.kube.client import Kube
from services.kube.objects import Wire


class _Version(Wire):
    version: str = ""
    group_version: str = ""


class _Group(Wire):
    name: str = ""
    preferred_version: _Version | None = None
    versions: tuple[_Version, ...] | None = None

    def api_versions(self, name: str) -> list[str]:
        served = filter(None, (self.preferred_version, *(self.versions or ())))
        return [*dict.fromkeys(each.group_version or f"{name}/{each.version}" for each in served)]


class _Groups(Wire):
    groups: tuple[_Group, ...] | None = None


class ApiResource(Wire):
    name: str = ""
    """A plural, or "plural/subresource"."""
    kind: str = ""
    namespaced: bool = True


class _Resources(Wire):
    resources: tuple[ApiResource, ...] | None = None


async def api_groups(kube: Kube) -> dict[str, list[str]]:
    """Each with its API versions. The core group has the empty name."""
    listed = (await kube.get("/apis", _Groups)).groups or ()
    return {"": ["v1"]} | {group.name: group.api_versions(group.name) for group in listed}


async def api_versions(kube: Kube, group: str) -> list[str]:
    """As "group/version", the preferred one first."""
    if not group:
        return ["v1"]
    found = await kube.find(f"/apis/{group}", _Group)
    return found.api_versions(group) if found else []


async def api_resources(kube: Kube, api_version: str) -> tuple[ApiResource, ...]:
    root = "/apis" if "/" in api_version else "/api"
    found = await kube.find(f"{root}/{api_version}", _Resources)
    return (found.resources or ()) if found else ()

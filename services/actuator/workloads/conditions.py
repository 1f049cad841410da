"""Tidemark's condition in an HPA's status. The HPA controller leaves one that it does not know."""

from datetime import datetime
from typing import Any

import msgspec

from events.workloads import TIDEMARK
from services.explanations.workloads import Standing
from services.kube.client import Kube
from services.kube.objects import Object, Wire
from services.kube.workloads.hpas import HPAS

CONDITION = "TidemarkScaleToZero"


class _Status(Wire):
    conditions: list[dict[str, Any]] | None = None


class Conditioned(Object):
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def ours(self) -> dict[str, Any]:
        return next((c for c in self.status.conditions or () if c.get("type") == CONDITION), {})

    def says(self, standing: Standing | None) -> bool:
        said = self.ours.get("reason"), self.ours.get("message")
        return said == ((standing.reason, standing.message) if standing else (None, None))


async def set_condition(
    kube: Kube, hpa: Conditioned, standing: Standing | None, now: datetime
) -> None:
    conditions = [each for each in hpa.status.conditions or () if each.get("type") != CONDITION]
    if standing:
        told = {"status": str(not standing.is_trouble), "reason": standing.reason}
        at = now.strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions += [
            {"type": CONDITION, **told, "message": standing.message, "lastTransitionTime": at}
        ]
    path, version = f"{HPAS.path(hpa.metadata.key)}/status", hpa.metadata.resource_version
    await kube.patch(
        path, {"status": {"conditions": conditions}}, version=version, manager=TIDEMARK
    )

"""Adds to the files the live workloads that they change, as if the user had dumped those too."""

from contextlib import suppress
from functools import partial

import msgspec

from services.forecast.plan.autoscalers import read_bounds
from services.forecast.plan.dump import Dump
from services.forecast.plan.files import Json
from services.forecast.plan.observed import Observed, listed
from services.forecast.plan.workloads import DEPLOYMENT, REPLICA_SET, RESOURCES
from services.kube.client import Kube, decode
from services.kube.objects import Object
from services.kube.workloads.hpas import HPAS


async def add_live_workloads(observed: Observed, live: Kube, dump: Dump) -> None:
    changed = {f"{kind}/{item.key}" for kind, its in RESOURCES.items() for item in dump.of(its)}
    for item in dump.of(HPAS):
        with suppress(msgspec.ValidationError, ValueError):  # It is set aside later.
            changed.add(read_bounds(item.body)[0])
    kinds = {name.partition("/")[0] for name in changed}
    for kind, resource in RESOURCES.items():
        if kind in kinds or (kind == REPLICA_SET and DEPLOYMENT in kinds):
            convert = partial(_if_changed, changed, kind)
            if found := await listed(observed, live, resource.path(), convert, is_optional=True):
                dump.add_stored(f"the cluster's {resource.plural}", found)


def _if_changed(changed: set[str], kind: str, raw: msgspec.Raw) -> Json | None:
    meta = decode(raw, Object).metadata
    if not changed & {
        f"{kind}/{meta.key}",
        f"{DEPLOYMENT}/{meta.namespace}/{meta.owner(DEPLOYMENT)}",
    }:
        return None
    return {"apiVersion": RESOURCES[kind].api_version, "kind": kind, **decode(raw, dict)}

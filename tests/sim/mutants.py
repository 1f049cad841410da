"""Tidemark with one thing wrong, to show that the rules can fail. Each is an attribute to patch."""

from contextlib import contextmanager
from unittest import mock

from msgspec.structs import replace

from services.cluster import readiness
from services.cluster.local_volumes import LocalVolumes
from services.kube import nodes, pods, shapes, storage
from services.providers.clusterapi import templates
from services.scheduling import template_nodes


def _altered(module, name, alter):
    make = getattr(module, name)
    return module, name, lambda *args, **fields: alter(make(*args, **fields))


def blind(module, name, **blanks):
    """The facts of this class lose these fields as they are read from the wire."""
    return _altered(module, name, lambda fact: replace(fact, **blanks))


def _without_memory(shape):
    return replace(shape, requests={k: v for k, v in shape.requests.items() if k != "memory"})


def _without_zone(volume):
    return replace(volume, node_terms=None) if volume.driver.startswith("ebs.") else volume


MUTANTS = {
    "anti-affinity": blind(shapes, "Shape", anti_affinity=()),
    "affinity": blind(shapes, "Shape", affinity=()),
    "spread": blind(shapes, "Shape", spread=()),
    "ports": blind(shapes, "Shape", host_ports=()),
    "memory": _altered(shapes, "Shape", _without_memory),
    "volume-zones": _altered(storage, "Volume", _without_zone),
    "attach-limits": blind(storage, "AttachLimits", by_driver={}),
    "device-claims": blind(shapes, "Shape", device_claims=()),
    "declared-devices": blind(templates, "Template", devices=()),
    "awaited-slices": (readiness, "awaited_drivers", lambda *_: []),
    "new-nodes": (template_nodes, "mismatch", lambda *_: None),
    "last-replica": (LocalVolumes, "keeping", lambda *_: None),
    "deleted-nodes": blind(nodes, "Node", deleting=False),
}


@contextmanager
def mutated(name):
    # Shapes are cached for the life of the process, and a mutant's must not mix with the others.
    with mock.patch.dict(pods._shapes, clear=True), mock.patch.object(*MUTANTS[name]):
        yield

"""An empty value, or a no-break space from a web page, gets a message that names its setting."""

import msgspec
import pytest
import typer

from events.cluster import DISCARD_LOCAL_DATA
from events.evacuations import EvacuationsAnnotated
from services.actuator.evacuation_annotations import annotated_evacuations
from services.common.clock import Clock
from services.common.errors import SetupError
from services.explanations.concerns import concerns
from services.explanations.nodes import explain_unremovable
from services.kube import storage
from services.policies import KEYS, TAG_ONLY_KEYS
from services.providers.cloud.errors import Malformed
from services.providers.cloud.tags import tagged_devices
from services.providers.clusterapi.templates import annotation_errors
from services.providers.options import DEVICES
from tests.unit.builders import Cluster, minutes
from tests.unit.cli.command_lines import root_command
from tests.unit.decider.test_local_volumes import bind, on

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
blanks = pytest.mark.parametrize("blank", ["", NO_BREAK_SPACE], ids=["empty", "no-break space"])

EMPTY_MEANS_NONE = {
    *("--kubeconfig", "--cloud-config"),
    *("--check-capacity-processor-instance", "--drain-priority-config"),
}
"""As in Cluster Autoscaler. A new flag does not belong here: give it a parser, as `AS_FILLED`."""
LISTS = {"maintenance-windows", "headroom", "schedules"}
"""A group empties one of these to be rid of the settings file's default."""


def flags_under(command):
    yield from ((command, each) for each in command.params if each.opts[0].startswith("--"))
    for each in getattr(command, "commands", {}).values():
        yield from flags_under(each)


def told(cluster):
    return " ".join(each.summary for each in concerns(cluster.state, Clock(cluster.now)))


@blanks
def test_a_flag_is_refused_by_name(blank):
    distinct = {
        (flag.opts[0], flag.help): command
        for command, flag in flags_under(root_command())
        if not flag.is_flag and flag.opts != ["--needless"]
    }
    accepted = set()
    for (name, _), command in distinct.items():
        try:
            command.make_context("tidemark", [f"{name}={blank}"])
        except typer.TyperException as error:
            if f"'{name}'" in error.format_message():
                continue
        accepted.add(name)

    assert accepted == (set() if blank else EMPTY_MEANS_NONE)


@blanks
@pytest.mark.parametrize("name", ["DATABASE", "NODE_GROUP_AUTO_DISCOVERY", "SHADOW", "NATS_CA"])
def test_a_variable_is_refused_by_name(name, blank, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TIDEMARK_JSON", "")
    monkeypatch.setenv(f"TIDEMARK_{name}", blank)

    with pytest.raises(SetupError, match=f"TIDEMARK_{name} is empty"):
        root_command().main(["db", "upgrade"], standalone_mode=False)

    assert not list(tmp_path.iterdir())


@blanks
@pytest.mark.parametrize("annotated", ["claim", "class", "node"])
def test_an_annotation_to_discard_data_keeps_the_node_and_is_reported_by_name(annotated, blank):
    def read(wire, kind, name, **more):
        annotations = {DISCARD_LOCAL_DATA: blank} if kind == annotated else {}
        metadata = {"name": name, "annotations": annotations, **more}
        spec = {"storageClassName": "disks"}
        return msgspec.convert({"metadata": metadata, "spec": spec}, wire)

    cluster = Cluster()
    [node] = cluster.group(nodes=1)
    bind(cluster, on(node), is_local=True)
    claim = read(storage.WireVolumeClaim, "claim", "data", namespace="default")
    cluster.put("volume_claims", storage.volume_claim_fact(claim))
    storage_class = read(storage.WireStorageClass, "class", "disks")
    cluster.put("storage_classes", storage.storage_class_fact(storage_class))
    if annotated == "node":
        cluster.change("nodes", node, annotations={DISCARD_LOCAL_DATA: blank})

    cluster.wait(minutes(11))

    cause, _ = explain_unremovable(cluster.state.verdicts.kept[node])
    assert f"{DISCARD_LOCAL_DATA} on it, its StorageClass or the node is not exactly" in cause


@blanks
def test_a_groups_setting_is_reported_by_name(blank):
    keys = {*KEYS, *TAG_ONLY_KEYS, "retire"}
    silent = set()
    for key in keys:
        cluster = Cluster()
        cluster.group(tags={key: blank})
        if f"tidemark.dev/{key}" not in told(cluster):
            silent.add(key)

    assert silent == LISTS


@blanks
@pytest.mark.parametrize("verb", ["remove", "replace", "evacuate", "force-evacuate"])
def test_an_order_by_annotation_is_reported_by_name(verb, blank):
    cluster, annotations = Cluster(), {f"tidemark.dev/{verb}": blank}
    [node] = cluster.group(nodes=1)
    cluster.change("nodes", node, annotations=annotations)
    cluster.append(EvacuationsAnnotated(annotated_evacuations(annotations)))

    assert f"is ignored: tidemark.dev/{verb} " in told(cluster)


@blanks
def test_declared_devices_are_reported_by_name(blank):
    assert f"{DEVICES} is empty" in str(annotation_errors({DEVICES: blank}))
    with pytest.raises(Malformed, match=f"{DEVICES}, the value is empty"):
        tagged_devices({DEVICES: blank})

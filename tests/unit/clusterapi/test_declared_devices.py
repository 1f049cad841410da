"""The devices that a group declares, in Cluster Autoscaler's annotations and in Tidemark's."""

from textwrap import dedent

import pytest

from events.devices import Device, DeviceSet, RequestPolicy, Version
from services.kube.objects import ManagedMeta
from services.providers.clusterapi.templates import CAPACITY, annotation_errors, declared
from services.providers.clusterapi.wire import InfrastructureStatus, Scalable
from services.providers.options import DEVICES, own_tags

COUNTED = {f"{CAPACITY}dra-driver": "gpu.io", f"{CAPACITY}gpu-count": "2"}
TWO_GPUS = DeviceSet("gpu.io", (Device("gpu-0", {"type": "gpu"}), Device("gpu-1", {"type": "gpu"})))


def template(annotations):
    return declared(Scalable(ManagedMeta(annotations=annotations)), InfrastructureStatus())


def test_cluster_autoscalers_annotations_give_devices_and_no_extended_resource():
    assert template(COUNTED).devices == (TWO_GPUS,)
    assert template(COUNTED).allocatable == {"pods": 110}
    assert annotation_errors(COUNTED) == []


def test_a_description_wins_for_its_own_driver_only():
    same = template(COUNTED | {DEVICES: "[{driver: gpu.io, count: 1}]"})
    other = template(COUNTED | {DEVICES: "[{driver: nic.io, count: 1}]"})

    assert same.devices == (DeviceSet("gpu.io", (Device("device-0"),)),)
    assert other.devices == (DeviceSet("nic.io", (Device("device-0"),)), TWO_GPUS)


def test_the_items_of_one_driver_make_one_pool_of_typed_devices():
    text = """
    - driver: gpu.io
      count: 2
      attributes: {model: "100", cores: 8, ecc: true, cuda: {version: 9.0.0}}
      capacity: {memory: 1Ki, slots: {value: 4, requestPolicy: {default: 500m}}}
      allowMultipleAllocations: true
    - driver: gpu.io
      sharedCounters: [{name: card, counters: {memory: {value: "2"}}}]
      devices:
      - name: half
        attributes: {model: {string: mig}}
        consumesCounters: [{counterSet: card, counters: {memory: {value: "1"}}}]
    """

    [pool] = template({DEVICES: dedent(text)}).devices

    assert [device.name for device in pool.devices] == ["device-0", "device-1", "half"]
    assert pool.devices[1] == Device(
        "device-1",
        {"model": "100", "cores": 8, "ecc": True, "cuda": Version("9.0.0")},
        {"memory": 1_024_000, "slots": 4000},
        {"slots": RequestPolicy(default=500)},
        allows_multiple=True,
    )
    assert pool.devices[2].consumes == {"card": {"memory": 1000}}
    assert pool.shared_counters == {"card": {"memory": 2000}}
    assert own_tags({DEVICES: text}) == {}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[{driver: a", "not valid YAML"),
        ("driver: a", "not a list such as"),
        ("[]\n---\n[]", "not a list such as"),
        ("[{driver: a, cuont: 2}]", "unknown field `cuont`"),
        ("[{driver: a}]", "needs devices, or a count"),
        ("[{driver: a, count: -1}]", "a count of 0 or more"),
        ("[{driver: '', count: 1}]", "has no name"),
        ("[{driver: a, count: 1, devices: []}]", "describe each in that list"),
        ("[{driver: a, count: 999999999999}]", "512 devices"),
        (f"[{{driver: a, count: 500, attributes: {{x: {'y' * 500}}}}}]", "128 KiB"),
        ("[{driver: a, count: 1, attributes: {cuda: 9.5}}]", "'cuda' is no text"),
        ("[{driver: a, count: 1, attributes: {cuda: {verison: 9.0.0}}}]", "'cuda' is no text"),
        ("[{driver: a, count: 1, capacity: {memory: 80GB}}]", "not a quantity"),
        ("[{driver: a, devices: [{attributes: 3}]}]", "not a list such as"),
        ("[{driver: a, devices: [{name: x}, {name: x}]}]", "two devices are named"),
        (
            "[{driver: a, devices: [{consumesCounters: [{counterSet: c, counters: {m: {}}}]}]}]",
            "sharedCounters lacks",
        ),
    ],
    ids=lambda text: text[:40],
)
def test_a_malformed_description_is_named_and_left_out(text, complaint):
    [error] = annotation_errors(COUNTED | {DEVICES: text})

    assert DEVICES in error and complaint in error
    assert template(COUNTED | {DEVICES: text}).devices == (TWO_GPUS,)


@pytest.mark.parametrize(
    ("suffix", "value", "complaint"),
    [
        ("gpu-count", "", "needs gpu-count"),
        ("gpu-count", "two", "not a quantity"),
        ("gpu-count", "1G", "more than the 512"),
        ("gpu-type", "nvidia.com/gpu", "cannot go with gpu-type"),
    ],
)
def test_a_driver_without_a_usable_count_declares_no_device(suffix, value, complaint):
    annotations = COUNTED | {CAPACITY + suffix: value}

    [error] = annotation_errors(annotations)

    assert complaint in error
    assert template(annotations).devices == ()

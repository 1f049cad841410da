"""ProvisioningRequests and PodTemplates as they are read, and conditions as they are written."""

from datetime import timedelta

import msgspec
import pytest

from events.provisioning_requests import LONGEST_VALIDITY, PodSet, ProvisioningClass
from services.actuator.requests.conditions import Condition
from services.actuator.requests.reporter import merged
from services.kube.pod_templates import WirePodTemplate, pod_template_fact
from services.kube.pods import WirePod, pod_fact
from services.kube.provisioning_requests import WireProvisioningRequest, provisioning_request_fact
from services.sandbox import manifests
from tests.fakes.provisioning_requests import (
    ATOMIC,
    CHECK,
    CONSUMES,
    pod_template,
    provisioning_request,
)
from tests.unit.builders import NOON, minutes


def wire(kind=ATOMIC, pods=2, conditions=(), **parameters):
    fields = ("type", "status", "reason")
    common = {"message": "theirs", "lastTransitionTime": "2030-01-01T12:00:00Z"}
    status = {"conditions": [dict(zip(fields, each, strict=True)) | common for each in conditions]}
    manifest = provisioning_request("train", pods, kind, **parameters) | {"status": status}
    return msgspec.convert(manifest, WireProvisioningRequest)


@pytest.mark.parametrize(
    ("name", "instance", "kind", "processor"),
    [
        (ATOMIC, "", ProvisioningClass.ATOMIC_SCALE_UP, ""),
        (ATOMIC, "x", ProvisioningClass.ATOMIC_SCALE_UP, ""),
        (CHECK, "", ProvisioningClass.CHECK_CAPACITY, ""),
        (CHECK, "x", ProvisioningClass.CHECK_CAPACITY, "x"),
        (f"x{CHECK}", "", ProvisioningClass.CHECK_CAPACITY, "x"),
        (f"x{CHECK}", "x", ProvisioningClass.OTHER, ""),
        ("queued-provisioning.gke.io", "", ProvisioningClass.OTHER, ""),
    ],
)
def test_a_request_is_addressed_as_cluster_autoscaler_reads_it(name, instance, kind, processor):
    fact = provisioning_request_fact(wire(name, processorInstance=instance))
    assert (fact.provisioning_class, fact.processor) == (kind, processor)
    assert fact.pod_sets == (PodSet("default/train", 2),)


@pytest.mark.parametrize("text", ["", "-1", "1h", "٣", "9" * 255, "999999999"])
def test_a_validity_that_is_no_small_number_is_a_week(text):
    assert provisioning_request_fact(wire(ValidUntilSeconds=text)).valid_for == LONGEST_VALIDITY


def test_parameters_and_true_conditions_are_read():
    conditions = [("Provisioned", "True", "X"), ("Failed", "False", "X")]
    fact = provisioning_request_fact(
        wire(CHECK, 1, conditions, noRetry="true", ValidUntilSeconds="9")
    )
    assert (fact.no_retry, fact.valid_for) == (True, timedelta(seconds=9))
    assert (fact.provisioned_at, fact.has_failed, fact.has_expired) == (NOON, False, False)


@pytest.mark.parametrize("pods", [0, -1, 2**63])
def test_a_count_that_the_real_schema_refuses_sets_the_request_aside(pods):
    with pytest.raises(ValueError, match="count"):
        provisioning_request_fact(wire(pods=pods))


def test_a_template_has_its_own_namespace_and_volume_claims():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "set"}}]
    fact = pod_template_fact(msgspec.convert(pod_template("t", volumes=volumes), WirePodTemplate))
    assert (fact.pod.shape.namespace, fact.volume_claims) == ("default", ("default/set",))


@pytest.mark.parametrize(
    "key", [CONSUMES, "cluster-autoscaler.kubernetes.io/consume-provisioning-request"]
)
def test_like_pods_that_consume_different_requests_differ_in_shape(key):
    pods = (manifests.pod("p", annotations={key: name} if name else {}) for name in ("a", "b", ""))
    shapes = [pod_fact(msgspec.convert(pod, WirePod))[1] for pod in pods]
    assert [each.provisioning_request for each in shapes] == ["default/a", "default/b", ""]


@pytest.mark.parametrize(
    ("had", "wanted", "result"),
    [
        (("Provisioned", "False", "Old"), ("Provisioned", "True"), [("New", 5)]),
        (("Provisioned", "False", "Old"), ("Provisioned", "False"), [("New", 0)]),
        (("Provisioned", "True", "Old"), ("Provisioned", "False"), [("Old", 0)]),
        (("Failed", "True", "Old"), ("Provisioned", "True"), [("Old", 0)]),
        (("Provisioned", "True", "Old"), ("Failed", "True"), [("Old", 0)]),
        (("Theirs", "False", "Old"), ("Accepted", "True"), [("Old", 0), ("New", 5)]),
    ],
)
def test_a_true_condition_is_final_and_others_conditions_are_kept(had, wanted, result):
    found = merged(wire(conditions=[had]), (Condition(*wanted, "New", ""),), NOON + minutes(5))
    assert [(c.reason, (c.last_transition_time - NOON) / minutes(1)) for c in found] == result

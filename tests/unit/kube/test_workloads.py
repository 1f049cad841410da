import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from events.shapes import Requirement
from events.workloads import Loss, LossKind, Ref, SleepRefusalKind, WorkloadPhase
from services.actuator.workloads.release import wake_all
from services.kube.client import Kube, Response, decode
from services.kube.objects import Resource
from services.kube.selectors import format_selector, parse_selector
from services.kube.workloads.hpas import HPAS, WireHpa, read_hpa
from services.kube.workloads.marks import NOTE, SleepAnnotation, marked
from services.kube.workloads.metrics import MetricQuery, MetricsClient, judge
from services.kube.workloads.rest_mapper import RestMapper, RestMapping
from services.kube.workloads.targets import read_target, workload_fact
from services.sandbox import manifests
from tests.unit.builders import NOON, minutes, shape

REF = Ref("apps", "Deployment", "default", "worker")
DEPLOYMENTS = RestMapping("apps", "Deployment", Resource("apps/v1", "deployments"), True)
EXTERNAL = "/apis/external.metrics.k8s.io/v1beta1/namespaces/default"


class Canned:
    def __init__(self, answers):
        self._answers = answers

    async def request(self, _method, path, _query, _body):
        answer = self._answers.get(path, Response(404))
        return (
            answer if isinstance(answer, Response) else Response(200, json.dumps(answer).encode())
        )


def rules_of(*metrics, **choices):
    metrics = metrics or (manifests.metric("jobs"), manifests.metric("lag", value="5"))
    hpa = manifests.hpa(manifests.deployment("worker"), *metrics, **choices)
    return read_hpa(decode(json.dumps(hpa).encode(), WireHpa)).rules


@pytest.mark.parametrize(
    ("text", "expected"),
    [("2", [2000, 2000]), ("lag=1k", [0, 10**6]), ("lag=5, 500m", [500, 5000])],
)
def test_a_threshold_is_for_every_metric_or_for_one_by_name(text, expected):
    assert [m.activation_milli for m in rules_of(activation_threshold=text).metrics] == expected


@pytest.mark.parametrize(
    ("choices", "complaint"),
    [
        ({"scale_to_zero": "yes"}, "scale-to-zero: 'yes' is neither true nor false"),
        ({"idle_time": "5"}, "idle-time: '5' is not a duration"),
        ({"idle_time": "0s"}, "is shorter than 1s"),
        ({"activation_threshold": "job=1"}, "no Object or External metric 'job'"),
        ({"activation_threshold": "-1"}, "is negative"),
        ({"wake_after_metric_loss": "x" * 9000}, "is not a duration"),
    ],
)
def test_a_bad_annotation_is_refused_by_name(choices, complaint):
    refusal = rules_of(**choices).refusal

    assert refusal.why is SleepRefusalKind.BAD_ANNOTATION
    assert complaint in refusal.detail


def test_false_opts_out_and_a_slip_elsewhere_ends_no_pause():
    assert rules_of(scale_to_zero="false") is None
    assert rules_of(paused="true", idle_time="soon").paused


@pytest.mark.parametrize("text", ["true: incident 4711", "hands-off", "False", "false: mended"])
def test_a_pause_reads_as_it_does_on_a_group(text):
    rules = rules_of(paused=text)

    assert (rules.paused, rules.refusal) == (not text.lower().startswith("false"), None)


def test_a_value_target_calls_for_no_size_though_an_average_is_left_beside_it():
    hits = manifests.metric("hits", of=manifests.deployment("front"), value="5")
    hits["object"]["target"]["averageValue"] = "1"

    assert rules_of(hits).metrics[0].calls_for(9000) == 0


_WORDS = st.sampled_from(["a", "in", "notin", "v1.2_b-c"])
_TERMS = st.builds(
    Requirement, _WORDS, st.sampled_from(["In", "NotIn"]), st.tuples(_WORDS) | st.just(("a", "b"))
) | st.builds(Requirement, _WORDS, st.sampled_from(["Exists", "DoesNotExist"]), st.just(()))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(_TERMS, min_size=1, max_size=3))
def test_a_selector_survives_being_text(terms):
    assert set(parse_selector(format_selector(terms))) == set(terms)


def items(*values, at=NOON):
    return {"items": [{"value": each, "timestamp": at and at.isoformat()} for each in values]}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (items("1500m", "2"), 3500),
        (items("0", at=NOON + minutes(4)), 0),
        (items("0", at=NOON + minutes(6)), LossKind.STALE),
        (items(), LossKind.EMPTY),
        ({"items": None}, LossKind.EMPTY),
        (items("0", at=NOON - minutes(6)), LossKind.STALE),
        (items("0", at=None), LossKind.STALE),
        ({"items": items("5")["items"] + items("7", at=None)["items"]}, 5000),
        ({"items": items("0")["items"] + items("7", at=None)["items"]}, LossKind.STALE),
        (items("5", "-5"), LossKind.FAILED),
        (items("NaN"), LossKind.FAILED),
        ({"items": [{}]}, LossKind.FAILED),
        (Response(200, b"<html>"), LossKind.FAILED),
        (Response(500, b'{"message": "amqp://user:hunter2@broker"}'), LossKind.FAILED),
    ],
)
async def test_only_a_fresh_number_is_a_value(answer, expected):
    kube = Kube(Canned({f"{EXTERNAL}/a%7Cb%3F": answer}))

    sample = await MetricsClient(kube, RestMapper(kube)).read(
        MetricQuery("default", "a|b?", "", None)
    )

    value = judge(sample, rules_of().metrics[0], timedelta(minutes=5), NOON)
    assert (value.why if isinstance(value, Loss) else value) == expected
    assert "hunter2" not in repr(value)


@pytest.mark.parametrize(
    ("kind", "path"), [("Service", "services/front/hits"), ("Namespace", "metrics/hits")]
)
async def test_an_object_metric_is_asked_of_whichever_version_is_served(kind, path):
    old = "custom.metrics.k8s.io/v1beta1"
    answers = {
        "/apis/custom.metrics.k8s.io": {"versions": [{"groupVersion": old}]},
        "/api/v1": {"resources": [{"name": "services", "kind": "Service"}]},
        f"/apis/{old}/namespaces/default/{path}": items("7"),
    }
    kube, subject = Kube(Canned(answers)), Ref("", kind, "default", "front")

    sample = await MetricsClient(kube, RestMapper(kube)).read(
        MetricQuery("default", "hits", "", subject)
    )

    assert [each.value_milli for each in sample] == [7000]


async def sleeping(cpu, mark):
    manifest = manifests.deployment("worker", 0, cpu=cpu)
    manifest["metadata"] |= mark
    return await read_target(Kube(Canned({DEPLOYMENTS.path(REF): manifest})), DEPLOYMENTS, REF)


async def test_the_pod_that_really_ran_stands_for_the_next_until_the_template_changes():
    with_sidecar, template = shape(cpu=1.5), (await sleeping("1", {})).template
    mark = marked(REF, SleepAnnotation(NOON, 1, with_sidecar, template.name))

    same, changed = [workload_fact(await sleeping(cpu, mark), None) for cpu in "12"]

    assert same.pod.shape == with_sidecar
    assert changed.pod.shape.requests["cpu"] == 2000


async def test_a_mark_that_an_operator_copied_from_its_own_resource_is_no_mark():
    target = await sleeping(
        "1", marked(Ref("example.com", "Crew", "default", "worker"), SleepAnnotation())
    )

    assert (workload_fact(target, None).phase, target.is_marked) == (WorkloadPhase.OFF, False)


@pytest.mark.parametrize(
    "note", ["{", '{"replicas": -3}', '{"pod": {"namespace": "default", "requests": {"cpu": -1}}}']
)
async def test_a_spoilt_note_keeps_nothing_asleep(note):
    target = await sleeping("1", marked(REF, SleepAnnotation()) | {"annotations": {NOTE: note}})

    fact = workload_fact(target, None)

    assert (fact.phase, fact.fallback, fact.pod.shape) == (WorkloadPhase.ASLEEP, 1, target.template)


@pytest.mark.parametrize(("status", "failures"), [(200, 0), (403, 1)])
async def test_release_wakes_what_it_can_and_names_where_it_could_not_look(status, failures):
    manifest = manifests.deployment("worker", 0)
    manifest["metadata"] |= marked(REF, SleepAnnotation(replicas=2))
    kinds = {"statefulsets": "StatefulSet", "deployments": "Deployment"}
    served = [{"name": p + sub, "kind": k} for p, k in kinds.items() for sub in ("", "/scale")]
    groups = [{"name": g, "versions": [{"groupVersion": f"{g}/v1"}]} for g in ("a.io", "apps")]
    answers = {
        "/apis": {"groups": groups},
        "/apis/a.io/v1": Response(403),
        "/apis/apps/v1": {"resources": served},
        "/apis/apps/v1/statefulsets": Response(status, b'{"metadata": {}}'),
        "/apis/apps/v1/deployments": {"metadata": {}, "items": [manifest]},
        DEPLOYMENTS.path(REF): manifest,
        HPAS.path(): {"metadata": {}},
    }

    told = await wake_all(Kube(Canned(answers)))

    assert "a.io was not searched" in told.done[0]
    assert (told.done[1:], len(told.failed)) == (["Woke Deployment/default/worker to 2."], failures)

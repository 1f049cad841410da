"""Which signs show that another autoscaler is live, and on which groups."""

from datetime import timedelta

import msgspec
import pytest

from services.actuator.reports.status_format import StatusMap
from services.actuator.takeover.installs import AutoscalerPod, install_of
from services.actuator.takeover.liveness import (
    AutoscalerEvidence,
    Liveness,
    ManagedLease,
    on_groups,
)
from services.doctor.autoscalers import judge
from tests import autoscaler
from tests.unit.builders import NOON
from tests.unit.cli.test_flags import parse

OWN = "kube-system/cluster-autoscaler"
TIDEMARK = "host-0123abcd@ff"


def lease(at=NOON, namespace="ops", created=NOON, **fields):
    body = autoscaler.lease(at, namespace, **fields)
    body["metadata"]["creationTimestamp"] = created.isoformat()
    return msgspec.convert(body, ManagedLease)


def status(groups, at=NOON, namespace="ops"):
    return msgspec.convert(autoscaler.status_map(at, groups, namespace), StatusMap)


def pod(*command, state="running"):
    container = {"name": "a", "image": "example.test/cluster-autoscaler:v1", "command": command}
    body = {
        "metadata": {"namespace": "home", "name": "a"},
        "spec": {"containers": [container]},
        "status": {"phase": "Running", "containerStatuses": [{"name": "a", "state": {state: {}}}]},
    }
    return msgspec.convert(body, AutoscalerPod)


def signs(*objects):
    def of(kind):
        return {each.metadata.key: each for each in objects if isinstance(each, kind)}

    installs = filter(None, map(install_of, of(AutoscalerPod).values()))
    return AutoscalerEvidence(of(ManagedLease), of(StatusMap), list(installs))


def left_alone(seen, liveness=None, after_s=0):
    """Which of Tidemark's two groups."""
    others = (liveness or Liveness(OWN)).judge(seen, NOON + timedelta(seconds=after_s), after_s)
    live = on_groups(others, {"a", "b"})
    return "".join(group for group in "ab" if any(each.sizes(group) for each in live))


@pytest.mark.parametrize(
    ("objects", "groups"),
    [
        ([lease(), status("ab")], "ab"),
        ([lease(), status("bc")], "b"),
        ([lease(), status("c")], ""),
        ([lease()], "ab"),
        ([status("a")], "a"),
        ([lease(), status("c", namespace="other")], "ab"),
        ([lease(), status("c", at=NOON - timedelta(days=1))], "ab"),
        ([lease(), lease(name="second"), status("c")], "ab"),
        ([lease(name="renamed")], "ab"),
        ([lease(name="operator-leader", manager="cluster-autoscaler-operator")], ""),
        ([lease(holder="")], ""),
        ([lease(NOON - timedelta(days=1)), status("a", NOON - timedelta(days=1))], ""),
        ([lease(namespace="kube-system")], ""),
        ([pod("./ca", "--leader-elect=false")], "ab"),
        ([pod("./ca", "--leader-elect=false", "--namespace", "ops"), status("b")], "b"),
        ([pod("./ca", "--leader-elect=false", state="waiting")], ""),
        ([pod("./ca", "--leader-elect=false", "--kubeconfig=/mnt/another-cluster")], ""),
        ([pod("./ca")], ""),
    ],
)
def test_the_groups_that_are_left_to_another(objects, groups):
    assert left_alone(signs(*objects)) == groups


@pytest.mark.parametrize(("namespace", "groups"), [("ops", "ab"), ("kube-system", "")])
def test_where_leases_may_not_be_listed_a_pod_with_another_lease_counts(namespace, groups):
    seen = signs(pod("./ca", f"--namespace={namespace}"))._replace(leases=None)

    assert left_alone(seen) == groups


@pytest.mark.parametrize("skew", [timedelta(hours=-5), timedelta(0), timedelta(hours=5)])
def test_a_lease_is_live_while_it_is_renewed_whatever_its_holders_clock_says(skew):
    liveness, renewed = Liveness(OWN), signs(lease(NOON + skew + timedelta(seconds=2)))
    left_alone(signs(lease(NOON + skew)), liveness)

    assert [left_alone(renewed, liveness, after_s) for after_s in (2, 61, 63)] == ["ab", "ab", ""]


def test_one_with_no_lease_may_take_minutes_over_a_loop():
    liveness, written = Liveness(OWN), signs(status("a", NOON + timedelta(seconds=10)))
    left_alone(signs(status("a")), liveness)

    assert [left_alone(written, liveness, after_s) for after_s in (10, 600, 611)] == ["a", "a", ""]


def test_the_status_of_the_last_holder_of_tidemarks_lease_does_not_delay_the_handover():
    seen = signs(status("a", namespace="kube-system"))

    assert left_alone(seen, Liveness(OWN, succeeded=True)) == ""


@pytest.mark.parametrize(("days_older", "groups"), [(1, "a"), (-1, "")])
def test_of_two_tidemarks_on_one_group_the_one_with_the_younger_lease_stands_by(days_older, groups):
    other, reported = lease(holder=TIDEMARK, created=NOON - timedelta(days_older)), status("a")
    notes = reported.metadata.annotations
    notes["tidemark.dev/last-updated"] = notes[autoscaler.UPDATED]

    own = lease(namespace="kube-system", holder=TIDEMARK)
    assert left_alone(signs(own, other, reported)) == groups


@pytest.mark.parametrize(
    ("command", "lease_key"),
    [
        (["./ca", "--v=4"], OWN),
        (["./ca", "--namespace=$(POD_NAMESPACE)"], "home/cluster-autoscaler"),
        (["sh", "-c", "./ca --namespace ops --lease_resource_name='x';"], "ops/x"),
    ],
)
def test_no_command_line_hides_an_autoscaler(command, lease_key):
    assert install_of(pod(*command)).lease == lease_key


@pytest.mark.parametrize(
    ("flags", "groups", "levels"),
    [
        ("--namespace=ops", "a", ["note"]),
        ("--shadow", "a", ["ok"]),
        ("--v=1", "a", ["error"]),
        ("--v=1", "c", ["note"]),
    ],
)
def test_doctor_fails_where_tidemark_would_stand_by_for_one_with_another_lease(
    flags, groups, levels
):
    found = judge(parse(flags)[0], signs(lease(), status(groups)), ["a"], NOON)

    assert [each.level for each in found] == levels


def test_a_new_holder_is_not_judged_by_the_status_that_the_last_one_left():
    liveness, later = Liveness(OWN), NOON + timedelta(seconds=20)
    assert left_alone(signs(lease(), status("a")), liveness) == "a"

    successor = lease(later, holder="next")

    assert left_alone(signs(successor, status("a")), liveness, 20) == "ab"
    assert left_alone(signs(successor, status("b", later)), liveness, 21) == "b"

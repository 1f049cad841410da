"""The API server's validation of a workload's manifest."""

from collections.abc import Iterator

import msgspec

from services.forecast.plan.admission.validation import (
    DNS_LABEL,
    DNS_NAME,
    pod_faults,
    selector_faults,
)
from services.forecast.plan.claims import Storage
from services.forecast.plan.workloads import (
    JOB,
    REPLICATION_CONTROLLER,
    RESOURCES,
    STATEFUL_SET,
    WireWorkload,
)
from services.kube.selectors import label_selector
from services.scheduling.matching import matches


def workload_faults(workload: WireWorkload, earlier: WireWorkload | None) -> Iterator[str]:
    """`earlier` is the workload as the cluster has it."""
    spec, kind, name = workload.spec, workload.kind, workload.metadata.name
    if workload.api_version != (served := RESOURCES[kind].api_version):
        yield f"its apiVersion is no longer served; write {served}"
    if not (DNS_LABEL if kind == STATEFUL_SET else DNS_NAME).fullmatch(name):
        yield "its name is too long, or has other characters than a-z, 0-9 and -"
    if kind != JOB or spec.manual_selector:
        yield from _selector_faults(workload)
    policies = ("Never", "OnFailure") if kind == JOB else ("Always",)
    if spec.template.spec.restart_policy not in policies:
        yield f"its restartPolicy must be {' or '.join(policies)}"
    if kind != JOB and spec.template.spec.active_deadline_seconds is not None:
        yield "only a Job's or a bare pod may have activeDeadlineSeconds"
    if spec.completion_mode == "Indexed" and spec.completions is None and spec.parallelism != 1:
        yield "an Indexed Job needs completions"
    yield from pod_faults(spec.template, workload.claim_templates)
    if earlier and kind not in (JOB, REPLICATION_CONTROLLER):
        if earlier.selector and earlier.selector != workload.selector:
            yield "its selector cannot be changed"
        if _claim_sizes(earlier) != _claim_sizes(workload):
            yield "its volumeClaimTemplates cannot be changed"


def _selector_faults(workload: WireWorkload) -> Iterator[str]:
    if not (selector := workload.selector) or not label_selector(selector):
        yield "it has no selector"
        return
    yield from selector_faults(selector)
    if not matches(label_selector(selector), workload.spec.template.metadata.labels):
        yield "its selector does not match its template's labels"


def _claim_sizes(workload: WireWorkload) -> dict[str, int]:
    return {
        name: msgspec.convert(it, Storage).size for name, it in workload.claim_templates.items()
    }

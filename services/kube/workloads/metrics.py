"""Reading the custom and external metrics APIs, and how often to do so."""

import asyncio
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from events.settings import Settings
from events.workloads import Loss, LossKind, Metric, Ref, Workload, WorkloadPhase
from services.common.errors import Unavailable
from services.kube.client import ApiError, Kube, decode
from services.kube.discovery import api_versions
from services.kube.objects import Wire
from services.kube.quantities import LARGEST, Quantity, parse_quantity
from services.kube.workloads.rest_mapper import RestMapper

EXTERNAL = "external.metrics.k8s.io/v1beta1"
CUSTOM = "custom.metrics.k8s.io"
TIMEOUT_S = 5
CLOCK_SKEW = timedelta(minutes=5)


class MetricQuery(NamedTuple):
    """All that a request depends on. Workloads that ask the same one share its answer."""

    namespace: str
    name: str
    selector: str
    subject: Ref | None

    @classmethod
    def of(cls, namespace: str, metric: Metric) -> "MetricQuery":
        # The HPA's client sends an External metric's name as a resource's, in lower case.
        name = metric.name if metric.subject else metric.name.lower()
        return cls(namespace, name, metric.selector, metric.subject)


class Sample(NamedTuple):
    """The value of one series of a metric."""

    value_milli: int
    at: datetime | None


Answer = tuple[Sample, ...] | Loss
"""A sample for each of the metric's series."""


class _Item(Wire):
    """A MetricValue or an ExternalMetricValue."""

    value: Quantity
    timestamp: datetime | None = None


class _Items(Wire):
    """A list of metric values."""

    items: tuple[_Item, ...] | None = None


def judge(answer: Answer, metric: Metric, max_age: timedelta, now: datetime) -> int | Loss:
    if isinstance(answer, Loss):
        return answer
    # A value that froze with a date far in the future would otherwise never grow stale.
    fresh = [value for value, at in answer if at and -CLOCK_SKEW <= now - at <= max_age]
    total = min(sum(fresh), LARGEST)
    # A stale series could hide work, but cannot cancel the work that a fresh one shows.
    is_known = len(fresh) == len(answer) or metric.is_active(total)
    return total if is_known else Loss(LossKind.STALE)


class MetricsClient:
    """Reads metrics as the HPA controller does."""

    def __init__(self, kube: Kube, mapper: RestMapper) -> None:
        self._kube = kube
        self._mapper = mapper
        self._custom = ""

    async def read(self, query: MetricQuery) -> Answer:
        """A failure never quotes the adapter, whose message may hold a password."""
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await self._read(query)
        except TimeoutError:
            return Loss(LossKind.FAILED, f"no answer came in {TIMEOUT_S} s")
        except ApiError as error:
            return Loss(LossKind.FAILED, f"the API answered {error.status}")
        except Unavailable:
            return Loss(LossKind.FAILED, "the API cannot be reached")
        except (msgspec.DecodeError, ValueError, TypeError):
            return Loss(LossKind.FAILED, "the answer is malformed")

    async def _read(self, query: MetricQuery) -> Answer:
        path = await self._path(query)
        if isinstance(path, Loss):
            return path
        key = "metricLabelSelector" if query.subject else "labelSelector"
        params = {key: query.selector} if query.selector else {}
        reply = await self._kube.transport.request("GET", path, params, None)
        if reply.status == 404 and query.subject:
            self._custom = ""  # Another adapter may serve another version now.
        if reply.status != 200:
            raise ApiError(reply.status, "")
        return _samples(decode(reply.body, _Items).items or ())

    async def _path(self, query: MetricQuery) -> str | Loss:
        scope, metric = f"namespaces/{query.namespace}", quote(query.name, safe="")
        if (subject := query.subject) is None:
            return f"/apis/{EXTERNAL}/{scope}/{metric}"
        if not (version := self._custom or await self._discover()):
            return Loss(LossKind.FAILED, f"the cluster serves no {CUSTOM}")
        if (subject.group, subject.kind) == ("", "Namespace"):
            return f"/apis/{version}/{scope}/metrics/{metric}"
        if (mapping := await self._mapper.find(subject)) is None:
            return Loss(LossKind.FAILED, f"the cluster serves no kind {subject.kind}")
        resource = f"{mapping.resource.plural}.{subject.group}".rstrip(".")
        return f"/apis/{version}/{scope}/{resource}/{quote(subject.name, safe='')}/{metric}"

    async def _discover(self) -> str:
        served = await api_versions(self._kube, CUSTOM)
        known = (f"{CUSTOM}/v1beta2", f"{CUSTOM}/v1beta1")
        self._custom = next((version for version in known if version in served), "")
        return self._custom


def _samples(items: tuple[_Item, ...]) -> Answer:
    if not items:
        return Loss(LossKind.EMPTY)
    values = [parse_quantity(each.value, 1000) for each in items]
    if min(values) < 0:
        # Some adapters spell NaN as a negative value, which could cancel out another series.
        return Loss(LossKind.FAILED, "its value is negative")
    times = (each.timestamp if each.timestamp and each.timestamp.tzinfo else None for each in items)
    return tuple(map(Sample, values, times))


SHORTEST_S = 0.1
AWAKE_S = 15
"""An awake workload's metrics are read at least as often as the HPA reads them."""
LOOKS_WHILE_IDLE = 4


def queries_of(workload: Workload) -> Iterator[MetricQuery]:
    rules = workload.rules
    if rules and rules.are_ours and workload.phase in (WorkloadPhase.AWAKE, WorkloadPhase.ASLEEP):
        namespace = workload.target.namespace
        yield from dict.fromkeys(MetricQuery.of(namespace, each) for each in rules.metrics)


def interval_s(workload: Workload, settings: Settings) -> float:
    asleep_s = max(SHORTEST_S, settings.metric_poll_interval.total_seconds())
    if workload.rules is None or (
        workload.phase is WorkloadPhase.ASLEEP and not workload.is_paused
    ):
        return asleep_s
    return max(asleep_s, min(AWAKE_S, workload.rules.idle_time.total_seconds() / LOOKS_WHILE_IDLE))


def stretch(wanted_per_s: float, settings: Settings) -> float:
    """By how much every interval is lengthened, to stay under the cap on requests."""
    return max(1, wanted_per_s / settings.metric_requests_per_second)


def stretched_interval_s(workloads: Iterable[Workload], settings: Settings) -> float:
    """How often a sleeping workload's metrics are really read, under the cap on requests."""
    rates: dict[MetricQuery, float] = {}
    for workload in workloads:
        for query in queries_of(workload):
            rates[query] = max(rates.get(query, 0), 1 / interval_s(workload, settings))
    asleep_s = max(SHORTEST_S, settings.metric_poll_interval.total_seconds())
    return asleep_s * stretch(sum(rates.values()), settings)

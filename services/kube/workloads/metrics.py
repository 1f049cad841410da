"""Reading the custom and external metrics APIs."""

import asyncio
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from events.workloads import Loss, Metric, Outage, Ref
from services.errors import Unavailable
from services.kube.client import ApiError, Kube, decode
from services.kube.objects import Wire
from services.kube.quantities import LARGEST, Quantity, parse_quantity
from services.kube.workloads.kinds import Kinds

EXTERNAL = "external.metrics.k8s.io/v1beta1"
CUSTOM = "custom.metrics.k8s.io"
TIMEOUT_S = 5
CLOCK_SKEW = timedelta(minutes=5)


class Question(NamedTuple):
    """All that a request depends on. Workloads that ask the same one share its answer."""

    namespace: str
    name: str
    selector: str
    subject: Ref | None

    @classmethod
    def of(cls, namespace: str, metric: Metric) -> "Question":
        # The HPA's client sends an External metric's name as a resource's, in lower case.
        name = metric.name if metric.subject else metric.name.lower()
        return cls(namespace, name, metric.selector, metric.subject)


class Sample(NamedTuple):
    value_milli: int
    at: datetime | None
    """Of its oldest part. None if a part does not say."""


class _Item(Wire):
    value: Quantity
    timestamp: datetime | None = None


class _Items(Wire):
    items: tuple[_Item, ...] | None = None


def judge(answer: Sample | Loss, max_age: timedelta, now: datetime) -> int | Loss:
    if isinstance(answer, Loss):
        return answer
    # A value that froze with a date far in the future would otherwise never grow stale.
    is_stale = answer.at is None or not -CLOCK_SKEW <= now - answer.at <= max_age
    return Loss(Outage.STALE) if is_stale else answer.value_milli


class Meters:
    def __init__(self, kube: Kube, kinds: Kinds) -> None:
        self._kube = kube
        self._kinds = kinds
        self._custom = ""

    async def read(self, question: Question) -> Sample | Loss:
        """An adapter's own words are left out: they can quote an address with its password."""
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await self._read(question)
        except TimeoutError:
            return Loss(Outage.FAILED, f"no answer came in {TIMEOUT_S} s")
        except ApiError as error:
            return Loss(Outage.FAILED, f"the API answered {error.status}")
        except Unavailable:
            return Loss(Outage.FAILED, "the API cannot be reached")
        except (msgspec.DecodeError, ValueError, TypeError):
            return Loss(Outage.FAILED, "the answer is malformed")

    async def _read(self, question: Question) -> Sample | Loss:
        path = await self._path(question)
        if isinstance(path, Loss):
            return path
        key = "metricLabelSelector" if question.subject else "labelSelector"
        query = {key: question.selector} if question.selector else {}
        reply = await self._kube.transport.request("GET", path, query, None)
        if reply.status == 404 and question.subject:
            self._custom = ""  # Another adapter may serve another version now.
        if reply.status != 200:
            raise ApiError(reply.status, "")
        return _sum(decode(reply.body, _Items).items or ())

    async def _path(self, question: Question) -> str | Loss:
        scope, metric = f"namespaces/{question.namespace}", quote(question.name, safe="")
        if (subject := question.subject) is None:
            return f"/apis/{EXTERNAL}/{scope}/{metric}"
        if not (version := self._custom or await self._discover()):
            return Loss(Outage.FAILED, f"the cluster serves no {CUSTOM}")
        if (subject.group, subject.kind) == ("", "Namespace"):
            return f"/apis/{version}/{scope}/metrics/{metric}"
        if (served := await self._kinds.find(subject)) is None:
            return Loss(Outage.FAILED, f"the cluster serves no kind {subject.kind}")
        resource = f"{served.resource.plural}.{subject.group}".rstrip(".")
        return f"/apis/{version}/{scope}/{resource}/{quote(subject.name, safe='')}/{metric}"

    async def _discover(self) -> str:
        served = await self._kinds.versions(CUSTOM)
        known = (f"{CUSTOM}/v1beta2", f"{CUSTOM}/v1beta1")
        self._custom = next((version for version in known if version in served), "")
        return self._custom


def _sum(items: tuple[_Item, ...]) -> Sample | Loss:
    if not items:
        return Loss(Outage.EMPTY)
    values = [parse_quantity(each.value, 1000) for each in items]
    if min(values) < 0:
        # It is how some adapters spell NaN, and it could cancel out another item's work.
        return Loss(Outage.FAILED, "its value is negative")
    times = [each.timestamp for each in items if each.timestamp and each.timestamp.tzinfo]
    return Sample(min(sum(values), LARGEST), min(times) if len(times) == len(items) else None)

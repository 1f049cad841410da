"""Hands traces to OpenTelemetry's SDK, which reads the OTEL_ variables. Imported only if needed."""

import asyncio
import logging
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from datetime import datetime, timedelta
from importlib.metadata import version

from opentelemetry.context import Context
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.trace import Span as OpenSpan
from opentelemetry.trace import set_span_in_context

from services.app.traces.spans import Span, Trace
from services.common.clock import EPOCH
from services.common.errors import SetupError, Unavailable


class OtlpExport:
    """An `Export` over OTLP."""

    def __init__(self, cluster: str, protocol: str) -> None:
        # The SDK's own logs can quote the endpoint and the headers, which may hold a key.
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        self._version = version("tidemark-autoscaler")
        own = {"service.name": "tidemark", "service.version": self._version}
        try:
            self._resource = Resource.create(own | {"k8s.cluster.name": cluster}).merge(
                OTELResourceDetector().detect()
            )
            self._exporter = _exporter(protocol)
            self._spans_of([])
        except (ValueError, OSError, RuntimeError) as error:
            raise SetupError(
                f"The OTEL_ variables cannot be used ({type(error).__name__}), so no traces are "
                "exported. Check their numbers, and the files that they name."
            ) from None

    async def __call__(self, traces: Sequence[Trace]) -> None:
        """The SDK blocks. A daemon thread holds up neither a decision's thread nor the exit."""
        result = Future[SpanExportResult]()
        result.set_running_or_notify_cancel()

        def export() -> None:
            outcome = SpanExportResult.FAILURE
            try:
                spans = self._spans_of(traces)
                outcome = self._exporter.export(spans) if spans else SpanExportResult.SUCCESS
            except (OSError, ValueError):
                pass
            finally:
                result.set_result(outcome)

        threading.Thread(target=export, name="traces", daemon=True).start()
        if await asyncio.wrap_future(result) is not SpanExportResult.SUCCESS:
            raise Unavailable(
                "the OTLP receiver did not take them. Check OTEL_EXPORTER_OTLP_ENDPOINT, "
                "and its protocol and headers"
            )

    def _spans_of(self, traces: Sequence[Trace]) -> list[ReadableSpan]:
        ids, ended = _GivenIds(), _Collector()
        provider = TracerProvider(resource=self._resource, id_generator=ids, shutdown_on_exit=False)
        provider.add_span_processor(ended)
        tracer = provider.get_tracer("tidemark", self._version)

        def record(trace: Trace, span: Span, parent: Context) -> OpenSpan:
            ids.trace, ids.span = trace.id, trace.span_id(span)
            made = tracer.start_span(
                span.name, parent, attributes=span.attributes, start_time=_nanoseconds(span.start)
            )
            made.end(_nanoseconds(span.end))
            return made

        for trace in traces:
            root = set_span_in_context(record(trace, trace.root, Context()))
            for stage in trace.stages:
                record(trace, stage, root)
        return ended.spans


class _GivenIds(IdGenerator):
    """A trace that is exported twice, after a crash, has the same ids both times."""

    trace = span = 0

    def generate_trace_id(self) -> int:
        return self.trace

    def generate_span_id(self) -> int:
        return self.span


class _Collector(SpanProcessor):
    """Keeps the spans that the sampler chose."""

    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        self.spans.append(span)


def _exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc

        return grpc.OTLPSpanExporter()
    from opentelemetry.exporter.otlp.proto.http import trace_exporter as http

    return http.OTLPSpanExporter()


def _nanoseconds(at: datetime) -> int:
    return (at - EPOCH) // timedelta(microseconds=1) * 1000

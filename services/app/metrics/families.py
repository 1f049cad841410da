"""Builds Prometheus gauges from numbers that are already known."""

from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

AUTOSCALER = "cluster_autoscaler_"
"""The prefix of the metrics that mean the same as Cluster Autoscaler's."""


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(name, meaning, value=value)


def gauges(name: str, meaning: str, labels: Sequence[str], values: Mapping[Any, float]) -> Metric:
    """A key of `values` is a tuple of the labels' values or, for one label, just its value."""
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for key, value in values.items():
        family.add_metric([str(each) for each in key] if isinstance(key, tuple) else [key], value)
    return family

"""The optional APIs that the watcher follows, and when the cluster has a use for each."""

from services.watcher.device_sources import DEVICE_APIS
from services.watcher.optional import OptionalSource

OPTIONAL_SOURCES: tuple[OptionalSource, ...] = (*DEVICE_APIS,)

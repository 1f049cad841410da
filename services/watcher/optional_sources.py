"""The optional APIs that the watcher follows, and when the cluster has a use for each."""

from services.watcher.optional import OptionalSource

OPTIONAL_SOURCES: tuple[OptionalSource, ...] = ()

"""The API server's objects and their history. A stored object is never changed in place."""

from bisect import bisect_right
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)


class Rejected(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Change(NamedTuple):
    version: int
    old: dict | None
    new: dict | None
    encoded: bytes


def merge(target, patch):
    """RFC 7386. What the patch leaves alone is shared with the target."""
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def key_of(item):
    meta = item["metadata"]
    return f"{meta['namespace']}/{meta['name']}" if meta.get("namespace") else meta["name"]


def is_deleting(item):
    return "deletionTimestamp" in item["metadata"]


class Storage:
    def __init__(self, loop):
        self.loop = loop
        self.version = 1
        self.compacted = 0
        self.tables = defaultdict(dict)
        self.encoded = defaultdict(dict)
        self.listeners = defaultdict(list)
        """By plural. Each is called with every `Change`, as part of the write."""
        self.forbidden = set()
        """The plurals that Tidemark has no permission for."""
        self.writer = None
        """Who sent the request that is being served. None for the cluster's own doings."""
        self.evicting = False
        self._history = defaultdict(list)

    def __getitem__(self, plural):
        return self.tables[plural]

    def timestamp(self, after_s=0):
        moment = EPOCH + timedelta(seconds=int(self.loop.now + after_s))
        return moment.isoformat()[:19] + "Z"

    def get(self, plural, key):
        if key not in self.tables[plural]:
            raise Rejected(404, f'{plural} "{key}" not found')
        return self.tables[plural][key]

    def create(self, plural, item):
        meta = dict(item["metadata"])
        meta.setdefault("name", f"{meta.get('generateName')}{self.version:05x}")
        meta.update(uid=f"uid-{self.version}", generation=1, creationTimestamp=self.timestamp())
        item = {**item, "metadata": meta}
        if key_of(item) in self.tables[plural]:
            raise Rejected(409, f'{plural} "{key_of(item)}" already exists')
        return self._commit(plural, None, item)

    def patch(self, plural, key, patch):
        old = self.get(plural, key)
        require(old, patch.get("metadata", {}))
        new = merge(old, patch)
        if new == old:
            return old
        meta = new["metadata"] = dict(new["metadata"])
        if is_deleting(old):
            if set(meta.get("finalizers", ())) - set(old["metadata"].get("finalizers", ())):
                raise Rejected(422, "no new finalizers can be added if the object is being deleted")
            if not meta.get("finalizers") and not meta["deletionGracePeriodSeconds"]:
                return self._commit(plural, old, new, gone=True)
        if new.get("spec") != old.get("spec"):
            meta["generation"] += 1
        return self._commit(plural, old, new)

    def delete(self, plural, key, options=None):
        old, options = self.get(plural, key), options or {}
        require(old, options.get("preconditions", {}))
        meta = old["metadata"]
        grace_s = _grace_s(old, options) if plural == "pods" else 0
        if not grace_s and not meta.get("finalizers"):
            return self._commit(plural, old, {**old, "metadata": dict(meta)}, gone=True)
        if is_deleting(old) and grace_s >= meta["deletionGracePeriodSeconds"]:
            return old
        marks = {
            "deletionTimestamp": self.timestamp(grace_s),
            "deletionGracePeriodSeconds": grace_s,
            "generation": meta["generation"] + 1,
        }
        return self._commit(plural, old, {**old, "metadata": meta | marks})

    def changes_after(self, plural, version):
        if version < self.compacted:
            raise Rejected(410, f"too old resource version: {version} ({self.compacted})")
        history = self._history[plural]
        return history[bisect_right(history, version, key=lambda change: change.version) :]

    def compact(self):
        self.version += 1
        self.compacted = self.version
        self._history.clear()

    def _commit(self, plural, old, new, gone=False):
        self.version += 1
        new["metadata"]["resourceVersion"] = str(self.version)
        key, encoded = key_of(new), msgspec.json.encode(new)
        if gone:
            del self.tables[plural][key], self.encoded[plural][key]
        else:
            self.tables[plural][key], self.encoded[plural][key] = new, encoded
        change = Change(self.version, old, None if gone else new, encoded)
        self._history[plural].append(change)
        for listener in self.listeners[plural]:
            listener(change)
        return new


def require(item, preconditions):
    for field in ("uid", "resourceVersion"):
        if preconditions.get(field) and preconditions[field] != item["metadata"][field]:
            raise Rejected(409, f"{key_of(item)} has been modified: its {field} differs")


def _grace_s(pod, options):
    if not pod["spec"].get("nodeName") or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return 0
    return options.get("gracePeriodSeconds", pod["spec"].get("terminationGracePeriodSeconds", 30))

"""The scale subresource, and the record of who wrote a count, as the real API server keeps it."""

COUNT_FIELDS = {"statefulsets": "replicas", "crews": "size"}
"""The kinds that scale. A crew is a custom resource."""


def count_of(item):
    return item["spec"].get("replicas", item["spec"].get("size"))


def read_scale(storage, plural, key):
    item = storage.get(plural, key)
    count, name = count_of(item), item["metadata"]["name"]
    meta = {"name": name, "resourceVersion": item["metadata"]["resourceVersion"]}
    spec = {"replicas": count} if count else {}
    return {"metadata": meta, "spec": spec, "status": {"selector": f"app={name}"}}


def write_scale(storage, plural, key, sent, manager):
    """Of the metadata, only the precondition counts."""
    version = sent.get("metadata", {}).get("resourceVersion")
    change = {"spec": {COUNT_FIELDS[plural]: sent["spec"]["replicas"]}}
    change["metadata"] = {"resourceVersion": version} if version else {}
    write_object(storage, plural, key, change, manager, "scale")
    return read_scale(storage, plural, key)


def write_object(storage, plural, key, change, manager, subresource=""):
    old, field = storage.get(plural, key), COUNT_FIELDS[plural]
    count = change.get("spec", {}).get(field, count_of(old))
    owned = {
        (each["manager"], each["subresource"]): (dict(each["fieldsV1"]), each["time"])
        for each in old["metadata"].get("managedFields", ())
    }
    own = owned.get((manager, subresource), ({},))[0]
    if count != count_of(old):
        for fields, _ in owned.values():
            fields.pop("f:spec", None)
        # A Scale at zero has no such field, and so its writer owns nothing.
        if count or not subresource:
            own["f:spec"] = {f"f:{field}": {}}
        owned[manager, subresource] = own, storage.timestamp()
    if labels := change.get("metadata", {}).get("labels"):
        for fields, _ in owned.values():
            fields.pop("f:metadata", None)
        if any(labels.values()):
            owned[manager, subresource] = own | {"f:metadata": {}}, storage.timestamp()
    managers = [
        {"manager": name, "subresource": through, "time": at, "fieldsV1": fields}
        for (name, through), (fields, at) in owned.items()
        if fields
    ]
    metadata = change.get("metadata", {}) | {"managedFields": managers}
    return storage.patch(plural, key, change | {"metadata": metadata})

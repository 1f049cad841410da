"""Label and field selectors: those of a list or a watch, and those within objects."""

from functools import cache


@cache
def matcher(namespace, labels, fields):
    terms = [_term(text, ("metadata", "labels")) for text in labels.split(",") if text]
    terms += [_term(text, None) for text in fields.split(",") if text]
    if namespace:
        terms.append((("metadata", "namespace"), namespace, True))

    def matches(item):
        for path, value, wanted in terms:
            found = item
            for step in path:
                found = found and found.get(step)
            if (found is not None if value is None else (found or "") == value) != wanted:
                return False
        return True

    return matches


def _term(text, under):
    assert "(" not in text, f"the simulator has no set-based selectors: {text}"
    name, equals, value = text.replace("==", "=").partition("=")
    wanted = "!" not in name
    name = name.strip("!")
    path = (*under, name) if under else tuple(name.split("."))
    return path, value if equals else None, wanted


def has_labels(item, labels):
    return labels.items() <= item["metadata"].get("labels", {}).items()


def selects(selector, item):
    labels = item["metadata"].get("labels", {})
    return has_labels(item, selector.get("matchLabels", {})) and all(
        _OPERATORS[each["operator"]](labels.get(each["key"]), each.get("values"))
        for each in selector.get("matchExpressions", ())
    )


_OPERATORS = {
    "In": lambda value, values: value in values,
    "NotIn": lambda value, values: value not in values,
    "Exists": lambda value, _: value is not None,
}

"""The label and field selectors of a list or a watch."""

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

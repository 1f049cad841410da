"""Label selectors as text, which is how the metrics APIs and a scale subresource have them."""

import re

from events.shapes import Requirement, Selector

_TERM = re.compile(
    r"\s*(?P<not>!)?\s*(?P<key>[\w./-]+)\s*"
    r"(?:(?P<sign>==|=|!=)\s*(?P<value>[\w.-]*)|\s(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?"
    r"\s*(?:,|$)"
)


def format_selector(selector: Selector) -> str:
    return ",".join(sorted(map(_format, selector)))


def parse_selector(text: str) -> Selector | None:
    """None if it is empty or malformed."""
    found, at = [], 0
    while at < len(text):
        if (term := _TERM.match(text, at)) is None:
            return None
        found.append(_requirement(term))
        at = term.end()
    return tuple(found) or None


def _format(term: Requirement) -> str:
    match term.operator, sorted(term.values):
        case "In", [value]:
            return f"{term.key}={value}"
        case ("In" | "NotIn", [_, *_] as values):
            return f"{term.key} {term.operator.lower()} ({','.join(values)})"
        case "Exists", []:
            return term.key
        case "DoesNotExist", []:
            return f"!{term.key}"
    raise ValueError(f"its selector cannot test {term.key[:63]!r} with {term.operator[:20]!r} so")


def _requirement(term: re.Match[str]) -> Requirement:
    if term["sign"]:
        return Requirement(term["key"], "NotIn" if term["sign"] == "!=" else "In", (term["value"],))
    if term["set"]:
        values = tuple(each.strip() for each in term["values"].split(","))
        return Requirement(term["key"], "In" if term["set"] == "in" else "NotIn", values)
    return Requirement(term["key"], "DoesNotExist" if term["not"] else "Exists")

"""Kubernetes' spellings of a selector, as objects and as text, and Tidemark's one form of them."""

from collections.abc import Mapping

from events.shapes import NODE_NAME, Requirement, Selector
from services.kube.objects import Wire


class Expression(Wire):
    """An item of `matchExpressions` or `matchFields`."""

    key: str = ""
    operator: str = "In"
    values: tuple[str, ...] | None = None

    def fact(self) -> Requirement:
        return Requirement(self.key, self.operator, self.values or ())


class LabelSelector(Wire):
    """A LabelSelector."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()


class NodeTerm(Wire):
    """An item of `nodeSelectorTerms`."""

    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire):
    """A NodeSelector, as in a required node affinity."""

    node_selector_terms: tuple[NodeTerm, ...] | None = None


def equalities(labels: Mapping[str, str]) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def label_selector(wire: LabelSelector | None) -> Selector | None:
    if wire is None:
        return None
    return (*equalities(wire.match_labels), *(each.fact() for each in wire.match_expressions))


def node_terms(wire: NodeSelector | None) -> tuple[Selector, ...] | None:
    if wire is None:
        return None
    # An empty term matches no node, where an empty selector would match them all.
    return tuple(filter(None, map(_node_term, wire.node_selector_terms or ())))


def _node_term(term: NodeTerm) -> Selector:
    names = (Requirement(NODE_NAME, each.operator, each.values or ()) for each in term.match_fields)
    return (*(each.fact() for each in term.match_expressions), *names)

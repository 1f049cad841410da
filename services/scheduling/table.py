"""Nodes as rows, so that a pod is tested against all of them at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from events.cluster import Node
from events.shapes import Requirement, Taint
from services.common.caching import cached_property
from services.scheduling.matching import Placement, Terms, hard_taints, label_of, meets, untolerated

Mask = NDArray[np.bool_]
Numbers = NDArray[np.int64]


class Column(NamedTuple):
    """One label's value on every node, as a code. A node without the label has 0."""

    codes: Numbers
    code_of: dict[str | None, int]


class NodeTable:
    """The nodes' labels and taints as columns. It is rebuilt whenever a Node changes."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.row_of = {node.name: row for row, node in enumerate(nodes)}
        self._columns: dict[str, Column] = {}
        self._admitted: dict[Placement, Mask] = {}

    def column(self, key: str) -> Column:
        if key not in self._columns:
            code_of: dict[str | None, int] = {None: 0}
            codes = [code_of.setdefault(label_of(node, key), len(code_of)) for node in self.nodes]
            self._columns[key] = Column(np.array(codes, np.int64), code_of)
        return self._columns[key]

    def admits(self, placement: Placement) -> Mask:
        if (mask := self._admitted.get(placement)) is None:
            codes, taint_sets = self._taints
            tolerated = [untolerated(placement.tolerations, each) is None for each in taint_sets]
            mask = np.array(tolerated, np.bool_)[codes]
            for requirement in placement.selector:
                mask &= self._meeting(requirement)
            for terms in (placement.terms, *placement.volume_terms):
                if terms is not None:
                    mask &= self.matching(terms)
            for _, terms in placement.pins:
                mask &= self.matching(terms)
            self._admitted[placement] = mask
        return mask

    @cached_property
    def resources(self) -> set[str]:
        return {resource for node in self.nodes for resource in node.allocatable}

    @cached_property
    def cordoned(self) -> Mask:
        return np.array([node.cordoned for node in self.nodes], np.bool_)

    @cached_property
    def _taints(self) -> tuple[Numbers, list[tuple[Taint, ...]]]:
        code_of: dict[tuple[Taint, ...], int] = {}
        codes = [code_of.setdefault(hard_taints(node), len(code_of)) for node in self.nodes]
        return np.array(codes, np.int64), list(code_of)

    def matching(self, terms: Terms) -> Mask:
        matched = np.zeros(len(self.nodes), np.bool_)
        for term in terms:
            matched |= np.all([self._meeting(requirement) for requirement in term], axis=0)
        return matched

    def _meeting(self, requirement: Requirement) -> Mask:
        codes, code_of = self.column(requirement.key)
        if requirement.operator not in ("In", "NotIn"):
            return np.array([meets(requirement, value) for value in code_of], np.bool_)[codes]
        # The hostname label has a value for each node, so look up only the values that are named.
        named = np.zeros(len(code_of), np.bool_)
        named[[code_of[value] for value in requirement.values if value in code_of]] = True
        return (named if requirement.operator == "In" else ~named)[codes]

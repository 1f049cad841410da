"""Telling a fight from a group's count as each writer left it."""

from collections import Counter
from itertools import pairwise


def reversed_twice(writes):
    """Each count that its writer set, and another then moved back from, more than once.

    A roller's removal by name undoes nothing: it has drained that node.
    """
    reversals = Counter(
        f"{first.caller}'s {first.after}"
        for first, second in pairwise(writes)
        if first.caller != second.caller
        and (first.after - first.before) * (second.after - second.before) < 0
        and not second.instance
    )
    return [write for write, times in reversals.items() if times > 1]

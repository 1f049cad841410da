"""A YAML parser's complaint, naming the usual slips. It quotes no line: one may be secret."""

import yaml

_SLIPS = {
    "```": "it is a code fence; remove it",
    "\N{NO-BREAK SPACE}": "it has a no-break space, as web pages do; type a plain one",
    "\t": "it has a tab; indent with spaces",
}


def explain_yaml_error(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """The number of the line, and what is wrong with it."""
    at = error.problem_mark.line if error.problem_mark else 0
    lines = text.split("\n", at + 1)
    # A parser often stumbles one line after the slip.
    for number in (at, at - 1):
        for slip, cause in _SLIPS.items() if 0 <= number < len(lines) else ():
            if slip in lines[number]:
                return number + 1, cause
    return at + 1, str(error.problem)

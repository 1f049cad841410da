"""Errors that are worded for the operator. Their type says whether trying again can help."""


class SetupError(Exception):
    """Something that only the operator can fix. The CLI prints it as one line, and exits."""


class Unavailable(Exception):
    """An outside system failed or did not answer. A write that ends so may still have landed."""

"""A log is a shadow's or a live Tidemark's for life.

A shadow's log holds purchases and removals that nobody means to carry out.
"""

from events.state import State
from services.common.errors import SetupError

SUFFIX = "-shadow"


def shadow_name(cluster: str) -> str:
    return cluster.removesuffix(SUFFIX) + SUFFIX


def log_name(cluster: str, *, shadow: bool) -> str:
    if not shadow and cluster.endswith(SUFFIX):
        raise SetupError(
            f"--cluster={cluster} is the name of a shadow's log, which is never acted on. "
            f"Pass --shadow, or go live with --cluster={cluster.removesuffix(SUFFIX)}."
        )
    return shadow_name(cluster) if shadow else cluster


def check_mode(state: State, cluster: str, *, shadow: bool) -> None:
    """The name alone does not tell, since a log can be exported and imported under another."""
    if state.settings.shadow and not shadow:
        raise SetupError(
            f"The log of {cluster!r} is a shadow's, and is never acted on. "
            "Choose another --cluster or --database."
        )
    # The decider logs its settings before any intent.
    if shadow and state.intents and not state.settings.shadow:
        raise SetupError(
            f"The log of {cluster!r} is a live Tidemark's, and a shadow would spoil it. "
            "Choose another --cluster or --database."
        )

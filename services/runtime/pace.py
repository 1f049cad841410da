"""How often the services do what they do unprompted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Pace:
    poll_s: float = 0.9
    """Between looks at the log's head. A lost message costs at most this."""
    lease_s: float = 8
    renew_s: float = 2
    standby_s: float = 0.5
    """Between a standby's tries for a lease."""
    confirm_s: float = 10
    watch_span_s: int = 8
    sweep_s: float = 600
    """Between searches for marks that no operation owns."""
    outage_s: float = 30
    """For how long SQL may be down before Tidemark goes on growing without it."""

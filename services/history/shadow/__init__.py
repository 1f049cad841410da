"""Where a shadow and the autoscaler beside it differed."""

from services.history.shadow.differences import Difference, Outcome
from services.history.shadow.report import Report, compare

__all__ = ["Difference", "Outcome", "Report", "compare"]

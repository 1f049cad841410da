"""Where a shadow and the autoscaler beside it differed."""

from services.history.shadow.differences import Outcome, ShadowDifference
from services.history.shadow.report import ShadowReport, compare

__all__ = ["Outcome", "ShadowDifference", "ShadowReport", "compare"]

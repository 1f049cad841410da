"""Makes every logged decision again, and compares."""

from services.history.replay.report import PATIENCE, Overdue, ReplayDifference, ReplayReport
from services.history.replay.run import replay

__all__ = ["PATIENCE", "Overdue", "ReplayDifference", "ReplayReport", "replay"]

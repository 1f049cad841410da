"""Makes every logged decision again, and compares."""

from services.history.replay.report import PATIENCE, Difference, Overdue, Report
from services.history.replay.run import replay

__all__ = ["PATIENCE", "Difference", "Overdue", "Report", "replay"]

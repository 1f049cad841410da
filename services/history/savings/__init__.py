"""What a cluster costs, how much of that is idle, and what keeps it so. No I/O."""

from services.history.savings.report import Bill, Finding, Savings, savings_of

__all__ = ["Bill", "Finding", "Savings", "savings_of"]

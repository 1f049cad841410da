"""What a cluster costs, how much of that is idle, and what keeps it so. No I/O."""

from services.history.savings.report import Bill, IdleCost, Savings, savings_of

__all__ = ["Bill", "IdleCost", "Savings", "savings_of"]

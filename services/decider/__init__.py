"""How many machines demand needs, and which may go. Pure: no I/O and no clock."""

from services.decider.decider import LOGIC, Decider

__all__ = ["LOGIC", "Decider"]

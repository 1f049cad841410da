"""Runs Tidemark's rolls, and makes room for foreign ones. Pure: no I/O and no clock."""

from services.roller_coordinator.roller import LOGIC, Roller

__all__ = ["LOGIC", "Roller"]

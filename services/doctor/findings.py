"""What a check has to say."""

from enum import StrEnum

import msgspec


class Level(StrEnum):
    OK = "ok"
    NOTE = "note"
    WARNING = "warning"
    """Tidemark would run, and might not do what is wanted."""
    ERROR = "error"


class DoctorFinding(msgspec.Struct, frozen=True):
    check: str
    level: Level
    message: str
    fix: str = ""


def failure(check: str, error: Exception, fix: str) -> DoctorFinding:
    """An error that is worded for the operator ends with its own fix."""
    cause, _, own_fix = str(error).rstrip(".").rpartition(". ")
    if cause and str(error).endswith("."):
        return DoctorFinding(check, Level.ERROR, f"{cause}.", f"{own_fix}.")
    return DoctorFinding(check, Level.ERROR, f"{str(error).rstrip('.')}.", fix)

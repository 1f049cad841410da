"""`tidemark doctor`."""

import asyncio
from collections import Counter
from typing import Any

import typer

from services.cli.flags.cluster_autoscaler import why_needless
from services.cli.flags.launch import LogFormat, LogLevel
from services.cli.flags.options import AsJson, LogFormatFlag, LogLevelFlag, Needless
from services.cli.flags.run import launch_from, with_launch_flags
from services.cli.output.terminal import say, say_json
from services.doctor.findings import DoctorFinding, Level


@with_launch_flags
def doctor(
    as_json: AsJson = False,
    needless: Needless = None,
    log_format: LogFormatFlag = LogFormat.AUTO,
    log_level: LogLevelFlag = LogLevel.ERROR,
    **flags: Any,
) -> None:
    """Check what `tidemark run` would meet with these flags. It writes nothing.

    The exit status is 1 if it finds an error.
    """
    launch = launch_from(**flags)
    from services.cli.output.logs import configure_logs
    from services.doctor.checks import Doctor

    configure_logs(log_format, log_level)
    findings = [
        DoctorFinding("flags", Level.OK, f"--{name} is not needed: {why_needless(name)}.")
        for name in needless or ()
    ]
    findings += asyncio.run(Doctor(launch).run())
    is_well = all(each.level is not Level.ERROR for each in findings)
    if as_json:
        say_json({"ok": is_well, "findings": findings})
    else:
        _say_findings(findings)
    raise typer.Exit(0 if is_well else 1)


def _say_findings(findings: list[DoctorFinding]) -> None:
    for each in findings:
        say(f"{each.level:<8} {each.check:<12} {each.message}")
        if each.fix:
            say(f"{'':<21} Fix: {each.fix}")
    levels = Counter(each.level for each in findings)
    say()
    say(f"Errors: {levels[Level.ERROR]}. Warnings: {levels[Level.WARNING]}.")

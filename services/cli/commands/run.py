"""`tidemark run`."""

import asyncio
from typing import Any

from services.cli.flags.cluster_autoscaler import why_needless
from services.cli.flags.options import LogFormatFlag, LogLevelFlag, NeedlessFlags, with_flags
from services.cli.flags.run import RUN_FLAGS, run_options_from
from services.cli.output.logs import LogFormat, LogLevel, configure_logs


@with_flags(RUN_FLAGS, first=True)
def run(
    needless: NeedlessFlags = None,
    log_format: LogFormatFlag = LogFormat.AUTO,
    log_level: LogLevelFlag = LogLevel.INFO,
    **flags: Any,
) -> None:
    """Run all four services in one process, or just one of them.

    Cluster Autoscaler's flags are taken too.
    """
    run_options = run_options_from(**flags)
    import structlog

    from services.app.serving import serve

    configure_logs(log_format, log_level)
    for name in needless or ():
        structlog.get_logger().info("flag not needed", flag=f"--{name}", why=why_needless(name))
    asyncio.run(serve(run_options))

"""`tidemark run`."""

import asyncio
from typing import Any

from services.cli.flags.cluster_autoscaler import why_needless
from services.cli.flags.launch import LogFormat, LogLevel
from services.cli.flags.options import LogFormatFlag, LogLevelFlag, Needless
from services.cli.flags.run import launch_from, with_launch_flags


@with_launch_flags
def run(
    needless: Needless = None,
    log_format: LogFormatFlag = LogFormat.AUTO,
    log_level: LogLevelFlag = LogLevel.INFO,
    **flags: Any,
) -> None:
    """Run all four services in one process, or just one of them.

    Cluster Autoscaler's flags are taken too.
    """
    launch = launch_from(**flags)
    import structlog

    from services.app.serving import serve
    from services.cli.output.logs import configure_logs

    configure_logs(log_format, log_level)
    for name in needless or ():
        structlog.get_logger().info("flag not needed", flag=f"--{name}", why=why_needless(name))
    asyncio.run(serve(launch))

"""Every end-to-end test ends by replaying the logs that it made."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor

from services.cli.output.replay import say_report
from services.history.replay import replay
from store import heads
from store.database import open_database
from store.log import Log


def replay_logs(folder, store_flags=()):
    flags = [flag for each in store_flags for flag in each if flag.startswith("--database=")]
    urls = {flag.removeprefix("--database=") for flag in flags}
    urls |= {f"sqlite:///{path}" for path in folder.rglob("tidemark.db")}
    # The test's own event loop may still be running.
    with ThreadPoolExecutor(1) as thread:
        for url in sorted(urls):
            thread.submit(asyncio.run, _replay(url)).result()


async def _replay(url):
    async with open_database(url) as database:
        for cluster in await database.read(heads.clusters):
            report = await replay(Log(database, cluster, random.Random()))
            say_report(report)
            assert report.ok, f"the log of {cluster} does not replay; see the teardown's output"

"""API calls a minute for 200 calm groups, through the real SDK, in real time."""

import asyncio
import os
import random
import sys
import time
from unittest import mock

from services.providers.aws import connect
from services.providers.contract import eventually, watching
from services.providers.protocol import ProviderContext
from services.sandbox.aws import Cloud
from services.sandbox.aws.cloud import DISCOVERY
from services.sandbox.aws.http import sdk_environment, serve
from services.sandbox.aws.model import TYPES
from services.sandbox.cluster import now
from tests.bench.figures import Figure, report
from tests.fakes.rollers import manage_by_eks

GROUPS, INSTANCES_EACH = 200, 5
TARGET = 30


def figures():
    return [asyncio.run(measure())]


async def measure():
    cloud = Cloud(now=now, rng=random.Random(0))
    for number in range(GROUPS):
        kind, market = list(TYPES)[number % len(TYPES)], "" if number % 3 else "spot"
        group = cloud.add_group(f"group-{number}", INSTANCES_EACH, kind, market=market)
        if number % 2:
            manage_by_eks(cloud, group)
    context = ProviderContext(None, None, now, random.Random(0), 10, discovery=[DISCOVERY])
    async with serve(cloud) as url:
        with mock.patch.dict(os.environ, sdk_environment(url), clear=True):
            began = time.perf_counter()
            async with connect(context) as provider, watching(provider) as seen:
                print(
                    f"first view: {cloud.calls.total()} calls, {time.perf_counter() - began:.1f} s"
                )
                await eventually(lambda: all(each.price for each in seen.groups.values()))
                print(
                    f"all priced: {cloud.calls.total()} calls, {time.perf_counter() - began:.1f} s"
                )
                cloud.calls.clear()
                await asyncio.sleep(60)
    for operation, count in cloud.calls.most_common():
        print(f"{count:4}  {operation}")
    return Figure(f"AWS: {GROUPS} calm groups", cloud.calls.total(), "calls a minute", TARGET)


if __name__ == "__main__":
    sys.exit(not report(figures()))

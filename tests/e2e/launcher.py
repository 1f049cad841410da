"""Runs the real Tidemark, and observes it only as a user could."""

import asyncio
import json
import signal
from contextlib import aclosing

from services.sandbox.autoscaler import SERVICES, TIDEMARK, Autoscaler, clean_environment
from tests.e2e.forks import lines_of_tidemark, run_tidemark
from tests.e2e.harness import PATIENCE_S
from tests.e2e.replays import replay_logs

POLL_S = 0.5
"""Between two runs of a command."""


class Tidemark(Autoscaler):
    def __init__(self, processes, folder, commands, store_flags=(), environment=None):
        super().__init__(processes, folder, commands, environment)
        self.store_flags = store_flags

    async def cli(self, *arguments):
        done = await self.attempt(*arguments, *self.store_flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    async def attempt(self, *arguments):
        return await run_tidemark(*arguments, cwd=self.folder)

    async def status(self):
        return json.loads(await self.cli("status", "--json"))

    async def status_when(self, condition):
        async with asyncio.timeout(PATIENCE_S):
            while True:
                # It fails while the log is yet to be made.
                done = await self.attempt("status", "--json", *self.store_flags)
                if done.returncode == 0 and condition(found := json.loads(done.stdout)):
                    return found
                assert not self.crashed
                await asyncio.sleep(POLL_S)

    async def removals_ended(self):
        """A machine is gone a moment before the log says so."""
        await self.status_when(lambda found: not any(each["removals"] for each in found["groups"]))

    def said(self, event, **fields):
        """The lines of its processes' own logs that tell of this."""
        lines = (line for child in self.children for line in child.output().splitlines())
        records = (json.loads(line) for line in lines if line.endswith("}"))
        return [
            each for each in records if event in each["event"] and fields.items() <= each.items()
        ]

    async def events(self, kind, **fields):
        entries = map(json.loads, (await self.cli("events", "--json")).splitlines())
        wanted = {"kind": kind, **fields}.items()
        return [entry["event"] for entry in entries if wanted <= entry["event"].items()]

    async def logged(self, kind, **fields):
        """Waits for such an event, and returns the first."""
        wanted = {"kind": kind, **fields}.items()
        async with asyncio.timeout(PATIENCE_S), aclosing(self._follow()) as events:
            async for event in events:
                if wanted <= event.items():
                    return event
        raise AssertionError(self.crashed.last_words())

    async def _follow(self):
        # The command ends at once while the log is yet to be made.
        while not self.crashed:
            command = ("events", "--json", "--follow", *self.store_flags)
            async with aclosing(lines_of_tidemark(*command, cwd=self.folder)) as lines:
                async for line in lines:
                    yield json.loads(line)["event"]
            await asyncio.sleep(POLL_S)


class Launcher:
    def __init__(self, sandbox, processes, folder):
        self._sandbox = sandbox
        self._processes = processes
        self._folder = folder
        self._launched = []
        self.provider_flags = ["--cloud-provider=clusterapi"]
        self.environment = None

    def embedded(self, *flags, kubeconfig=None):
        flags = [*self._cluster_flags(kubeconfig), "--leader-elect=false", *flags]
        return self.exactly("run", *flags)

    def exactly(self, *arguments):
        return self._start({"tidemark": [*TIDEMARK, *arguments]})

    def distributed(self, database, nats, *flags):
        store = [f"--database={database}"]
        upgrade = self._processes.start(
            "upgrade", [*TIDEMARK, "db", "upgrade", *store], env=clean_environment()
        )
        assert upgrade.popen.wait() == 0, upgrade.output()
        flags = [*self._cluster_flags(), *store, f"--nats={nats}", *flags]
        return self._start({name: [*TIDEMARK, "run", name, *flags] for name in SERVICES}, store)

    def replica(self, name, database, *flags, cluster="default", kubeconfig=None):
        """All four services in one process, on a database that others may share."""
        store = [f"--database={database}", f"--cluster={cluster}"]
        command = [*TIDEMARK, "run", *self._cluster_flags(kubeconfig), *store, *flags]
        return self._start({name: command}, store)

    def close(self):
        crashed = [each.crashed.name for each in self._launched if each.crashed]
        for each in self._launched:
            each.stop(signal.SIGKILL)
        for log in sorted(self._folder.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-60:], sep="\n")
        assert not crashed
        replay_logs(self._folder, [each.store_flags for each in self._launched])

    def _cluster_flags(self, kubeconfig=None):
        sandbox = self._sandbox
        flags = [f"--kubeconfig={kubeconfig or sandbox.kubeconfig}", *self.provider_flags]
        if sandbox.management_kubeconfig != sandbox.kubeconfig:
            flags.append(f"--cloud-config={sandbox.management_kubeconfig}")
        return [*flags, "--address=127.0.0.1:0"]

    def _start(self, commands, store_flags=()):
        tidemark = Tidemark(self._processes, self._folder, commands, store_flags, self.environment)
        self._launched.append(tidemark)
        tidemark.start()
        return tidemark

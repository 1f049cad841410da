"""The demo runs from an installed copy, and leaves nothing behind."""

import gzip
import json
import os
import pty
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import ZipFile

import pytest

from services.sandbox.autoscaler import TIDEMARK, clean_environment
from tests.e2e.replays import replay_logs

CHECKOUT = Path(__file__).parents[2]
ENDING = "each by name and none with a pod on it"


@pytest.fixture(autouse=True)
def ctrl_c_works():
    """A shell has its background jobs ignore SIGINT, and their children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextmanager
def demo(command, folder, **streams):
    """In a session of its own, by which everything that it starts can be told."""
    (folder / "scratch").mkdir()
    environment = {**clean_environment(), "TMPDIR": str(folder / "scratch"), "TERM": "xterm"}
    environment |= {"COLUMNS": "120", "LINES": "40"}
    if cache := os.environ.get("TIDEMARK_CACHE_DIR"):
        environment["TIDEMARK_CACHE_DIR"] = cache
    options = {"cwd": folder, "env": environment, "start_new_session": True}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def survivors(process):
    listing = subprocess.check_output(["ps", "-A", "-o", "pid=,stat="], text=True)
    found = []
    for pid, state in map(str.split, listing.splitlines()):
        with suppress(ProcessLookupError, PermissionError):
            if not state.startswith("Z") and os.getsid(int(pid)) == process.pid:
                found.append(pid)
    return found


def install(source, folder):
    folder.mkdir()
    environment = folder / "venv"
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, environment], check=True)
    command = ["uv", "pip", "install", "-q", "--python", environment, source]
    subprocess.run(command, check=True, cwd=folder)
    return environment / "bin/tidemark"


def watch_on_a_terminal(tidemark, folder):
    ours, theirs = pty.openpty()
    with demo([tidemark, "demo"], folder, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(65536):
                shown += chunk
        assert process.wait() == 0, shown[-3000:].decode(errors="replace")
        assert survivors(process) == []
    return shown.decode()


def keep_then_interrupt(tidemark, folder):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with demo([tidemark, "demo", "--keep"], folder, **pipes) as process:
        told = ""
        while "KUBECONFIG=" not in told:
            line = process.stdout.readline()
            assert line, told
            told += line
        assert Path(told.rpartition("KUBECONFIG=")[2].strip()).is_file()
        assert len(survivors(process)) > 5
        process.send_signal(signal.SIGINT)
        told += process.communicate(timeout=30)[0]
        assert survivors(process) == []
    return told


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    subprocess.run(["uv", "build", "-q", "--wheel", "-o", folder, CHECKOUT], check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_the_contract_suite_and_only_the_fakes_that_a_demo_imports(wheel):
    files = [name for name in ZipFile(wheel).namelist() if name.endswith(".py")]
    held = {name.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for name in files}
    demos = "from services.sandbox.demo import devices, rolling, runner, scaling, sleeping"
    command = [sys.executable, "-c", f"{demos}; import sys; print(*sys.modules)"]
    imported = subprocess.check_output(command, text=True, cwd=CHECKOUT).split()

    assert {name for name in held if name.startswith("services.sandbox")} <= set(imported)
    assert {name.partition(".")[0] for name in held} == {
        "events",
        "store",
        "migrations",
        "services",
    }
    assert {"services.providers.contract", "services.providers.provisioning_contract"} <= held


def test_a_plain_install_has_no_py_rattler_and_its_demo_names_the_fix(wheel, tmp_path):
    tidemark = install(wheel, tmp_path / "plain")
    bare = {"PATH": str(tmp_path), "TIDEMARK_CACHE_DIR": str(tmp_path / "cache")}

    done = subprocess.run(
        [tidemark, "demo"],
        cwd=tmp_path,
        env=clean_environment() | bare,
        capture_output=True,
        text=True,
    )

    assert not list(tmp_path.glob("plain/venv/lib/*/site-packages/*rattler*"))
    assert done.returncode == 1
    assert "Install tidemark-autoscaler[demo]" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_wheel_and_the_git_url_each_run_the_demo_outside_the_checkout(wheel, tmp_path):
    from_wheel = install(f"{wheel}[demo]", tmp_path / "wheel")
    from_git = install(f"tidemark-autoscaler[demo] @ git+{CHECKOUT.as_uri()}", tmp_path / "git")

    with ThreadPoolExecutor() as threads:
        shown = threads.submit(watch_on_a_terminal, from_wheel, tmp_path / "wheel")
        told = threads.submit(keep_then_interrupt, from_git, tmp_path / "git")

    assert ENDING in shown.result()
    assert "The cluster" in shown.result()
    assert ENDING in told.result()
    assert "Traceback" not in told.result()
    for tidemark, folder in ((from_wheel, tmp_path / "wheel"), (from_git, tmp_path / "git")):
        assert list((folder / "scratch").iterdir()) == []
        command = [tidemark, "status", "--json", "--database=sqlite:///tidemark-demo/tidemark.db"]
        groups = json.loads(subprocess.check_output(command, cwd=folder))["groups"]
        assert [(each["desired"], each["removals"]) for each in groups] == [(0, [])] * 2
        replay_logs(folder / "tidemark-demo")


def test_the_zero_demo_tells_its_story_and_its_log_replays_redacted_too(tmp_path):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with demo([*TIDEMARK, "demo", "zero"], tmp_path, **pipes) as process:
        told = process.communicate()[0]

    assert process.returncode == 0, told
    assert "HPA controller asked for 5 encoders" in told
    assert told.count("no pod, no machine, no cost") == 2
    options = {"cwd": tmp_path / "tidemark-demo", "env": clean_environment(), "check": True}
    subprocess.run([*TIDEMARK, "export", "--redact", "hidden.jsonl.gz"], **options)
    subprocess.run([*TIDEMARK, "replay", "--database=hidden.jsonl.gz"], **options)
    hidden = gzip.decompress((tmp_path / "tidemark-demo/hidden.jsonl.gz").read_bytes())
    assert b"wake_requested" in hidden
    assert b"encoder" not in hidden and b"videos" not in hidden
    replay_logs(tmp_path / "tidemark-demo")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "sigkill"])
def test_a_demo_that_is_cut_short_fails_and_leaves_nothing_behind(tmp_path, how):
    with demo([*TIDEMARK, "demo"], tmp_path, stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: len(survivors(process)) >= 4)

        process.send_signal(how)

        assert process.wait(timeout=30) != 0
        wait_for(lambda: not survivors(process))
        assert list((tmp_path / "scratch").iterdir()) == []


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)

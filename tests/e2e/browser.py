"""A real Chromium, driven over its DevTools protocol."""

import asyncio
import base64
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import aiohttp

from services.sandbox.processes import Processes

NAMES = ("chromium", "chromium-browser", "google-chrome")
FLAGS = (
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *("--remote-debugging-port=0", "--hide-scrollbars", "--lang=en-GB"),
)
PATIENCE_S = 60


def find_chromium():
    """Installed, not unpacked, since it needs many of the system's libraries."""
    complaint = "Only root can install it, and only with apt."
    if not _on_path() and shutil.which("apt-get") and os.geteuid() == 0:
        print("Installing chromium with apt, for the whole system.")
        options = {"env": {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}, "text": True}
        for command in (["update"], ["install", "-y", "--no-install-recommends", "chromium"]):
            complaint = subprocess.run(["apt-get", *command], capture_output=True, **options).stderr
    assert _on_path(), f"Put one of {', '.join(NAMES)} on PATH. {complaint}"
    return _on_path()


def _on_path():
    return next(filter(None, map(shutil.which, NAMES)), None)


@asynccontextmanager
async def open_browser(width=1280, height=720, scale=1):
    with Processes() as processes:
        profile = processes.folder / "profile"
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        command = [find_chromium(), *FLAGS, *as_root, f"--user-data-dir={profile}", "about:blank"]
        chromium, port = processes.start("chromium", command), profile / "DevToolsActivePort"
        chromium.wait_until(lambda: port.exists() and "\n" in port.read_text())
        new_tab = f"http://127.0.0.1:{port.read_text().split()[0]}/json/new"
        async with aiohttp.ClientSession() as http, http.put(new_tab) as answer:
            url = (await answer.json())["webSocketDebuggerUrl"]
            async with http.ws_connect(url, max_msg_size=0) as socket:
                tab = Tab(socket)
                for domain in ("Runtime", "Log", "Network"):
                    await tab.send(f"{domain}.enable")
                size = {"width": width, "height": height, "deviceScaleFactor": scale}
                await tab.send("Emulation.setDeviceMetricsOverride", **size, mobile=False)
                yield tab


class Tab:
    def __init__(self, socket):
        self.errors, self.requested = [], []
        self._socket, self._ids = socket, count(1)

    async def send(self, method, **params):
        await self._socket.send_json(
            {"id": (sent := next(self._ids)), "method": method, "params": params}
        )
        while (message := json.loads(await self._socket.receive_str())).get("id") != sent:
            self._note(message.get("method"), message.get("params"))
        assert "error" not in message, message
        return message["result"]

    async def visit(self, url):
        await self.send("Page.navigate", url=url)

    async def value(self, expression):
        answer = await self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        return None if "exceptionDetails" in answer else answer["result"].get("value")

    async def until(self, expression):
        deadline = asyncio.get_running_loop().time() + PATIENCE_S
        while not (found := await self.value(expression)):
            assert asyncio.get_running_loop().time() < deadline, (expression, self.errors)
            await asyncio.sleep(0.05)
        return found

    async def text(self, selector, once_it_has=""):
        text = f"document.querySelector({json.dumps(selector)}).innerText"
        return await self.until(f"{text}.includes({json.dumps(once_it_has)}) && {text}")

    async def centre(self, selector):
        box = f"document.querySelector({json.dumps(selector)}).getBoundingClientRect()"
        return await self.until(f"(b => ({{x: b.x + b.width / 2, y: b.y + b.height / 2}}))({box})")

    async def drag(self, start, end):
        for kind, place in (("Pressed", start), ("Moved", end), ("Released", end)):
            mouse = {"type": f"mouse{kind}", "button": "left", "clickCount": 1}
            await self.send("Input.dispatchMouseEvent", **mouse, **place)

    async def click(self, selector):
        place = await self.centre(selector)
        await self.drag(place, place)

    async def picture(self):
        return base64.b64decode((await self.send("Page.captureScreenshot"))["data"])

    def _note(self, method, params):
        if method == "Network.requestWillBeSent":
            self.requested.append(params["request"]["url"])
        elif method == "Runtime.exceptionThrown":
            self.errors.append(params["exceptionDetails"])
        elif method == "Log.entryAdded" and params["entry"]["level"] == "error":
            self.errors.append(params["entry"]["text"])

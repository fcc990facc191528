"""``ovmem ui`` as a process, and the same page inside the test's own.

::

    process, url = start_page(home, project)

    page = Page(home, project)
    page.post("pin", key=page.keys()[0])
    assert "Pinned" in page.text("memories")
"""

import html
import re
import subprocess
from contextlib import ExitStack
from functools import partial
from urllib.parse import parse_qsl

import httpx
from anyio.from_thread import start_blocking_portal

from ovmem.page.access import Keys
from ovmem.page.server import open_page
from tests.harness.forks import OVMEM
from tests.harness.gateway import wait_until
from tests.harness.home import Home

INDEXING = "still being indexed"
ORIGIN = "http://127.0.0.1:4000"  # Only a name: no socket is opened.


def start_page(home: Home, cwd, *options, command=OVMEM, env=None) -> tuple[subprocess.Popen, str]:
    """The process, which ends with the home, and the URL that it printed."""
    process = subprocess.Popen(
        [*command, "ui", *(options or ["--no-open"])],
        cwd=cwd,
        env=home.env | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        encoding="utf-8",
    )
    home.enter_context(process)
    home.callback(process.terminate)
    return process, process.stdout.readline().strip()


class Page(ExitStack):
    """A client that has been let in. Closing it ends the page as Ctrl-C does."""

    def __init__(self, home: Home, cwd):
        super().__init__()
        self.secrets = Keys()
        self._portal = self.enter_context(start_blocking_portal())
        opening = open_page(home.env, self.secrets, str(cwd))
        transport = httpx.ASGITransport(self.enter_context(self._portal.wrap_async_context_manager(opening)))
        self.client = httpx.AsyncClient(transport=transport, base_url=ORIGIN, trust_env=False)
        self.welcome = self.request("GET", f"/?token={self.secrets.token}")

    def request(self, method: str, path: str, **options) -> httpx.Response:
        path = path if path.startswith("/") else f"{self.secrets.base}/{path}"
        return self._portal.call(partial(self.client.request, method, path, **options))

    def html(self, view: str, **fields) -> str:
        """As a browser ends up showing it: while files are being indexed, it asks again."""

        def complete() -> str:
            page = self.request("GET", view, params=fields).raise_for_status().text
            return "" if INDEXING in page else page

        return wait_until(complete, 60)

    def text(self, view: str, **fields) -> str:
        """What the view's main part says."""
        main = re.search(r"(?s)<main.*</main>", self.html(view, **fields))[0]
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())

    def keys(self, **fields) -> list[str]:
        """Those of the memories that are listed."""
        return re.findall(r'id="m-([^"]+)"', self.html("memories", **fields))

    def ids(self, **fields) -> list[str]:
        return [key.rpartition(".")[0] for key in self.keys(**fields)]

    def form(self, **fields) -> dict:
        """What the editor would send untouched."""
        form = self.html("editor", **fields)
        given = dict(re.findall(r'name="(in|key|version|title|tags|replaces|turn)" value="([^"]*)"', form))
        given |= dict(re.findall(r'(?s)<textarea name="(\w+)"[^>]*>\n(.*?)</textarea>', form))
        given["type"] = re.search(r'value="(\w+)" selected', form)[1]
        given["scope"] = re.search(r'name="scope" value="(\w+)" checked', form)[1]
        return {name: html.unescape(value) for name, value in given.items()}

    def exchanges(self, view: str = "sessions", **fields) -> list[str]:
        """The ids of those that are listed."""
        return re.findall(r'id="x-(\w+)"', self.html(view, **fields))

    def press(self, label: str, view: str, **fields) -> dict:
        """Do what the view's first button with this label does."""
        button = rf'data-post="(\w+)" data-fields="([^"]*)"[^>]*title="{re.escape(label)}[ "]'
        action, given = re.search(button, self.html(view, **fields)).groups()
        return self.post(action, **dict(parse_qsl(html.unescape(given))))

    def post(self, action: str, **fields) -> dict:
        return self.request("POST", action, data=fields, headers={"Origin": ORIGIN}).json()

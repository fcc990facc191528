"""``ovmem serve --http`` in a scratch home, and a plain client of it.

::

    gateway = HttpGateway(home)
    session = gateway.session(project)
    assert session.text("echo", text="hi") == "hi"
    assert gateway.http.post(gateway.url(project), json=INITIALIZE).status_code == 200
"""

import itertools
import json
import subprocess
from pathlib import Path
from urllib.parse import quote

import httpx

from tests.harness import forks
from tests.harness.gateway import DEADLINE_S, stop
from tests.harness.home import Home

CLIENT = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "tests", "version": "1"},
}
INITIALIZE = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": CLIENT}


class HttpGateway:
    def __init__(self, home: Home):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = forks.start(["serve", "--http", "--port", "0"], home.env, home.path, **streams)
        home.enter_context(self.process)
        home.callback(stop, self.process)
        self.banner = (self.process.stdout.readline() + self.process.stdout.readline()).decode()
        assert self.banner.startswith("Serving "), self.banner
        self.port = httpx.URL(self.banner.split()[1]).port
        self.token_file = Path(self.banner.splitlines()[1].partition(" is in ")[2])
        self.authorization = f"Bearer {self.token_file.read_text(encoding='utf-8').strip()}"
        headers = {"Authorization": self.authorization, "Accept": "application/json, text/event-stream"}
        self.http = home.enter_context(httpx.Client(headers=headers, timeout=DEADLINE_S, trust_env=False))

    def url(self, project: Path) -> str:
        return f"http://127.0.0.1:{self.port}/mcp?project={quote(str(project))}"

    def session(self, project: Path) -> "Session":
        return Session(self.http, self.url(project))


class Session:
    def __init__(self, http: httpx.Client, url: str):
        self.http, self.url = http, url
        self._ids = itertools.count(1)
        opened = http.post(url, json=INITIALIZE).raise_for_status()
        self.headers = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}

    def post(self, method: str, params: dict | None = None, **fields) -> httpx.Response:
        message = {"jsonrpc": "2.0", "method": method, "params": params or {}, **fields}
        return self.http.post(self.url, json=message, headers=self.headers)

    def request(self, method: str, params: dict | None = None) -> dict:
        return messages_of(self.post(method, params, id=next(self._ids)).raise_for_status())[-1]

    def call(self, tool: str, /, **arguments) -> dict:
        return self.request("tools/call", {"name": tool, "arguments": arguments})

    def text(self, tool: str, /, **arguments) -> str:
        return self.call(tool, **arguments)["result"]["content"][0]["text"]

    def tools(self) -> list[str]:
        return [tool["name"] for tool in self.request("tools/list")["result"]["tools"]]


def messages_of(response: httpx.Response) -> list[dict]:
    if response.headers["Content-Type"] == "application/json":
        return [response.json()]
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]

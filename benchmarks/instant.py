"""The stand-in server in a process of its own, where it shares no interpreter with the stopwatch."""

import http.client
import json
import subprocess
import sys
from contextlib import ExitStack, closing

from benchmarks.corpus import Fact
from tests.harness.installs import ROOT
from tests.harness.standin import StandIn

FACTS = [Fact(number) for number in range(100)]


def add_facts(server: StandIn) -> None:
    """As preferences, so that the briefing's copy of them is part of the work."""
    for number, fact in enumerate(FACTS):
        server.add_memory(fact.text, name=f"preferences/{number}.md")


class Instant(ExitStack):
    def __enter__(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen([sys.executable, "-m", __name__], cwd=ROOT, **pipes))
        self._process = process
        self.connection = json.loads(process.stdout.readline())
        address = self.connection["url"].removeprefix("http://")
        self._http = self.enter_context(closing(http.client.HTTPConnection(address)))
        return self

    def request(self, method: str, path: str, body: dict | None = None) -> bytes:
        headers = {"X-API-Key": self.connection["api_key"], "Accept": "application/json, text/event-stream"}
        self._http.request(method, path, body and json.dumps(body).encode(), headers)
        return self._http.getresponse().read()

    def requests(self) -> int:
        """How many the server has had."""
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        return int(self._process.stdout.readline())

    def session(self, name: str) -> dict:
        reply = json.loads(self.request("GET", f"/api/v1/sessions/{name}"))
        return reply.get("result") or {"total_message_count": 0, "commit_count": 0}


if __name__ == "__main__":
    with StandIn(key="made-up-key-for-the-benchmarks") as server:
        add_facts(server)
        print(json.dumps(server.connection), flush=True)
        for _ in sys.stdin:
            print(len(server.requests), flush=True)

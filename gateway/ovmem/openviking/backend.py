"""One server, and what is known of its health. The status line and one-off commands share that knowledge."""

import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from ovmem.config import Server
from ovmem.errors import Fault, ServerError
from ovmem.model import Entry
from ovmem.openviking.rest import Api, Identity
from ovmem.system import state

# How long a process that has no background probe leaves a slow server alone.
AVOID_S = 30


class Backend:
    def __init__(self, server: Server, agent_id: str, env: Mapping[str, str]) -> None:
        from ovmem.openviking.connection import Connection  # With no server, httpx's 40 ms are saved.

        self.server = server
        self.connection = Connection(server, agent_id, env)
        self.api = Api(self.connection)
        self.avoided: ServerError | None = None  # Why prompts do not ask it, while a probe runs.
        self.refreshed: dict[str | None, float] = {}  # When each peer's local copy was last renewed.
        self.true_texts: dict[Entry, Entry] = {}  # For a search's hit, the memory as it was then read.
        self.opened_sessions: set[str] = set()  # Those that delivery has created there.
        self.env = env
        self._marker = f"answered-{zlib.crc32(self.server.url.encode()):08x}"
        self._answered = not self.server.tentative

    @property
    def in_use(self) -> bool:
        """False while a left-over ov.conf is the only sign of the server: no queue and no notice then."""
        self._answered = self._answered or bool(state.read(self.env, self._marker))
        return self._answered

    async def probe(self, limit_s: float, setting: str = "") -> Identity:
        """``Api.probe``, with its outcome recorded."""
        with self.recorded():
            return await self.api.probe(limit_s, setting)

    @contextmanager
    def recorded(self) -> Iterator[None]:
        """Note how the requests inside end."""
        try:
            yield
        except ServerError as error:
            self.record(error)
            raise
        self.record(None)

    def record(self, error: ServerError | None, *, slow: bool = False) -> None:
        """Note how a request ended."""
        if not self.in_use and (error is None or error.fault is Fault.AUTH):
            self._answered = True
            state.write(self.env, self._marker, {"url": self.server.url})
        last = state.read(self.env, "server")
        if self.in_use and (error or "fault" in last or last.get("url") != self.server.url):
            failure = {"fault": error.fault, "cause": error.cause, "fix": error.fix} if error else {}
            state.write(self.env, "server", {"url": self.server.url, "slow": slow} | failure)

    def record_delivery(self) -> None:
        """A delivery went through. That ends an outage or a refusal, but says nothing of search."""
        if state.read(self.env, "server").get("fault", "") in (Fault.UNREACHABLE, Fault.CUT, Fault.AUTH):
            self.record(None)

    def lately_slow(self) -> ServerError | None:
        """The failure that kept a prompt waiting a moment ago, in any process."""
        last = state.read(self.env, "server")
        if last.get("slow") and last["url"] == self.server.url and time.time() - last["ts"] / 1000 < AVOID_S:
            return ServerError(Fault(last["fault"]), last["cause"], fix=last["fix"])
        return None

"""The server's REST routes that recall and capture use."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from ovmem.errors import Fault, ServerError
from ovmem.openviking import failures
from ovmem.text import jsonrpc

if TYPE_CHECKING:
    from ovmem.openviking.connection import Connection

Json = dict[str, Any]

# From this version on, a score is (1 + cosine) / 2.
SHIFTED_SCORES_SINCE = (0, 4, 22)


@dataclass(frozen=True)
class Identity:
    version: str
    auth_mode: str
    account: str
    user: str
    role: str

    @property
    def root(self) -> str:
        """The one spelling of the user's folder that every version and mode takes."""
        return f"viking://user/{self.user}"

    def memories(self, peer: str | None) -> str:
        return f"{self.root}/peers/{peer}/memories" if peer else f"{self.root}/memories"

    @property
    def release(self) -> tuple[int, ...]:
        """Empty when the server does not say."""
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))


@dataclass(frozen=True)
class Found:
    uri: str
    text: str
    cosine: float


@dataclass(frozen=True)
class Task:
    id: str
    status: str
    error: str
    memories: int


class Api:
    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.server = connection.server
        self._identity: Identity | None = None

    async def identity(self) -> Identity:
        """Who the server takes us for. Asked again after an outage, which may have been an upgrade."""
        if self._identity is None:
            health = await self.get_json("/health")
            # /health names no user for a key that an older server does not know; this route then says why.
            user = health.get("user_id") or (await self.call("GET", "system/status"))["user"]
            version, mode, account, role = (
                str(health.get(field) or "") for field in ("version", "auth_mode", "account_id", "role")
            )
            self._identity = Identity(version, mode, account, str(user), role)
        return self._identity

    async def find(self, query: str, targets: Sequence[str], limit: int, peer: str | None) -> list[Found]:
        release = (await self.identity()).release
        shifted = not release or release >= SHIFTED_SCORES_SINCE
        body = {"query": query, "target_uri": targets, "level": 2, "limit": limit}
        result = await self.call("POST", "search/find", body, peer=peer, only_reads=True)
        with self._expected(result):
            return [
                Found(hit["uri"], hit.get("abstract") or "", 2 * score - 1 if shifted else score)
                for hit in result.get("memories") or ()
                for score in [float(hit["score"])]
            ]

    async def read(self, uri: str) -> str | None:
        with _allow("NOT_FOUND"):
            return str(await self.call("GET", "content/read?" + urlencode({"uri": uri})))
        return None

    async def write(self, uri: str, text: str, *, wait: bool = False) -> None:
        """Create or overwrite, with no extraction model."""
        body = {"uri": uri, "content": text, "wait": wait}
        with _allow("ALREADY_EXISTS"):  # Servers before 0.5 do not overwrite under "create".
            await self.call("POST", "content/write", body | {"mode": "create"})
            return
        await self.call("POST", "content/write", body | {"mode": "replace"})

    async def delete(self, uri: str) -> None:
        with _allow("NOT_FOUND"):
            await self.call("DELETE", "fs?" + urlencode({"uri": uri}))

    async def open_session(self, session: str, *, project_only: bool) -> None:
        policy = {"memory_policy": {"self": {"enabled": False}}} if project_only else {}
        with _allow("ALREADY_EXISTS"):
            await self.call("POST", "sessions", {"session_id": session} | policy)

    async def add_messages(self, session: str, messages: Sequence[Json]) -> None:
        await self.call("POST", f"sessions/{quote(session)}/messages/batch", {"messages": messages})

    async def held(self, session: str, ids: Sequence[str]) -> set[str]:
        """Which of these source ids the session has, live or archived."""
        uri = f"{(await self.identity()).root}/sessions/{session}"
        body = {"uri": uri, "pattern": "|".join(ids)}
        with _allow("NOT_FOUND"):
            result = await self.call("POST", "search/grep", body, only_reads=True)
            with self._expected(result):
                lines = "\n".join(match["content"] for match in result["matches"])
            # Inside a message's text the quotes would be escaped, so only the field itself matches.
            return {source_id for source_id in ids if f'"{source_id}"' in lines}
        return set()

    async def commit(self, session: str) -> str | None:
        """The id of the extraction's task; None when there was nothing to commit."""
        with _allow("NOT_FOUND"):
            result = await self.call("POST", f"sessions/{quote(session)}/commit", {"keep_recent_count": 0})
            with self._expected(result):
                return str(result.get("task_id") or "") or None
        return None

    async def task(self, task_id: str) -> Task | None:
        with _allow("NOT_FOUND"):
            return self._task(await self.call("GET", f"tasks/{quote(task_id)}"))
        return None

    async def commit_tasks(self, session: str | None = None) -> list[Task]:
        """Newest first."""
        query = {"task_type": "session_commit"} | ({"resource_id": session} if session else {})
        result = await self.call("GET", "tasks?" + urlencode(query))
        with self._expected(result):
            return [self._task(task) for task in sorted(result, key=lambda task: -task.get("created_at", 0))]

    async def call(
        self,
        method: str,
        route: str,
        body: Json | None = None,
        *,
        peer: str | None = None,
        only_reads: bool = False,
    ) -> Any:
        """The ``result`` of a route under /api/v1."""
        path = f"/api/v1/{route}"
        try:
            reply = await self._json(method, path, body, peer)
        except ServerError as error:
            # An idle connection may close just as it is used.
            if error.fault is not Fault.CUT or not (only_reads or method == "GET"):
                raise
            reply = await self._json(method, path, body, peer)
        if reply.get("status") != "ok":
            raise failures.garbled(self.server, jsonrpc.encode(reply), "OpenViking's")
        return reply.get("result")

    async def get_json(self, path: str) -> Json:
        return await self._json("GET", path, None, None)

    async def _json(self, method: str, path: str, body: Json | None, peer: str | None) -> Json:
        content = b"" if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        try:
            async with self.connection.request(
                method, self.server.url + path, content, peer=peer
            ) as response:
                raw = await response.aread()
        except ServerError as error:
            if error.fault is not Fault.STATUS:
                self._identity = None
            raise
        try:
            return {**json.loads(raw)}
        except (ValueError, TypeError, RecursionError):
            raise failures.garbled(self.server, raw, "OpenViking's") from None

    def _task(self, task: Json) -> Task:
        with self._expected(task):
            extracted = (task.get("result") or {}).get("memories_extracted") or {}
            error = failures.hide_keys(self.server, str(task.get("error") or ""))[:500]
            return Task(task.get("task_id", ""), task["status"], error, sum(extracted.values()))

    @contextmanager
    def _expected(self, result: object) -> Iterator[None]:
        try:
            yield
        except (AttributeError, KeyError, TypeError, ValueError):
            raise failures.garbled(self.server, json.dumps(result).encode(), "OpenViking's") from None


class _allow:
    """Like ``suppress``, for an error code that is an answer and not a failure."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, ServerError) and error.code == self._code

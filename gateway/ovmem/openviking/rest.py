"""The server's REST routes. Where a service blocks one, or is too old for it, an older route does the job."""

import json
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import anyio

from ovmem.errors import Fault, Refusal, ServerError
from ovmem.openviking import failures

if TYPE_CHECKING:
    from ovmem.openviking.connection import Connection

Json = dict[str, Any]
T = TypeVar("T")
U = TypeVar("U")

NOT_OFFERED = (Refusal.BLOCKED, Refusal.NO_ROUTE)
AT_ONCE = 8
MAX_LISTED = 100_000
MESSAGES = "/messages.jsonl"

# From this release on, the local index shifts a score to (1 + cosine) / 2. Others and rerankers do not.
SHIFTED_SINCE = (0, 4, 22)
UNRELATED_QUERY, UNRELATED_HITS = "the otter hums beside a purple glacier", 100
# Shifted, these would be cosines of -0.4 and -0.16, which texts do not reach, singly and as a median.
LOWEST_SHIFTED, LOWEST_SHIFTED_MEDIAN = 0.3, 0.42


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
    def is_root_key(self) -> bool:
        """Such a key passes /health, and reaches no data."""
        return self.role == "root" and self.auth_mode == "api_key"

    @property
    def release(self) -> tuple[int, ...]:
        """Empty when the server does not say."""
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))


class Found(NamedTuple):
    uri: str
    abstract: str  # A memory's text with all that looks like a link stripped, or a document's summary.
    score: float


class Listed(NamedTuple):
    uri: str
    is_folder: bool
    changed: str  # ISO 8601
    size: int


class Task(NamedTuple):
    id: str
    status: str
    error: str
    memories: int
    session: str


class Api:
    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.server = connection.server
        self._identity: Identity | None = None
        self._shifted: bool | None = None  # Whether its scores are. None until that is known.
        self._not_offered: set[str] = set()

    async def identity(self) -> Identity:
        """Who the server takes us for. Asked again after an outage, which may have been an upgrade."""
        if self._identity is None:
            health: Json = {}
            with allow(Refusal.BLOCKED):
                health = await self.get_json("/health")
            # /health names no user for a key that an older server does not know; this route then says why.
            user = health.get("user_id") or (await self.call("GET", "system/status"))["user"]
            version, mode, account, role = (
                str(health.get(field) or "") for field in ("version", "auth_mode", "account_id", "role")
            )
            self._identity = Identity(version, mode, account, str(user), role)
            self._shifted, self._not_offered = None, set()
        return self._identity

    async def probe(self, limit_s: float, setting: str = "") -> Identity:
        """Raises unless a search works. /health alone passes with a root key, or a dead embedder."""
        with self.connection.deadline(limit_s, setting):
            identity = await self.identity()
            await self._search(UNRELATED_QUERY, [identity.memories(None)], 1, None)
        return identity

    async def find(
        self, query: str, targets: Sequence[str], limit: int, peer: str | None, *, only_memories: bool = False
    ) -> list[Found]:
        """The best hits of every kind, folders' abstracts too. Each score is a plain cosine."""
        release = (await self.identity()).release
        if not (found := await self._search(query, targets, limit, peer, only_memories)):
            return []
        if () < release < SHIFTED_SINCE or min(score for _, _, score in found) < LOWEST_SHIFTED:
            self._shifted = False
        elif self._shifted is None:
            self._shifted = await self._are_scores_shifted(targets, peer)
        return [Found(uri, text, 2 * score - 1 if self._shifted else score) for uri, text, score in found]

    async def read(self, uri: str, *, lines: int | None = None, raw: bool = False) -> str | None:
        """``raw`` keeps the comment in which a memory's fields are."""
        query = {"uri": uri} | ({"limit": str(lines)} if lines else {}) | ({"raw": "true"} if raw else {})
        with allow(Refusal.MISSING):
            return str(await self.call("GET", "content/read?" + urlencode(query)))
        return None

    async def ls(self, folder: str, *, recursive: bool = False, distrust: bool = False) -> list[Listed]:
        """A folder's entries, from all of the listing's pages. Empty when there is no such folder.

        With ``distrust`` it also asks for what follows a page that is said to be the last, since the
        hosted service cuts a listing without saying so.
        """
        # A recursive ls stops at the third level, and events are filed by year, month and day.
        path = "/api/v1/fs/tree?level_limit=20&" if recursive else "/api/v1/fs/ls?"
        listed: dict[str, Listed] = {}
        offset, limit = 0, MAX_LISTED
        with allow(Refusal.MISSING):
            while True:
                query = urlencode(
                    {"uri": folder, "output": "original", "node_limit": limit, "offset": offset}
                )
                reply, before = await self.get_json(path + query), len(listed)
                with self._parsing(page := reply.get("result")):
                    for each in page or ():
                        facts = (each["isDir"], each.get("modTime") or "", each.get("size") or 0)
                        listed[each["uri"]] = Listed(each["uri"], *facts)
                    offset += len(page or ())
                if len(listed) == before or not (reply.get("has_more") or distrust):
                    break
                # A server before 0.5 ignores the offset, and must not send everything twice.
                limit = MAX_LISTED if before or reply.get("has_more") else 1
        return list(listed.values())

    async def peers(self) -> list[str]:
        listed = await self.ls(f"{(await self.identity()).root}/peers")
        return [each.uri.rstrip("/").rpartition("/")[2] for each in listed if each.is_folder]

    async def write(self, uri: str, text: str, *, wait: bool = False) -> None:
        """Create or overwrite, with no extraction model."""
        body = {"uri": uri, "content": text, "wait": wait}
        with allow(Refusal.EXISTS):  # Servers before 0.5 do not overwrite under "create".
            await self.call("POST", "content/write", body | {"mode": "create"})
            return
        await self.call("POST", "content/write", body | {"mode": "replace"})

    async def create_all(self, folder: str, texts: Mapping[str, str]) -> bool:
        """Create files by URI with one request, in a folder that exists. False if there is no such route."""
        operations = [{"uri": uri, "content": text, "mode": "create"} for uri, text in texts.items()]
        if "batch-write" not in self._not_offered:
            with allow(*NOT_OFFERED):
                body = {"root_uri": folder, "operations": operations, "wait": False}
                await self.call("POST", "content/batch-write", body)
                return True
        self._not_offered.add("batch-write")
        return False

    async def delete(self, uri: str) -> None:
        with allow(Refusal.MISSING):
            await self.call("DELETE", "fs?" + urlencode({"uri": uri}))

    async def open_session(self, session: str, *, project_only: bool) -> None:
        policy = {"memory_policy": {"self": {"enabled": False}}} if project_only else {}
        with allow(Refusal.EXISTS):
            await self.call("POST", "sessions", {"session_id": session} | policy)

    async def add_messages(self, session: str, messages: Sequence[Json]) -> None:
        route = f"sessions/{quote(session)}/messages"

        async def together() -> None:
            await self.call("POST", f"{route}/batch", {"messages": messages})

        async def singly() -> None:
            for number, message in enumerate(messages):
                try:
                    await self.call("POST", route, message)
                except ServerError as error:
                    if not number:
                        raise
                    # A plain refusal would say that none of them was stored.
                    raise failures.cut(self.server, f"only some messages went ({error.cause})") from error

        await (self._either("batch", together, singly) if messages else together())

    async def session_lines(self, session: str, pattern: str) -> list[str] | None:
        """The stored messages that match, live or archived, as lines of JSON. None without that session."""
        folder = f"{(await self.identity()).root}/sessions/{session}"

        async def searched() -> list[str] | None:
            body = {"uri": folder, "pattern": pattern, "node_limit": MAX_LISTED}
            with allow(Refusal.MISSING):
                result = await self.call("POST", "search/grep", body, only_reads=True)
                with self._parsing(result):
                    return [each["content"] for each in result["matches"] if each["uri"].endswith(MESSAGES)]
            return None

        async def read() -> list[str] | None:
            listed = await self.ls(folder, recursive=True)
            texts = [await self.read(each.uri) or "" for each in listed if each.uri.endswith(MESSAGES)]
            lines = [line for text in texts for line in text.split("\n") if re.search(pattern, line)]
            return lines if listed else None

        return await self._either("grep", searched, read)

    async def held(self, session: str, ids: Sequence[str]) -> set[str]:
        """Which of these source ids the session has."""
        lines = "\n".join(await self.session_lines(session, "|".join(ids)) or ())
        # Inside a message's text the quotes would be escaped, so only the field itself matches.
        return {source_id for source_id in ids if f'"{source_id}"' in lines}

    async def commit(self, session: str) -> str | None:
        """The id of the extraction's task; None when there was nothing to commit."""
        with allow(Refusal.MISSING):
            result = await self.call("POST", f"sessions/{quote(session)}/commit", {"keep_recent_count": 0})
            with self._parsing(result):
                return str(result.get("task_id") or "") or None
        return None

    async def task(self, task_id: str) -> Task | None:
        """None when the server has forgotten it, or does not show its tasks."""
        with allow(Refusal.MISSING, Refusal.BLOCKED):
            return self._task(await self.call("GET", f"tasks/{quote(task_id)}"))
        return None

    async def commit_tasks(self, session: str | None = None) -> list[Task]:
        """Newest first. Empty when the server does not show its tasks."""
        query = {"task_type": "session_commit"} | ({"resource_id": session} if session else {})
        with allow(Refusal.BLOCKED):
            result = await self.call("GET", "tasks?" + urlencode(query))
            with self._parsing(result):
                return list(map(self._task, sorted(result, key=lambda task: -task.get("created_at", 0))))
        return []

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
        path, repeatable = f"/api/v1/{route}", only_reads or method == "GET"
        return (await self._request(method, path, body, peer, repeatable)).get("result")

    async def get_json(self, path: str) -> Json:
        return await self._request("GET", path, None, None, repeatable=True)

    async def _request(
        self, method: str, path: str, body: Json | None, peer: str | None, repeatable: bool
    ) -> Json:
        url = self.server.url + path
        content = b"" if body is None else json.dumps(body, ensure_ascii=False).encode(errors="replace")
        try:
            async with self.connection.request(method, url, content, peer=peer) as response:
                raw = await response.aread()
        except ServerError as error:
            if error.fault is not Fault.STATUS:
                self._identity = None
            # An idle connection may be closed just as it is used, with a 408 or without a word.
            if repeatable and (error.fault is Fault.CUT or error.status == 408):
                return await self._request(method, path, body, peer, repeatable=False)
            raise
        with suppress(ValueError, TypeError, RecursionError):
            reply = {**json.loads(raw)}
            if reply.get("status") == "ok" or not path.startswith("/api/"):
                return reply
        raise failures.from_success(self.server, response, raw)

    async def _either(
        self, name: str, usual: Callable[[], Awaitable[T]], older: Callable[[], Awaitable[T]]
    ) -> T:
        """Try the ``usual`` route, then the ``older``. Once only the older has worked, go straight to it."""
        if name not in self._not_offered:
            with allow(*NOT_OFFERED):
                return await usual()
        self._not_offered.discard(name)
        result = await older()
        self._not_offered.add(name)
        return result

    async def _search(
        self, query: str, targets: Sequence[str], limit: int, peer: str | None, only_memories: bool = False
    ) -> list[tuple[str, str, float]]:
        """Each hit's URI, abstract and score, as the server gives them."""
        # No `level`: before 0.5 a skill is indexed only by its folder's abstract.
        body = {"query": query, "target_uri": targets, "limit": limit}
        if only_memories:
            body["context_type"] = "memory"
        post = partial(self.call, "POST", body=body, peer=peer, only_reads=True)
        result = await self._either("find", partial(post, "search/find"), partial(post, "search/search"))
        with self._parsing(result):
            return [
                (hit["uri"], hit.get("abstract") or "", float(hit["score"]))
                for kind in ("memories", "resources", "skills")
                for hit in result.get(kind) or ()
            ]

    async def _are_scores_shifted(self, targets: Sequence[str], peer: str | None) -> bool:
        """Unrelated texts get about 0.5 if they are, and about 0 if not. In doubt, the index is asked."""
        unrelated = await self._search(UNRELATED_QUERY, targets, UNRELATED_HITS, peer)
        scores = sorted(score for _, _, score in unrelated)
        if not scores or scores[len(scores) // 2] < LOWEST_SHIFTED_MEDIAN:
            return False
        if scores[-1] >= 0.5:
            return True
        with suppress(ServerError, KeyError, TypeError):  # Before 0.5 the status is a table in a string.
            index = await self.call("GET", "observer/vikingdb?format=json")
            return bool(index["status"]["pure_dense_score_scale"] == "cosine_affine_0_1")
        return False

    def _task(self, task: Json) -> Task:
        with self._parsing(task):
            extracted = (task.get("result") or {}).get("memories_extracted") or {}
            error = failures.hide_keys(self.server, str(task.get("error") or ""))[:500]
            id, session = task.get("task_id", ""), task.get("resource_id") or ""
            return Task(id, task["status"], error, sum(extracted.values()), session)

    @contextmanager
    def _parsing(self, result: object) -> Iterator[None]:
        """Inside, a result of another shape than expected is a ServerError."""
        try:
            yield
        except (AttributeError, KeyError, TypeError, ValueError):
            raise failures.garbled(self.server, json.dumps(result).encode(), "OpenViking's") from None


async def each_at_once(request: Callable[[U], Awaitable[T]], items: Iterable[U]) -> list[T]:
    """The results in order, a few requests at a time. The first failure ends the rest, and is raised."""
    results: dict[int, T] = {}
    failed: list[Exception] = []
    if len(waiting := list(enumerate(items))[::-1]) == 1:
        return [await request(waiting[0][1])]

    async def work() -> None:
        try:
            while waiting:
                number, item = waiting.pop()
                results[number] = await request(item)
        except Exception as error:  # Raised below as itself, and not in a group.
            failed.append(error)
            tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        for _ in range(min(AT_ONCE, len(waiting))):
            tasks.start_soon(work)
    if failed:
        raise failed[0]
    return [results[number] for number in sorted(results)]


class allow:
    """Like ``suppress``, for refusals that are an answer and not a failure."""

    def __init__(self, *refusals: Refusal) -> None:
        self._refusals = refusals

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, ServerError) and error.refusal in self._refusals

"""A quick stand-in for an OpenViking server, on a real socket.

::

    with StandIn(key="k", auth="bearer", prefix="/openviking") as server:
        home.connect(server)
        uri = server.add_memory("We deploy with Nomad.", peer="example.com-acme-shop")
        ...
        assert server.sessions["cc-1"].texts == ["first", "second"]
        assert server.sessions["cc-1"].archives and not server.sessions["cc-1"].live

Like the real server it has no idempotency, refuses unknown search fields, and confines a search only by
``target_uri``. Similarity is the cosine of word sets, unless ``cosines`` has a figure for that URI.
A hit's abstract has its links stripped, and a document's is a summary that says nothing. ``blocked`` holds
patterns of the routes that get ApiBlocked. A commit's task ends as ``extraction`` says.
Its /mcp is ``server.mcp``; ``loopback`` and ``faults``
give it recording, outages and faults.
"""

import json
import math
import re
import threading
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache

from tests.harness.loopback import Reply, Request, Server
from tests.harness.standin_mcp import Mcp

WORTH_KEEPING = re.compile("remember|prefer|decided", re.IGNORECASE)
EVENTFUL = re.compile("migrated", re.IGNORECASE)
LINK = re.compile(r"\[([^\[\]\n]+)\]\([^)\n]+\)")
FIELDS = re.compile(r"\s*<!-- MEMORY_FIELDS\n.*?\n-->\s*\Z", re.DOTALL)
FIND_FIELDS = {"query", "target_uri", "limit", "level", "context_type", "score_threshold", "read_content"}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str):
        self.status = status
        self.error = {"code": code, "message": message}


def require(condition, message: str, status: int = 400, code: str = "INVALID_ARGUMENT") -> None:
    if not condition:
        raise Refusal(status, code, message)


def found(table: dict, name: str):
    require(name in table, f"{name} not found", 404, "NOT_FOUND")
    return table[name]


@dataclass
class Session:
    policy: dict | None = None
    live: list[dict] = field(default_factory=list)
    archives: list[list[dict]] = field(default_factory=list)

    @property
    def messages(self) -> list[dict]:
        return [message for part in [*self.archives, self.live] for message in part]

    @property
    def texts(self) -> list[str]:
        return [text_of(message) for message in self.messages]

    @property
    def counts(self) -> dict[str, int]:
        tokens = sum(math.ceil(len(text_of(message)) / 4) for message in self.live)
        return {"message_count": len(self.live), "pending_tokens": tokens}


def visible(uri: str, raw: str) -> str:
    """A memory without the comment in which the server keeps its fields."""
    return FIELDS.sub("", raw) if "/memories/" in uri else raw


def text_of(message: dict) -> str:
    return message.get("content") or "".join(part.get("text", "") for part in message.get("parts", []))


class StandIn(Server):
    def __init__(self, *, key=None, auth="either", mode=None, prefix="", version="0.5.2", tls=None, **mcp):
        """``auth`` is the header that is accepted: "bearer", "x-api-key" or "either". Mcp takes the rest."""
        super().__init__(tls)
        self.url += prefix
        self.key, self.auth, self.prefix, self.version = key, auth, prefix, version
        self.mode = mode or ("api_key" if key else "dev")
        self.root_key = "made-up-root-key"
        self.user = "default" if self.mode == "dev" else "alice"
        self.memories: dict[str, str] = {}  # Every file by its URI, resources and skills too.
        self._changes: dict[str, tuple[str, str]] = {}
        self.shifted = tuple(map(int, re.findall(r"\d+", version)[:3])) >= (0, 4, 22)
        self.blocked: list[str] = []
        self.longest_listing = math.inf  # It cuts a longer one without a word, as the hosted service may.
        self.pages = not version.startswith("0.4")  # Whether a listing takes an offset.
        self.cosines: dict[str, float] = {}
        self.sessions: dict[str, Session] = {}
        self.tasks: dict[str, dict] = {}
        self.extraction = "completed"  # Or "failed", or "pending".
        self.mcp = Mcp(self, **mcp)
        self._state = threading.Lock()

    @property
    def connection(self) -> dict[str, str]:
        """The fields of an ovcli.conf that reaches this server."""
        identity = {"account": "acme", "user": self.user} if self.mode == "trusted" else {}
        return {"url": self.url} | ({"api_key": self.key} if self.key else {}) | identity

    @property
    def texts(self) -> dict[str, str]:
        """By URI, each file that has any text, as a reader gets it."""
        return {uri: text for uri, raw in list(self.memories.items()) if (text := visible(uri, raw))}

    def add_memory(self, text: str, peer: str | None = None, name: str | None = None) -> str:
        """By default no preference, which a briefing has or lacks as a background job is quick or slow."""
        owner = f"viking://user/{self.user}" + (f"/peers/{peer}" if peer else "")
        uri = f"{owner}/memories/{name or f'entities/{uuid.uuid4().hex[:8]}.md'}"
        self.memories[uri] = text
        return uri

    def search(self, query: str, targets: list[str]) -> list[dict]:
        asked, hits = _words(query), []
        for uri, raw in list(self.memories.items()):
            inside = not targets or any(uri.startswith(target.rstrip("/") + "/") for target in targets)
            if inside and (text := visible(uri, raw)).strip():
                words = _words(text)
                cosine = self.cosines.get(uri, len(asked & words) / math.sqrt(len(asked) * len(words)))
                level = {".abstract.md": 0, ".overview.md": 1}.get(uri.rpartition("/")[2], 2)
                kind = "memory" if "/memories/" in uri else "skill" if "/skills/" in uri else "resource"
                abstract = LINK.sub(r"\1", text) if kind == "memory" or level < 2 else "A document."
                hit = {"context_type": kind, "uri": uri, "level": level, "abstract": abstract, "tags": []}
                hits.append(hit | {"score": (1 + cosine) / 2 if self.shifted else cosine})
        return sorted(hits, key=lambda hit: -hit["score"])

    def answer(self, request: Request) -> Reply:
        path = request.path.removeprefix(self.prefix) if request.path.startswith(self.prefix) else ""
        try:
            if any(re.search(pattern, path) for pattern in self.blocked):
                raise Refusal(403, "ApiBlocked", f"{path} is not available.")
            if path == "/health":
                return Reply.of(self._health(request))
            if path == "/mcp":
                self._authorize(request)
                return self.mcp.answer(request)
            for pattern, handler in ROUTES.items():
                if match := re.fullmatch(pattern.replace(" ", " /api/v1/"), f"{request.method} {path}"):
                    self._authorize(request)
                    with self._state:
                        return Reply.of({"status": "ok", "result": handler(self, request, *match.groups())})
            raise Refusal(404, "NOT_FOUND", "Not Found")
        except Refusal as refusal:
            if path == "/mcp":
                error = refusal.error | {"code": -32001}
                return Reply.of({"jsonrpc": "2.0", "id": None, "error": error}, refusal.status)
            return Reply.of({"status": "error", "error": refusal.error}, refusal.status)

    def _given_key(self, request: Request) -> str | None:
        bearer = re.fullmatch("Bearer (.+)", request.headers.get("Authorization", ""))
        keys = {"x-api-key": request.headers["X-API-Key"], "bearer": bearer and bearer[1]}
        return keys["x-api-key"] or keys["bearer"] if self.auth == "either" else keys[self.auth]

    def _authorize(self, request: Request) -> None:
        if self.mode == "dev":
            return
        key = self._given_key(request)
        require(key, "Missing API Key when resolving identity.", 401, "UNAUTHENTICATED")
        require(key in (self.key, self.root_key), "Invalid API key", 401, "UNAUTHENTICATED")
        if self.mode == "trusted":
            named = request.headers["X-OpenViking-Account"] and request.headers["X-OpenViking-User"]
            require(named, "Trusted mode requests must include X-OpenViking-Account and X-OpenViking-User.")
        elif key != self.key and not request.path.endswith(("/health", "/system/status")):
            message = "ROOT API keys cannot access tenant-scoped data APIs in api_key mode."
            raise Refusal(403, "PERMISSION_DENIED", message)

    def _health(self, request: Request) -> dict:
        health = {"status": "ok", "healthy": True, "version": self.version, "auth_mode": self.mode}
        key = self._given_key(request)
        if not key or (self.key not in (None, key) and self.version.startswith("0.4")):
            return health
        self._authorize(request)
        role = "root" if self.mode == "dev" or key == self.root_key else "admin"
        return health | {"account_id": "acme", "user_id": self.user, "role": role}

    def _find(self, request):
        body = request.json
        require(set(body) <= FIND_FIELDS and body.get("query", "").strip(), "Invalid request parameters")
        targets = body.get("target_uri") or []
        hits = self.search(body["query"], [targets] if isinstance(targets, str) else targets)
        hits = [hit for hit in hits if body.get("level") in (None, hit["level"])]
        hits = [hit for hit in hits if body.get("context_type") in (None, hit["context_type"])]
        hits = hits[: body.get("limit", 10)]
        kinds = {"memories": "memory", "resources": "resource", "skills": "skill"}
        result = {name: [hit for hit in hits if hit["context_type"] == kind] for name, kind in kinds.items()}
        return result | {"total": len(hits)}

    def _index(self, request):
        scale = "cosine_affine_0_1" if self.shifted else "backend_defined"
        return {"status": "A table." if self.version.startswith("0.4") else {"pure_dense_score_scale": scale}}

    def _context(self, request):
        if request.json.get("mode") != "context":
            return self._find(request)
        hits = self.search(request.json["query"], [])[: request.json.get("limit", 10)]
        entries = [{"uri": hit["uri"], "score": hit["score"], "text": hit["abstract"]} for hit in hits]
        rendered = "\n".join('<memory uri="{uri}">\n{text}\n</memory>'.format(**entry) for entry in entries)
        return {"entries": entries, "rendered": rendered, "digest": "", "stats": {}}

    def _files(self, folder: str) -> dict[str, str]:
        files = {uri: text for uri, text in self.memories.items() if f"{uri}/".startswith(folder + "/")}
        for id, session in self.sessions.items():
            base = f"viking://user/{self.user}/sessions/{id}/"
            parts = {f"history/archive_{n:03}/": part for n, part in enumerate(session.archives, 1)}
            for name, part in (parts | {"": session.live}).items():
                if f"{(uri := f'{base}{name}messages.jsonl')}/".startswith(folder + "/"):
                    files[uri] = "".join(json.dumps(message, ensure_ascii=False) + "\n" for message in part)
        require(files, f"File not found: {folder}", 404, "NOT_FOUND")
        return files

    def _grep(self, request):
        matches = [
            {"line": number, "uri": uri, "content": line}
            for uri, text in self._files(request.json["uri"].rstrip("/")).items()
            for number, line in enumerate(text.split("\n"), 1)
            if re.search(request.json["pattern"], line)
        ][: request.json.get("node_limit", 256)]
        return {"matches": matches, "count": len(matches), "match_count": len(matches)}

    def _list(self, request):
        """Like the real one, it goes three levels down unless it is told otherwise."""
        deep = request.path.endswith("/tree") or request.query.get("recursive", "").lower() == "true"
        levels = int(request.query.get("level_limit", 3)) if deep else 1
        folder, listed = request.query["uri"].rstrip("/"), {}
        for file, text in self._files(folder).items():
            names = file.removeprefix(f"{folder}/").split("/")
            for depth in range(1, min(len(names), levels) + 1):
                uri = "/".join([folder, *names[:depth]])
                facts = (
                    {"size": len(text.encode()), "modTime": self._changed(uri, text)} if uri == file else {}
                )
                listed[uri] = {"uri": uri, "isDir": uri != file} | facts
        shown = [each for uri, each in listed.items() if "/." not in uri]
        offset = int(request.query.get("offset", 0)) if self.pages else 0
        return shown[offset:][: min(int(request.query.get("node_limit", 1000)), self.longest_listing)]

    def _changed(self, uri: str, text: str) -> str:
        """When this text was first listed, since tests write ``memories`` directly."""
        if self._changes.get(uri, (None,))[0] != text:
            self._changes[uri] = (text, datetime.now(UTC).isoformat())
        return self._changes[uri][1]

    def _read(self, request):
        uri = request.query["uri"]
        files = self._files(uri)
        require(uri in files, f"Directory URI is not readable as a file: {uri}")
        text = files[uri] if request.query.get("raw", "").lower() == "true" else visible(uri, files[uri])
        return "".join(text.splitlines(keepends=True)[: int(request.query.get("limit", 0)) or None])

    def _write(self, request):
        uri, mode = request.json["uri"], request.json.get("mode", "replace")
        require("." in uri.rpartition("/")[2], "The name needs an extension")
        if self.version.startswith("0.4") and mode == "create":
            require(uri not in self.memories, f"{uri} already exists", 409, "ALREADY_EXISTS")
        elif self.version.startswith("0.4"):
            found(self.memories, uri)
        content = request.json["content"]
        if "/memories/" in uri and (first := FIELDS.search(self.memories.get(uri, ""))):
            content = visible(uri, content) + first[0]  # An overwrite keeps the file's fields.
        self.memories[uri] = content
        return {"uri": uri, "content_updated": True, "semantic_status": "skipped", "vector_status": "queued"}

    def _batch_write(self, request):
        self._files(request.json["root_uri"])
        self.memories |= {each["uri"]: each["content"] for each in request.json["operations"]}
        return {"created": [each["uri"] for each in request.json["operations"]]}

    def _delete(self, request):
        return {"estimated_deleted_count": int(self.memories.pop(request.query["uri"], None) is not None)}

    def _create_session(self, request):
        id = request.json.get("session_id") or str(uuid.uuid4())
        require(id not in self.sessions, f"Session '{id}' already exists", 409, "ALREADY_EXISTS")
        self.sessions[id] = Session(request.json.get("memory_policy"))
        return {"session_id": id, "uri": f"viking://user/{self.user}/sessions/{id}"}

    def _get_session(self, request, id):
        if request.query.get("auto_create") == "true":
            self.sessions.setdefault(id, Session())
        session = found(self.sessions, id)
        totals = {"total_message_count": len(session.messages), "commit_count": len(session.archives)}
        uri = f"viking://user/{self.user}/sessions/{id}"
        return {"session_id": id, "uri": uri, "memory_policy": session.policy} | session.counts | totals

    def _delete_session(self, request, id):
        found(self.sessions, id)
        del self.sessions[id]
        return {"session_id": id}

    def _session_context(self, request, id):
        return {"latest_archive_overview": "", "messages": found(self.sessions, id).live, "stats": {}}

    def _add_messages(self, request, id):
        messages = request.json.get("messages", [request.json])
        require(len(messages) <= 100, "A batch holds at most 100 messages")
        require(not re.search("[\ud800-\udfff]", json.dumps(messages, ensure_ascii=False)), "Lone surrogate")
        for message in messages:
            require(re.fullmatch(r"[\w.-]*@?[\w.-]*", message.get("peer_id") or "", re.ASCII), "Bad peer_id")
        session = self.sessions.setdefault(id, Session())
        for message in messages:
            parts = message.get("parts") or [{"type": "text", "text": message.get("content", "")}]
            session.live.append({"id": f"msg_{uuid.uuid4().hex}", **message, "parts": parts})
        return {"session_id": id, "added": len(messages)} | session.counts

    def _commit(self, request, id):
        session = found(self.sessions, id)
        count = len(session.live) - request.json.get("keep_recent_count", 0)
        if count <= 0:
            reason = "all_within_keep_window" if session.live else "no_messages"
            return {"session_id": id, "status": "skipped", "task_id": None, "reason": reason}
        session.archives.append(archive := session.live[:count])
        del session.live[:count]
        uri = f"viking://user/{self.user}/sessions/{id}/history/archive_{len(session.archives):03}"
        task = {"task_id": str(uuid.uuid4()), "task_type": "session_commit", "resource_id": id}
        task |= {"status": self.extraction, "result": None, "error": None}
        if self.extraction == "failed":
            task["error"] = "Upstream model service unavailable (HTTP 500)"
        elif self.extraction == "completed":
            facts = [m for m in archive if m["role"] == "user" and WORTH_KEEPING.search(text_of(m))]
            for fact in facts:
                self.add_memory(text_of(fact), fact.get("peer_id"))
            extracted = {"memory_write": len(facts)} if facts else {}
            task["result"] = {"archive_uri": uri, "memories_extracted": extracted}
        self.tasks[task["task_id"]] = task
        return {"status": "accepted", "task_id": task["task_id"], "archive_uri": uri, "archived": True}

    def _list_tasks(self, request):
        wanted = request.query.get("resource_id")
        return [task for task in reversed(self.tasks.values()) if wanted in (None, task["resource_id"])]


@lru_cache(1000)
def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+|[^\W_]", text.lower())) or {""}


ROUTES = {
    "POST search/find": StandIn._find,
    "POST search/search": StandIn._context,
    "POST search/grep": StandIn._grep,
    "GET system/status": lambda server, request: {"initialized": True, "user": server.user},
    "POST content/write": StandIn._write,
    "POST content/batch-write": StandIn._batch_write,
    "GET content/read": StandIn._read,
    "GET observer/vikingdb": StandIn._index,
    "GET fs/(?:ls|tree)": StandIn._list,
    "DELETE fs": StandIn._delete,
    "POST sessions": StandIn._create_session,
    "GET sessions/([^/]+)": StandIn._get_session,
    "DELETE sessions/([^/]+)": StandIn._delete_session,
    "GET sessions/([^/]+)/context": StandIn._session_context,
    "POST sessions/([^/]+)/messages(?:/batch)?": StandIn._add_messages,
    "POST sessions/([^/]+)/commit": StandIn._commit,
    "GET tasks": StandIn._list_tasks,
    "GET tasks/([^/]+)": lambda server, request, id: found(server.tasks, id),
}

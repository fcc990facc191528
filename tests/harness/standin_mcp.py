"""The stand-in's /mcp.

::

    server = StandIn(sse=False, session_ids=True, protocol="2025-06-18")
    server.mcp.session_ids.clear()  # As a restart would: the old id now gets 404.
    del server.mcp.tools["write"]
    assert server.mcp.calls == [("echo", {"text": "hi"})]

With ``protocol=STATELESS`` it speaks only that version, and checks each request as the MCP SDK does.

The tools: ``echo(text)``, ``slow(seconds, steps)``, which reports progress if it is given a token,
``find(query)``, ``read(uris)``, ``remember(messages)``, ``write(uri, content)`` and ``health()``.
"""

import uuid

from tests.harness.loopback import Reply, Request

VERSIONS = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
STATELESS = "2026-07-28"


def tool(name: str, read_only: bool, **types: str) -> dict:
    schema = {"type": "object", "properties": {argument: {"type": kind} for argument, kind in types.items()}}
    hints = {"readOnlyHint": read_only}
    return {"name": name, "description": f"Stand-in {name}.", "inputSchema": schema, "annotations": hints}


TOOLS = [
    tool("echo", False, text="string"),
    tool("slow", False, seconds="number", steps="integer"),
    tool("find", True, query="string"),
    tool("read", True, uris="array"),
    tool("remember", False, messages="array"),
    tool("write", False, uri="string", content="string"),
    tool("health", True),
]


class Mcp:
    def __init__(self, server, *, sse: bool = True, session_ids: bool = False, protocol: str | None = None):
        self.server = server
        self.sse = sse
        self.protocol = protocol
        self.session_ids: set[str] | None = set() if session_ids else None
        self.tools = {tool["name"]: tool for tool in TOOLS}
        self.calls: list[tuple[str, dict]] = []

    def answer(self, request: Request) -> Reply:
        if request.method != "POST":
            return _http_error(405, "Method Not Allowed")
        if not all(kind in request.headers.get("Accept", "") for kind in ("/json", "/event-stream")):
            kinds = "application/json and text/event-stream"
            return _http_error(406, f"Not Acceptable: Client must accept both {kinds}")
        if self.protocol == STATELESS:
            return self._answer_stateless(request)
        if request.rpc == "initialize":
            return self._initialize(request)
        if (version := request.headers["MCP-Protocol-Version"]) not in (None, *VERSIONS):
            return _http_error(400, f"Bad Request: Unsupported protocol version: {version}.")
        if self.session_ids is not None and (id := request.headers["Mcp-Session-Id"]) not in self.session_ids:
            return _http_error(404, "Session not found") if id else _http_error(400, "Missing session ID")
        if "id" not in request.json:
            return Reply(202)
        return self._dispatch(request)

    def _answer_stateless(self, request: Request) -> Reply:
        from mcp.shared import inbound  # It takes most of a second.

        def refuse(status: int, code: int, message: str) -> Reply:
            error = {"code": code, "message": message}
            return Reply.of({"jsonrpc": "2.0", "id": request.json.get("id"), "error": error}, status)

        headers = {name.lower(): value for name, value in request.headers.items()}
        verdict = inbound.classify_inbound_request(request.json, headers=headers)
        if request.rpc == "tools/call" and isinstance(verdict, inbound.InboundModernRoute):
            params = request.json["params"]
            schema = self.tools.get(params["name"], {}).get("inputSchema")
            verdict = inbound.validate_mcp_param_headers(schema, params.get("arguments", {}), headers)
        if isinstance(verdict, inbound.InboundLadderRejection):
            return refuse(400, verdict.code, verdict.message)
        if request.rpc == "server/discover":
            return self._reply(
                request, result={"supportedVersions": [STATELESS], "capabilities": {"tools": {}}}
            )
        if not request.rpc.startswith("tools/"):
            return refuse(404, -32601, "Method not found")
        return self._dispatch(request)

    def _dispatch(self, request: Request) -> Reply:
        match request.rpc:
            case "tools/call":
                return self._call(request)
            case "tools/list":
                return self._reply(request, result={"tools": list(self.tools.values())})
            case "resources/list" | "prompts/list":
                return self._reply(request, result={request.rpc.partition("/")[0]: []})
            case "ping":
                return self._reply(request, result={})
        return self._reply(request, error={"code": -32601, "message": "Method not found"})

    def _initialize(self, request: Request) -> Reply:
        asked = request.json["params"]["protocolVersion"]
        result = {
            "protocolVersion": self.protocol or (asked if asked in VERSIONS else VERSIONS[-1]),
            "capabilities": {"tools": {"listChanged": False}},
            "serverInfo": {"name": "openviking", "version": "1.30.0"},
        }
        reply = self._reply(request, result=result)
        if self.session_ids is not None:
            reply.headers["Mcp-Session-Id"] = id = uuid.uuid4().hex
            self.session_ids.add(id)
        return reply

    def _call(self, request: Request) -> Reply:
        name, arguments = request.json["params"]["name"], request.json["params"].get("arguments", {})
        self.calls.append((name, arguments))
        if name not in self.tools:
            return self._reply(request, result=_result(f"Unknown tool: {name}") | {"isError": True})
        if name == "slow" and self.sse:
            return Reply(200, self._slowly(request, **arguments), {"Content-Type": "text/event-stream"})
        if name == "slow":
            request.wait(arguments.get("seconds", 0))
        return self._reply(request, result=_result(self._run(name, arguments)))

    def _run(self, name: str, arguments: dict) -> str:
        match name:
            case "echo":
                return arguments.get("text", "")
            case "find":
                hits = self.server.search(arguments["query"], [])
                return "\n".join(f"{hit['uri']}: {hit['abstract']}" for hit in hits) or "No results."
            case "read":
                return "\n".join(self.server.memories.get(uri, "Not found.") for uri in arguments["uris"])
            case "write":
                self.server.memories[arguments["uri"]] = arguments["content"]
        return "done"

    def _slowly(self, request: Request, seconds: float = 0, steps: int = 2):
        token = request.json["params"].get("_meta", {}).get("progressToken")
        for step in range(1, steps + 1):
            progress = {"progressToken": token, "progress": step, "total": steps}
            yield (
                b": ping\r\n\r\n"
                if token is None
                else _event(method="notifications/progress", params=progress)
            )
            request.wait(seconds / steps)
        yield _event(id=request.json["id"], result=_result("done"))

    def _reply(self, request: Request, **outcome) -> Reply:
        if self.sse:
            return Reply(200, _event(id=request.json["id"], **outcome), {"Content-Type": "text/event-stream"})
        return Reply.of({"jsonrpc": "2.0", "id": request.json["id"], **outcome})


def _result(text: str) -> dict:
    return {"content": [{"type": "text", "text": text}], "isError": False}


def _event(**message) -> bytes:
    return b"event: message\r\ndata: %s\r\n\r\n" % Reply.of({"jsonrpc": "2.0", **message}).body


def _http_error(status: int, message: str) -> Reply:
    error = {"code": -32600, "message": message}
    return Reply.of({"jsonrpc": "2.0", "id": "server-error", "error": error}, status)

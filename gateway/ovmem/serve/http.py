"""The streamable HTTP transport, on loopback only."""

import base64
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress

import anyio
import uvicorn
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from ovmem.app import App
from ovmem.errors import OvmemError
from ovmem.openviking.mcp import VERSION_HEADER, mirrored_headers
from ovmem.serve import http_guard
from ovmem.serve.core import open_gateway
from ovmem.serve.handshake import PROTOCOL_VERSIONS, is_stateless, stamp_error
from ovmem.serve.http_guard import HttpError
from ovmem.serve.http_sessions import HttpSession, HttpSessions, Replies
from ovmem.system import paths
from ovmem.text import jsonrpc
from ovmem.text.jsonrpc import Message

MAX_BODY_BYTES = 4 << 20
# A quick answer goes out as plain JSON. A slow one gets a stream, whose pings keep the client waiting.
PLAIN_WITHIN_S = 1.0
LAST_CALLS_S = 3
MIN_HIDDEN_CHARS = 8  # A shorter key could be any word of an answer.
# The stateless protocol tells these errors by the status too.
STATUSES = {
    jsonrpc.METHOD_NOT_FOUND: 404,
    jsonrpc.HEADER_MISMATCH: 400,
    jsonrpc.MISSING_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_VERSION: 400,
}


def serve(env: Mapping[str, str], port: int, say: Callable[[str], None]) -> None:
    file = http_guard.token_file(env)
    token = http_guard.load_token(file)
    listener = http_guard.listen(port)

    @asynccontextmanager
    async def lifespan(web: Starlette) -> AsyncIterator[None]:
        async with open_gateway(env) as app:
            sessions = HttpSessions(app)
            app.spawn(sessions.watch_tools)
            app.spawn(sessions.end_idle)
            web.routes.append(Route("/mcp", Endpoint(app, sessions, token)))
            say(f"Serving http://127.0.0.1:{listener.getsockname()[1]}/mcp?project=/path/to/the/project")
            say(f"The bearer token is in {file}")
            yield
            await sessions.aclose()

    config = uvicorn.Config(
        Starlette(lifespan=lifespan),
        log_level="warning",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=LAST_CALLS_S,
    )
    with listener, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


class Endpoint:
    def __init__(self, app: App, sessions: HttpSessions, token: bytes) -> None:
        self._app = app
        self._sessions = sessions
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            http_guard.check(request.headers, self._token)
            with ExitStack() as streams:  # They stay open for as long as the response is being sent.
                response = await self._response(request, streams)
                await response(scope, receive, send)
        except HttpError as refusal:
            answer = jsonrpc.error(None, jsonrpc.INVALID_REQUEST, str(refusal))
            await _json(jsonrpc.encode(answer), refusal.status, refusal.headers)(scope, receive, send)
        except jsonrpc.BadMessage as bad:
            await _json(jsonrpc.encode(bad.answer), 400)(scope, receive, send)
        except ClientDisconnect:
            pass

    async def _response(self, request: Request, streams: ExitStack) -> Response:
        match request.method:
            case "POST":
                return await self._post(request, jsonrpc.parse(await _body(request)), streams)
            case "GET":
                session = self._session(request)
                return EventSourceResponse(
                    self._events(session, None, streams.enter_context(session.listen()))
                )
            case "DELETE":
                self._sessions.end(self._session(request))
                return Response(status_code=200)
        raise HttpError(405, "Use POST, GET or DELETE.", {"Allow": "POST, GET, DELETE"})

    async def _post(self, request: Request, message: Message, streams: ExitStack) -> Response:
        if is_stateless(message) or request.headers.get(VERSION_HEADER) == jsonrpc.STATELESS_VERSION:
            if not jsonrpc.is_request(message):  # Nothing else has a meaning without a session.
                return Response(status_code=202)
            if error := _mismatch(request, message, self._sessions.catalog.tools()) or stamp_error(message):
                return _json(jsonrpc.encode(error), 400)
            session = self._sessions.open(self._project(request), stateless=True)
        elif message.get("method") == "initialize" and "id" in message:
            session = self._sessions.open(self._project(request))
        else:
            session = self._session(request)
        if jsonrpc.is_request(message):
            return await self._answer(request, session, streams.enter_context(session.request(message)))
        session.accept(message)
        return Response(status_code=202)

    async def _answer(self, request: Request, session: HttpSession, replies: Replies) -> Response:
        headers = {} if session.stateless else {"Mcp-Session-Id": session.id}
        # Only a stream shows that the client has hung up.
        may_stream = session.stateless or "text/event-stream" in request.headers.get("accept", "")
        reply = None
        with anyio.move_on_after(PLAIN_WITHIN_S if may_stream else None):
            async for reply in replies:
                if "method" not in reply:
                    code = (reply.get("error") or {}).get("code", 0) if session.stateless else 0
                    return _json(self._encode(session, reply), STATUSES.get(code, 200), headers)
                if may_stream:
                    break
        if not may_stream:  # It was cancelled.
            return Response(status_code=202)
        return EventSourceResponse(self._events(session, reply, replies), headers=headers)

    async def _events(self, session: HttpSession, first: Message | None, rest: Replies) -> AsyncIterator[str]:
        """They end with a request's answer."""
        if first:
            yield self._encode(session, first).decode()
        async for reply in rest:
            yield self._encode(session, reply).decode()
            if "method" not in reply:
                break

    def _session(self, request: Request) -> HttpSession:
        version = request.headers.get(VERSION_HEADER, PROTOCOL_VERSIONS[0])
        if version not in PROTOCOL_VERSIONS:
            raise HttpError(400, f"A session speaks one of these versions: {', '.join(PROTOCOL_VERSIONS)}.")
        return self._sessions.get(request.headers.get("mcp-session-id"))

    def _project(self, request: Request) -> str:
        """Never a default: a memory meant for one project would land in another, or in all."""
        folder = paths.expand(self._app.env, request.query_params.get("project", ""))
        if not (os.path.isabs(folder) and os.path.isdir(folder)):
            raise HttpError(
                400, "Name the project in the URL: /mcp?project=ABSOLUTE_PATH_OF_AN_EXISTING_FOLDER"
            )
        return folder

    def _encode(self, session: HttpSession, message: Message) -> bytes:
        """Unlike a host, this client may not read the settings: not even a result may quote their keys."""
        data = jsonrpc.encode(message)
        with suppress(OvmemError):  # Broken settings reach no server.
            for secret in self._app.context(session.project).secrets:
                if len(secret) >= MIN_HIDDEN_CHARS:
                    data = data.replace(json.dumps(secret)[1:-1].encode(), b"[hidden]")
        return data


def _mismatch(request: Request, message: Message, tools: list[Message]) -> Message | None:
    """The error for a header that does not repeat what the body says."""
    if not jsonrpc.is_stamped(message):
        return None
    called = message["params"].get("name") if message["method"] == "tools/call" else None
    schema = next((tool.get("inputSchema") for tool in tools if tool["name"] == called), None)
    version = {VERSION_HEADER: str(jsonrpc.meta(message)[jsonrpc.VERSION_KEY])}
    for name, value in (mirrored_headers(message, schema) | version).items():
        if [_decoded(given) for given in request.headers.getlist(name)] != [_decoded(value)]:
            text = f"Send the header {name} once, with the value that the message has."
            return jsonrpc.error(message["id"], jsonrpc.HEADER_MISMATCH, text)
    return None


def _decoded(header: str) -> str:
    if header.startswith("=?base64?") and header.endswith("?="):
        with suppress(ValueError):
            return base64.b64decode(header[9:-2], validate=True).decode()
    return header


async def _body(request: Request) -> bytes:
    too_large = HttpError(413, f"The message is over the limit of {MAX_BODY_BYTES >> 20} MB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise too_large
    return bytes(body)


def _json(body: bytes, status: int, headers: dict[str, str] | None = None) -> Response:
    return Response(body, status, headers, media_type="application/json")

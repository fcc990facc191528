"""The streamable HTTP transport, on loopback only."""

import base64
import json
import os
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress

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
from ovmem.openviking.stateless import headers as mirrored
from ovmem.serve import http_guard, stateless
from ovmem.serve.core import open_gateway
from ovmem.serve.handshake import PROTOCOL_VERSIONS
from ovmem.serve.http_guard import Refusal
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
            async with self._response(request) as response:
                await response(scope, receive, send)
        except Refusal as refusal:
            answer = jsonrpc.error(None, jsonrpc.INVALID_REQUEST, str(refusal))
            await _json(jsonrpc.encode(answer), refusal.status, refusal.headers)(scope, receive, send)
        except jsonrpc.BadMessage as bad:
            await _json(jsonrpc.encode(bad.answer), 400)(scope, receive, send)
        except ClientDisconnect:
            pass

    @asynccontextmanager
    async def _response(self, request: Request) -> AsyncIterator[Response]:
        """The block lasts for as long as the response is being sent."""
        match request.method:
            case "POST":
                message = jsonrpc.parse(await _body(request))
                version = request.headers.get("mcp-protocol-version")
                if stateless.applies(message) or version == jsonrpc.STATELESS_VERSION:
                    async with self._stateless_response(request, message) as response:
                        yield response
                    return
                opening = message.get("method") == "initialize" and "id" in message
                session = self._sessions.open(self._project(request)) if opening else self._session(request)
                if jsonrpc.is_request(message):
                    with session.request(message) as replies:
                        yield await self._answer(request, session, replies)
                else:
                    session.accept(message)
                    yield Response(status_code=202)
            case "GET":
                session = self._session(request)
                with session.listen() as notices:
                    yield EventSourceResponse(
                        {"data": self._encode(session, notice).decode()} async for notice in notices
                    )
            case "DELETE":
                self._sessions.end(self._session(request))
                yield Response(status_code=200)
            case _:
                raise Refusal(405, "Use POST, GET or DELETE.", {"Allow": "POST, GET, DELETE"})

    @asynccontextmanager
    async def _stateless_response(self, request: Request, message: Message) -> AsyncIterator[Response]:
        if not jsonrpc.is_request(message):  # Nothing else has a meaning without a session.
            yield Response(status_code=202)
        elif refusal := _mismatch(request, message, self._sessions.catalog.tools()) or stateless.refusal(
            message
        ):
            yield _json(jsonrpc.encode(refusal), 400)
        else:
            session = self._sessions.shared(self._project(request))
            with session.stateless_request(message) as replies:
                yield await self._answer(request, session, replies)

    async def _answer(self, request: Request, session: HttpSession, replies: Replies) -> Response:
        headers = {} if session.shared else {"Mcp-Session-Id": session.id}
        # Only a stream shows that the client has hung up.
        streams = session.shared or "text/event-stream" in request.headers.get("accept", "")
        early: list[Message] = []
        with anyio.move_on_after(PLAIN_WITHIN_S if streams else None):
            async for reply in replies:
                if "method" not in reply:
                    status = (
                        STATUSES.get((reply.get("error") or {}).get("code", 0), 200)
                        if session.shared
                        else 200
                    )
                    return _json(self._encode(session, reply), status, headers)
                if streams:
                    early.append(reply)
                    break
        if not streams:  # It was cancelled.
            return Response(status_code=202)

        async def events() -> AsyncIterator[dict[str, str]]:
            for reply in early:
                yield {"data": self._encode(session, reply).decode()}
            async for reply in replies:
                yield {"data": self._encode(session, reply).decode()}
                if "method" not in reply:
                    break

        return EventSourceResponse(events(), headers=headers)

    def _session(self, request: Request) -> HttpSession:
        version = request.headers.get("mcp-protocol-version", PROTOCOL_VERSIONS[0])
        if version not in PROTOCOL_VERSIONS:
            raise Refusal(
                400, f"A session speaks one of the protocol versions {', '.join(PROTOCOL_VERSIONS)}."
            )
        return self._sessions.get(request.headers.get("mcp-session-id"))

    def _project(self, request: Request) -> str:
        """Never a default: a memory meant for one project would land in another, or in all."""
        folder = paths.expand(self._app.env, request.query_params.get("project", ""))
        if not (os.path.isabs(folder) and os.path.isdir(folder)):
            raise Refusal(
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
    expected = mirrored(message, schema) | {
        "mcp-protocol-version": str(jsonrpc.meta(message)[jsonrpc.VERSION_KEY])
    }
    for name, value in expected.items():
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
    too_large = Refusal(413, f"The message is over the limit of {MAX_BODY_BYTES >> 20} MB.")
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

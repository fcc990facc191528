"""The gateway's side of ``handover``: it runs the events that hooks' commands bring."""

import asyncio
import marshal
import os
import socket
from contextlib import closing, suppress

from anyio.to_thread import run_sync

from ovmem import __version__
from ovmem.app import App
from ovmem.errors import OvmemError
from ovmem.hosts import registry, variables
from ovmem.hosts.commands import CommandHost
from ovmem.hosts.interface import Json, text_at
from ovmem.serve import handover, hook_command
from ovmem.serve.client import Client
from ovmem.serve.handshake import HOOK_TOOL
from ovmem.system import sockets
from ovmem.text.jsonrpc import MAX_MESSAGE_BYTES, Message


class HookSocket:
    def __init__(self, app: App, client: Client) -> None:
        host = registry.named(app.host_name)
        assert isinstance(host, CommandHost)
        self._app, self._client, self._host = app, client, host
        self._sessions: set[str] = set()
        self._ended: set[str] = set()

    async def serve(self, descriptor: int) -> None:
        loop = asyncio.get_running_loop()
        self._app.spawn(run_sync, self._sweep)
        with socket.socket(fileno=descriptor) as listener:
            listener.setblocking(False)
            while True:
                self._app.spawn(self._take, (await loop.sock_accept(listener))[0])

    async def _take(self, connection: socket.socket) -> None:
        loop, request = asyncio.get_running_loop(), bytearray()
        # With any of these the command has given up, or will do the job itself and report what is wrong.
        with closing(connection), suppress(OSError, EOFError, ValueError, TypeError):
            while data := await loop.sock_recv(connection, 1 << 16):
                request += data
                if len(request) > MAX_MESSAGE_BYTES:
                    return
            version, env, is_last, raw = marshal.loads(request)
            if version != __version__ or variables.lacking(self._app.env, env):
                return
            payload = hook_command.parse(raw, self._host, env)
            if not (is_last or self._host.conversation(payload) in self._sessions):
                return
            await loop.sock_sendall(connection, handover.TAKEN)
            self._sessions.add(self._host.conversation(payload))
            await run_sync(self._host.wait_for_transcript, payload)
            if (answer := await self._run(payload)) is not None:
                verdict = handover.UNDELIVERED if await self._finish(payload) else handover.FINISHED
                reply = verdict + self._host.printed(answer).encode() + handover.DONE
                await loop.sock_sendall(connection, reply)

    async def _run(self, payload: Json) -> str | None:
        """As a call of the client's own, so that its tools know the session, and its end waits for this."""
        replies: asyncio.Queue[Message] = asyncio.Queue()
        params = {"name": HOOK_TOOL, "arguments": payload}
        call = {"jsonrpc": "2.0", "id": os.urandom(8).hex(), "method": "tools/call", "params": params}
        self._client.receive(call, replies.put_nowait)
        result = (await replies.get()).get("result")
        return result and "".join(text_at(part, "text") for part in result["content"])

    async def _finish(self, payload: Json) -> bool:
        """File a session that ends, since the host may now kill us. Gives whether a server is owed it."""
        session, hooks = self._host.conversation(payload), self._client.hooks
        if not (hooks and self._host.is_end(payload)):
            self._ended.discard(session)
            return False
        await hooks.capture.flush()
        repeated = session in self._ended
        self._ended.add(session)
        with suppress(OvmemError):
            return not repeated and bool((ctx := hooks.context_for_call({})) and ctx.backend_in_use)
        return False

    def _sweep(self) -> None:
        """Remove the sockets of this host's gateways that were killed."""
        with suppress(OSError):
            for entry in os.scandir(folder) if (folder := sockets.folder(self._app.env)) else ():
                if entry.name.startswith(self._host.name) and (live := sockets.connect(entry.path, 0.1)):
                    live.close()

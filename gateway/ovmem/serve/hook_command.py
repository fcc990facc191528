"""``ovmem hook``: one event, for a host that starts a command for it. It runs in the core if there is one."""

import asyncio
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from anyio.to_thread import run_sync

from ovmem.app import App, Context, open_app
from ovmem.hooks.dispatch import Hooks
from ovmem.hosts import registry, variables
from ovmem.hosts.commands import CommandHost
from ovmem.hosts.interface import Host, Json, Moment, text_at
from ovmem.serve.client import Client
from ovmem.serve.handshake import HOOK_TOOL
from ovmem.system import processes
from ovmem.text.jsonrpc import Message

# The last hook outlives the host, to deliver what is left; but not for long.
LINGER_S = 40


def run_alone(env: Mapping[str, str], name: str, event: bytes, *, awaited: bool) -> None:
    """Prints the answer. An ``awaited`` hook holds up its host, so another process finishes its session."""
    host = registry.named(name)

    async def run(payload: Json) -> None:
        await _wait_for_transcript(host, payload)
        async with open_app(env, name) as app:
            hooks = Hooks(app)
            if answer := _printed(host, await hooks.run(payload)):
                print(answer, flush=True)
            if (ctx := _to_finish(hooks, host, payload)) and awaited:
                processes.hand_over([sys.executable, *sys.orig_argv[1:-2]], event)  # Without --parent.
            elif ctx:
                await _finish(ctx, hooks)

    try:
        anyio.run(run, parse(event, host, env))
    except Exception as error:
        print(f"ovmem hook: {type(error).__name__}: {error}", file=sys.stderr)


async def run_in_core(
    request: Mapping[str, Any],
    siblings: Callable[[], Sequence[Client]],
    connect: Callable[[Mapping[str, Any]], AbstractAsyncContextManager[App]],
    answer: Callable[[str], None],
) -> None:
    """``siblings`` gives the gateways that the same host process started, the oldest first.

    Unless this calls ``answer``, the command does the job itself, and reports what is wrong.
    """
    host = registry.named(request["host"])
    try:
        payload = parse(request["event"], host, request["env"])
    except (ValueError, TypeError, RecursionError):
        return
    await _wait_for_transcript(host, payload)
    if isinstance(host, CommandHost) and (client := _gateway_for(host, payload, request["env"], siblings())):
        if (text := await _call(client, payload)) is None:
            return
        if not host.is_end(payload):
            answer(host.printed(text))
            return
    async with connect(request) as app:  # An ended session is finished here, since its gateway is ending too.
        hooks = Hooks(app)
        text = _printed(host, await hooks.run(payload))
        if request["parent"]:
            answer(text)
        if ctx := _to_finish(hooks, host, payload):
            await _finish(ctx, hooks)
        if not request["parent"]:
            answer(text)


def _gateway_for(
    host: CommandHost, payload: Json, env: Mapping[str, str], siblings: Sequence[Client]
) -> Client | None:
    """The gateway that knows the session, or else the newest. It must have the hook's own variables."""
    fit = [
        each
        for each in siblings
        if each.app.host_name == host.name and not variables.lacking(each.app.env, env)
    ]
    session = host.conversation(payload)
    return next((each for each in fit if each.hooks and each.hooks.knows(session)), fit[-1] if fit else None)


async def _call(client: Client, payload: Json) -> str | None:
    """As a call of the gateway's own, so that its tools know the session, and its end waits for this."""
    replies: asyncio.Queue[Message] = asyncio.Queue()
    params = {"name": HOOK_TOOL, "arguments": payload}
    call = {"jsonrpc": "2.0", "id": os.urandom(8).hex(), "method": "tools/call", "params": params}
    client.receive(call, replies.put_nowait)
    result = (await replies.get()).get("result")
    return result and "".join(text_at(part, "text") for part in result["content"])


def parse(event: bytes, host: Host, env: Mapping[str, str]) -> Json:
    payload = {**json.loads(event.decode("utf-8-sig", errors="replace"))}
    return host.completed(payload, env) if isinstance(host, CommandHost) else payload


async def _wait_for_transcript(host: Host, payload: Json) -> None:
    if isinstance(host, CommandHost):
        await run_sync(host.wait_for_transcript, payload)


def _printed(host: Host, answer: str) -> str:
    return host.printed(answer) if answer and isinstance(host, CommandHost) else answer


def _to_finish(hooks: Hooks, host: Host, payload: Json) -> Context | None:
    """The context of a session that has just ended, if it has turns to deliver or to summarise."""
    event = host.event(payload)
    if event and event.moment is Moment.END and (ctx := hooks.context_for_call({})):
        return ctx if ctx.backend_in_use or host.summary_model(ctx.settings) else None
    return None


async def _finish(ctx: Context, hooks: Hooks) -> None:
    from ovmem.delivery.courier import Courier  # No other event needs this import.

    with anyio.move_on_after(LINGER_S):
        await Courier(ctx.app).finish(ctx)
    # What a summary stores is delivered by the next session.
    if ctx.session and ctx.host.summary_model(ctx.settings):
        await hooks.capture.summarise(ctx.session.name)

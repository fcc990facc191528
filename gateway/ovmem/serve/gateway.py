"""The running gateway: its event loop, its background job and its orderly end."""

import asyncio
import gc
import importlib
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress

import anyio
import sniffio
from anyio.to_thread import run_sync

from ovmem.app import App, Context, open_app
from ovmem.errors import OvmemError
from ovmem.hosts import registry
from ovmem.model import Entry
from ovmem.serve import handover
from ovmem.serve.client import Client, Send
from ovmem.serve.handshake import Handshake
from ovmem.system import heap
from ovmem.text.jsonrpc import Message

# The background job's imports would hold up the first call.
BACKGROUND_DELAY_S = 0.2
COLLECT_AFTER_OBJECTS = 10_000
LAST_CALLS_S = 3.0
LAST_DELIVERY_S = 1.5


@asynccontextmanager
async def open_gateway(env: Mapping[str, str], host: str = registry.DEFAULT) -> AsyncIterator[App]:
    async with open_app(env, host, resident=True) as app:
        app.spawn(_background, app)
        yield app


def run_on_pipes(
    env: Mapping[str, str],
    host: str,
    handshake: Handshake,
    send: Send,
    attach: Callable[[Callable[[Message | None], None]], None],
) -> None:
    """Serve one client, whose messages come from another thread, until its input ends."""

    # httpx loads click for its own command line if it can: 11 ms and 1.5 MB, for nothing that runs here.
    sys.modules.setdefault("click", None)  # type: ignore[arg-type]
    heap.share_one_arena()

    async def serve() -> None:
        # `client.receive` runs outside any task, where anyio could not tell which loop it is on.
        sniffio.thread_local.name = "asyncio"
        async with open_gateway(env, host) as app:
            client, ended, loop = Client(app, handshake), anyio.Event(), asyncio.get_running_loop()

            def receive(message: Message | None) -> None:
                if message is None:
                    loop.call_soon_threadsafe(ended.set)
                else:
                    loop.call_soon_threadsafe(client.receive, message, send)

            attach(receive)
            app.spawn(client.watch_tools, send)
            app.spawn(_expect_a_prompt, app, handshake)
            if handover.listener:
                from ovmem.serve.hook_socket import HookSocket

                app.spawn(HookSocket(app, client).serve, handover.listener.detach())
            await ended.wait()
            await client.finish(LAST_CALLS_S)
            await _deliver_last(app)

    anyio.run(serve)


async def _background(app: App) -> None:
    await anyio.sleep(BACKGROUND_DELAY_S)
    from ovmem.delivery.courier import Courier
    from ovmem.hooks import conversation
    from ovmem.memories import filing
    from ovmem.recall import extracted

    gc.freeze()  # The modules are here to stay; no collection needs to walk them.
    gc.set_threshold(COLLECT_AFTER_OBJECTS)
    with suppress(OvmemError):
        extracted.refresh_soon(app.context())
    try:
        await run_sync(conversation.prune, app.env)
        await run_sync(filing.tidy, app)
    except Exception as error:  # No reason not to deliver.
        app.notices.append(app.explain(error))
    await Courier(app, _erase).run()


def _erase(ctx: Context, memory: Entry) -> None:
    from ovmem.memories import forgetting  # Most sessions forget nothing.

    forgetting.erase(ctx, memory)


async def _expect_a_prompt(app: App, handshake: Handshake) -> None:
    """Load what the first prompt needs, the local model included, while the user is still typing it."""
    await anyio.sleep(BACKGROUND_DELAY_S)
    if registry.named(app.host_name).client in str(handshake.client.get("clientInfo")):
        importlib.import_module("ovmem.hooks.dispatch")
        importlib.import_module("ovmem.hooks.prompt")
        app.store(app.context().config)
        # Compiles the patterns of rules, which is 11 ms.
        importlib.import_module("ovmem.memories.learning").may_teach("no, add a test for it")


async def _deliver_last(app: App) -> None:
    from ovmem.delivery.courier import Courier

    with anyio.move_on_after(LAST_DELIVERY_S), suppress(OvmemError):
        await Courier(app).finish(app.context())

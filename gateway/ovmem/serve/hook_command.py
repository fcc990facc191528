"""``ovmem hook``: one event on stdin, its answer on stdout, and always exit 0."""

import json
import sys
from collections.abc import Mapping

from ovmem.hosts import registry
from ovmem.hosts.commands import CommandHost
from ovmem.hosts.interface import Host, Json, Moment
from ovmem.serve import handover

# The last hook outlives the host, to deliver what is left; but not for long.
LINGER_S = 40


def main(env: Mapping[str, str], host: str, event: bytes, *, awaited: bool) -> None:
    """An ``awaited`` hook holds up its host, so it leaves the last delivery to another process."""
    try:
        import anyio

        if anyio.run(_run, env, host, parse(event, registry.named(host), env), awaited):
            handover.deliver_later(event)
    except Exception as error:
        print(f"ovmem hook: {type(error).__name__}: {error}", file=sys.stderr)


def parse(event: bytes, host: Host, env: Mapping[str, str]) -> Json:
    payload = {**json.loads(event.decode("utf-8-sig", errors="replace"))}
    return host.completed(payload, env) if isinstance(host, CommandHost) else payload


async def _run(env: Mapping[str, str], name: str, payload: Json, awaited: bool) -> bool:
    """Gives whether that delivery is still to be made."""
    import anyio

    from ovmem.app import open_app
    from ovmem.hooks.dispatch import Hooks

    host = registry.named(name)
    if isinstance(host, CommandHost):
        host.wait_for_transcript(payload)
    async with open_app(env, name) as app:
        hooks = Hooks(app)
        if answer := await hooks.run(payload):
            print(host.printed(answer) if isinstance(host, CommandHost) else answer, flush=True)
        event = host.event(payload)
        if event and event.moment is Moment.END and (ctx := hooks.context_for_call({})):
            if awaited:
                return bool(ctx.backend_in_use or ctx.host.summary_model(ctx.settings))
            from ovmem.delivery.courier import Courier

            with anyio.move_on_after(LINGER_S):
                await Courier(app).finish(ctx)
            if ctx.host.summary_model(ctx.settings):  # What it stores is delivered by the next gateway.
                await hooks.capture.summarise(event.session.name)
    return False

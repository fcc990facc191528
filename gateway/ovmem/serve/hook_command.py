"""``ovmem hook``: one event on stdin, its answer on stdout, and always exit 0."""

import json
import sys
from collections.abc import Mapping
from typing import Any

# The last hook outlives the host, to deliver what is left; but not for long.
LINGER_S = 40


def main(env: Mapping[str, str], host: str) -> None:
    try:
        import anyio

        payload = {**json.loads(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"))}
        anyio.run(_run, env, host, payload)
    except Exception as error:
        print(f"ovmem hook: {type(error).__name__}: {error}", file=sys.stderr)


async def _run(env: Mapping[str, str], host: str, payload: dict[str, Any]) -> None:
    import anyio

    from ovmem.app import open_app
    from ovmem.delivery.courier import Courier
    from ovmem.hooks.dispatch import Hooks
    from ovmem.hosts import registry
    from ovmem.hosts.interface import Moment

    async with open_app(env, host) as app:
        hooks = Hooks(app)
        if answer := await hooks.run(payload):
            print(answer, flush=True)
        event = registry.named(host).event(payload)
        if event and event.moment is Moment.END and (ctx := hooks.context_for_call({})):
            with anyio.move_on_after(LINGER_S):
                await Courier(app).finish(ctx)
            if ctx.host.summary_model(ctx.settings):  # What it stores is delivered by the next gateway.
                await hooks.capture.summarise(event.session.name)

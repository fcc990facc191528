"""``ovmem hook``: one event on stdin, its answer on stdout, and always exit 0."""

import json
import sys
from collections.abc import Mapping
from typing import Any

# The last hook outlives the host, to deliver what is left; but not for long.
LINGER_S = 40


def main(env: Mapping[str, str]) -> None:
    try:
        import anyio

        payload = {**json.loads(sys.stdin.buffer.read().decode("utf-8-sig", errors="replace"))}
        anyio.run(_run, env, payload)
    except Exception as error:
        print(f"ovmem hook: {type(error).__name__}: {error}", file=sys.stderr)


async def _run(env: Mapping[str, str], payload: dict[str, Any]) -> None:
    import anyio

    from ovmem.app import open_app
    from ovmem.capture.recorder import session_name
    from ovmem.delivery.courier import Courier
    from ovmem.hooks.dispatch import Hooks
    from ovmem.hooks.events import text

    async with open_app(env) as app:
        hooks = Hooks(app)
        if answer := await hooks.run(payload):
            print(answer, flush=True)
        if payload.get("hook_event_name") == "SessionEnd":
            with anyio.move_on_after(LINGER_S):
                await Courier(app).finish(app.config(hooks.cwd))
            # What a summary stores is delivered by the next gateway.
            await hooks.summaries.finish(session_name("cc", text(payload, "session_id")))

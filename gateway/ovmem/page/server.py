"""Runs the page: its routes, its background jobs and its orderly end."""

import signal
import threading
import webbrowser
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio
import click
import uvicorn
from anyio.to_thread import run_sync
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ovmem.app import open_app
from ovmem.delivery.schedule import Couriers
from ovmem.errors import InputError, StoreError
from ovmem.memories import learning
from ovmem.page import actions, overview, recall, views
from ovmem.page.access import Guard, Keys
from ovmem.page.visit import Handler, Site, Visit
from ovmem.serve import http_guard
from ovmem.serve.core import deliver_last

LAST_CALLS_S = 3
MAX_FORM_BYTES = 4 << 20

VIEWS: dict[str, Handler] = {
    "/memories": views.memories,
    "/editor": views.editor,
    "/sessions": views.sessions,
    "/session": views.session,
    "/recall": recall.recall,
    "/overview": overview.overview,
}
ACTIONS: dict[str, Handler] = {
    "/save": actions.save,
    "/pin": actions.pin,
    "/keep": actions.keep,
    "/drop": actions.drop,
    "/review": actions.review,
    "/mute": actions.mute,
    "/allow": actions.allow,
    "/uncorrect": actions.uncorrect,
    "/move": actions.move,
    "/forget": actions.forget,
    "/undo": actions.undo,
    "/dismiss": actions.dismiss,
    "/examine": overview.examine_all,
}


def serve(env: Mapping[str, str], port: int, *, browse: bool) -> None:
    keys, listener = Keys(), http_guard.listen(port)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/?token="

    async def main() -> None:
        async with open_page(env, keys) as page:
            config = uvicorn.Config(
                page,
                log_level="warning",
                lifespan="off",
                ws="none",
                proxy_headers=False,
                timeout_graceful_shutdown=LAST_CALLS_S,
            )
            server = uvicorn.Server(config)
            # Uvicorn passes its signal on to these when it ends. They must let what waits be forgotten.
            for name in {"SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"} & signal.Signals.__members__.keys():
                signal.signal(signal.Signals[name], lambda *_: setattr(server, "should_exit", True))
            click.echo(url + keys.token)
            _say("The page is served until you press Ctrl-C.")
            if browse:  # With some browsers this call lasts until they are closed.
                threading.Thread(target=webbrowser.open, args=[url + keys.ticket], daemon=True).start()
            await server.serve([listener])

    with listener:
        anyio.run(main)


@asynccontextmanager
async def open_page(env: Mapping[str, str], keys: Keys, cwd: str | None = None) -> AsyncIterator[ASGIApp]:
    async with open_app(env, resident=True, cwd=cwd) as app:
        app.store(app.context().config)  # Broken settings end it here, and indexing starts.
        site, couriers = Site(app, keys.base, _say), Couriers()
        app.shared.on_queued = couriers.wake
        couriers.attend(app.context())
        with suppress(StoreError):  # The overview names a file that cannot be written.
            for notice in await run_sync(learning.review_guesses, app.context()):
                _say(notice)
        routes = [
            *(Route(path, partial(_view, site, view)) for path, view in VIEWS.items()),
            *(Route(path, partial(_act, site, act), methods=["POST"]) for path, act in ACTIONS.items()),
            Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")),
        ]
        try:
            yield Guard(Starlette(routes=[Mount(keys.base, routes=routes)]), keys)
        finally:
            await site.deletions.finish()
        await deliver_last(app)


async def _view(site: Site, view: Handler, request: Request) -> Response:
    try:
        return HTMLResponse(await view(await run_sync(Visit, site, request.query_params)))
    except Exception as error:
        page = site.render("error.html", error=site.app.explain(error))
        return HTMLResponse(page, 404 if isinstance(error, InputError) else 500)


async def _act(site: Site, action: Handler, request: Request) -> Response:
    """The answer has a sentence for the user, under ``said`` or ``error``."""
    try:
        if int(request.headers.get("content-length", 0)) > MAX_FORM_BYTES:  # A browser always sends it.
            raise InputError(f"The form is over the limit of {MAX_FORM_BYTES >> 20} MB.", fix="Shorten it.")
        fields = QueryParams(await request.body())
        return JSONResponse({"said": await action(await run_sync(Visit, site, fields))})
    except actions.ChangedMeanwhile as conflict:
        return JSONResponse({"error": str(conflict), **conflict.now}, 409)
    except Exception as error:
        return JSONResponse({"error": site.app.explain(error)}, 400 if isinstance(error, InputError) else 500)


def _say(text: str) -> None:
    with suppress(OSError):  # The terminal has been closed.
        click.echo(text, err=True)

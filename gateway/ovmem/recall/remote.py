"""Candidates from the server, within a deadline that a failing server cannot stretch."""

import itertools
import re
import time

import anyio

from ovmem.app import App
from ovmem.config import Config
from ovmem.errors import ServerError
from ovmem.model import Entry, Hit, View
from ovmem.openviking.backend import Backend
from ovmem.openviking.rest import Identity

CANDIDATES = 100
LOOPBACK_DEADLINE_S, REMOTE_DEADLINE_S = 1.5, 4.0
# A server that fails faster than this is simply asked again at the next prompt.
NOTICEABLE_S = 0.2
PROBE_PAUSES_S = (0.5, 1, 2, 4, 8)

_BLURBS = ("/.overview.md", "/.abstract.md")
_DATE = re.compile(r"/(20\d\d)[-/](\d\d)[-/](\d\d)(?!\d)")
_PEER = re.compile(r"viking://user/[^/]+/peers/([^/]+)/")
_HEADING = re.compile(r"# (.+)\n+(?=.)")


async def search(config: Config, backend: Backend, query: str, view: View) -> list[Hit]:
    """For a caller who asked, and is willing to wait."""
    return await _search(config, backend, query, view, config.settings.timeout_ms / 1000, "timeoutMs")


async def search_for_prompt(app: App, config: Config, backend: Backend, query: str, view: View) -> list[Hit]:
    """Once a prompt has waited in vain, later ones do not, until a probe finds the server well again."""
    if failure := backend.avoided if app.resident else backend.lately_slow():
        raise failure.with_traceback(None)
    limit_s = min(
        LOOPBACK_DEADLINE_S if backend.server.loopback else REMOTE_DEADLINE_S,
        config.settings.timeout_ms / 1000,
    )
    started = time.monotonic()
    try:
        return await _search(config, backend, query, view, limit_s)
    except ServerError as error:
        if time.monotonic() - started > NOTICEABLE_S and not backend.avoided:
            backend.record(error, slow=True)
            if app.resident:
                backend.avoided = error
                app.spawn(_probe, app, backend, limit_s)
        raise


async def read(config: Config, backend: Backend, uri: str, view: View) -> Entry | None:
    with backend.connection.deadline(config.settings.timeout_ms / 1000, "timeoutMs"):
        if not is_visible(uri, _targets(await backend.api.identity(), view)):
            return None
        text = await backend.api.read(uri)
    return None if text is None else to_memory(uri, text)


def is_visible(uri: str, targets: list[str]) -> bool:
    inside = uri.startswith(tuple(f"{target}/" for target in targets)) and "/memories/" in uri
    return inside and "/../" not in uri and not uri.endswith(_BLURBS)


def to_memory(uri: str, content: str) -> Entry:
    date, peer, heading = _DATE.search(uri), _PEER.match(uri), _HEADING.match(content)
    return Entry(
        id=uri,
        title=heading[1] if heading else uri.rpartition("/")[2].removesuffix(".md").replace("_", " "),
        text=content[heading.end() if heading else 0 :].strip(),
        origin="server",
        source=uri,
        peer=peer and peer[1],
        date=date and "-".join(date.groups()),
        type="preference" if "/memories/preferences/" in uri else "fact",
    )


async def _search(
    config: Config, backend: Backend, query: str, view: View, limit_s: float, setting: str = ""
) -> list[Hit]:
    # With the peer header, the server refuses any other peer's folder.
    peer = view.peers[0] if len(view.peers) == 1 and not view.everything else None
    with backend.recorded(), backend.connection.deadline(limit_s, setting):
        targets = _targets(await backend.api.identity(), view)
        found = await backend.api.find(query, targets, CANDIDATES, peer)
    return [
        Hit(to_memory(hit.uri, hit.abstract), hit.score)
        for hit in {hit.uri: hit for hit in found}.values()
        if hit.abstract.strip()
        and hit.score >= config.settings.score_threshold
        and is_visible(hit.uri, targets)
    ]


def _targets(identity: Identity, view: View) -> list[str]:
    """Explicit, because the peer header confines nothing in dev mode."""
    return [identity.root] if view.everything else [identity.memories(peer) for peer in (None, *view.peers)]


async def _probe(app: App, backend: Backend, limit_s: float) -> None:
    try:
        for pause_s in itertools.chain(PROBE_PAUSES_S, itertools.repeat(PROBE_PAUSES_S[-1])):
            await anyio.sleep(pause_s)
            if app.context().backend is not backend:
                return
            try:
                await backend.probe(limit_s)
                return
            except ServerError as error:
                backend.avoided = error
    finally:
        backend.avoided = None

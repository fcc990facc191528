"""Candidates from the server, within a deadline that a failing server cannot stretch."""

import itertools
import re
import time

import anyio

from ovmem.app import App
from ovmem.config import Config
from ovmem.errors import ServerError
from ovmem.link import Link
from ovmem.memory import Hit, Memory, View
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


async def search(config: Config, link: Link, query: str, view: View) -> list[Hit]:
    """For a caller who asked, and is willing to wait."""
    return await _search(config, link, query, view, config.settings.timeout_ms / 1000, "timeoutMs")


async def search_for_prompt(app: App, config: Config, link: Link, query: str, view: View) -> list[Hit]:
    """Once a prompt has waited in vain, later ones do not, until a probe finds the server well again."""
    if failure := link.avoided if app.resident else link.lately_slow():
        raise failure.with_traceback(None)
    limit_s = min(
        LOOPBACK_DEADLINE_S if link.server.loopback else REMOTE_DEADLINE_S, config.settings.timeout_ms / 1000
    )
    started = time.monotonic()
    try:
        return await _search(config, link, query, view, limit_s)
    except ServerError as error:
        if time.monotonic() - started > NOTICEABLE_S and not link.avoided:
            link.record(error, slow=True)
            if app.resident:
                link.avoided = error
                app.spawn(_probe, app, link, limit_s)
        raise


async def read(config: Config, link: Link, uri: str, view: View) -> Memory | None:
    with link.connection.deadline(config.settings.timeout_ms / 1000, "timeoutMs"):
        if not is_visible(uri, _targets(await link.api.identity(), view)):
            return None
        text = await link.api.read(uri)
    return None if text is None else to_memory(uri, text)


def is_visible(uri: str, targets: list[str]) -> bool:
    inside = uri.startswith(tuple(f"{target}/" for target in targets)) and "/memories/" in uri
    return inside and "/../" not in uri and not uri.endswith(_BLURBS)


def to_memory(uri: str, content: str) -> Memory:
    date, peer, heading = _DATE.search(uri), _PEER.match(uri), _HEADING.match(content)
    return Memory(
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
    config: Config, link: Link, query: str, view: View, limit_s: float, setting: str = ""
) -> list[Hit]:
    # With the peer header, the server refuses any other peer's folder.
    peer = view.peers[0] if len(view.peers) == 1 and not view.everything else None
    try:
        with link.connection.deadline(limit_s, setting):
            targets = _targets(await link.api.identity(), view)
            found = await link.api.find(query, targets, CANDIDATES, peer)
    except ServerError as error:
        link.record(error)
        raise
    link.record(None)
    return [
        Hit(to_memory(hit.uri, hit.text), hit.cosine)
        for hit in {hit.uri: hit for hit in found}.values()
        if hit.text.strip() and hit.cosine >= config.settings.score_threshold and is_visible(hit.uri, targets)
    ]


def _targets(identity: Identity, view: View) -> list[str]:
    """Explicit, because the peer header confines nothing in dev mode."""
    return [identity.root] if view.everything else [identity.memories(peer) for peer in (None, *view.peers)]


async def _probe(app: App, link: Link, limit_s: float) -> None:
    """A search, since /health also answers while the embedder is stuck."""
    try:
        for pause_s in itertools.chain(PROBE_PAUSES_S, itertools.repeat(PROBE_PAUSES_S[-1])):
            await anyio.sleep(pause_s)
            if app.link(config := app.config()) is not link:
                return
            try:
                await _search(config, link, "probe", View(), limit_s)
                return
            except ServerError as error:
                link.avoided = error
    finally:
        link.avoided = None

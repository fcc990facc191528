"""The one recall, for the hook, the tool and the command."""

import re
from dataclasses import dataclass, field

from anyio.to_thread import run_sync

from ovmem.app import App
from ovmem.config import Config
from ovmem.delivery import mirror
from ovmem.errors import ServerError, StoreError
from ovmem.model import Entry, Hit, View
from ovmem.recall import remote
from ovmem.recall.ranking import Ranked, rank
from ovmem.system.debuglog import log
from ovmem.text import filters, terms
from ovmem.text.masking import mask

_ID = re.compile(r"[\w-]{4,80}")


@dataclass(frozen=True)
class Recalled:
    ranked: list[Ranked] = field(default_factory=list)
    failure: ServerError | None = None  # Why the server has no part in them.


def query_of(config: Config, text: str) -> str:
    """Filtered and masked; empty when a filter drops it."""
    return mask(
        filters.apply(config.settings.recall_query_filters, text, "user") or "", config.secrets
    ).strip()


async def recall(
    app: App, config: Config, query: str, view: View, limit: int, *, for_prompt: bool = False
) -> Recalled:
    """``query`` comes from ``query_of``."""
    backend, hits, failure = app.backend(config), [], None
    if backend and (short := terms.telling(query)):
        try:
            if for_prompt:
                hits = await remote.search_for_prompt(app, config, backend, short, view)
            else:
                hits = await remote.search(config, backend, short, view)
        except ServerError as error:
            failure = error if backend.in_use else None
    store, excluded = app.store(config), config.settings.recall_exclude_uris
    hits = [hit for hit in hits if not _is_under(hit.memory.source, excluded)]
    ranked = await run_sync(lambda: rank(store, query, view, _current(app, config, hits), limit=limit))
    log(
        config,
        "auto-recall",
        "ranking_summary",
        query=query[:200],
        hits=len(hits),
        kept=len(ranked),
        error=failure,
    )
    if config.settings.log_ranking_details:
        for item in ranked:
            log(config, "auto-recall", "ranking_detail", id=item.memory.id, level=item.level, **item.signals)
    return Recalled(ranked, failure)


async def by_id(app: App, config: Config, id_or_uri: str, view: View) -> Entry | None:
    if _ID.fullmatch(id_or_uri):
        return await run_sync(app.store(config).get, id_or_uri, view)
    backend = app.backend(config)
    if (
        not backend
        or not is_uri(id_or_uri)
        or not (memory := await remote.read(config, backend, id_or_uri, view))
    ):
        return None
    return next((hit.memory for hit in await run_sync(_current, app, config, [Hit(memory, 1.0)])), None)


def is_uri(text: str) -> bool:
    return text.startswith("viking://") and "\n" not in text


def _current(app: App, config: Config, hits: list[Hit]) -> list[Hit]:
    try:
        return mirror.current_hits(app.outbox, app.store(config), hits)
    except StoreError:  # Capture reports a broken outbox; recall goes on without it.
        return hits


def _is_under(uri: str, folders: tuple[str, ...]) -> bool:
    at_home = f"viking://~/{mirror.target_of(uri)}"
    return any(
        f"{name}/".startswith(folder.rstrip("/") + "/") for folder in folders for name in (uri, at_home)
    )

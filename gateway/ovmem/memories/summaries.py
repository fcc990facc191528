"""Condenses what a session has said since its last summary into its diary entry and a few memories.

The model sees only the digest, whose text has passed the filters, the masking, bypass and forget.
One summary runs at a time on this computer, so no turn is paid for twice and the day's count is exact.
"""

import hashlib
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, replace

import anyio
from anyio.to_thread import run_sync
from filelock import FileLock, Timeout

from ovmem.app import App, view
from ovmem.capture import upkeep
from ovmem.capture.digest import Digest
from ovmem.capture.policy import summary_model, why_off
from ovmem.capture.recorder import OFF
from ovmem.config import Config
from ovmem.errors import OvmemError
from ovmem.hosts import summary_call as hosts
from ovmem.memories import allowance
from ovmem.memories import storing as memories
from ovmem.memories import summary_prompt as exchange
from ovmem.model import MODEL_MADE
from ovmem.system import files, state
from ovmem.text import terms
from ovmem.text.masking import mask

MAX_TRIES = 3
MAX_LEFT_OVER = 3
LOCK_POLL_S = 0.25
_NEGATION = re.compile(r"\b(?:no|not|never|cannot|without)\b|n['’]t\b|[不没别勿]", re.I)


async def summarise(app: App, name: str) -> None:
    """A failure is noted for ``ovmem status``, and leaves the diary as it was."""
    if not await run_sync(_due, app, name):
        return
    async with _alone(app):
        await run_sync(upkeep.catch_up, app, name)
        if not (due := await run_sync(_due, app, name)):
            return
        config, digest = due
        failure = ""
        try:
            await _summarise(app, config, name, digest)
        except OvmemError as error:
            failure = f"A summary failed. {mask(str(error), config.secrets)[:400]}"
            app.notices.append(failure)
        state.write(app.env, "last-summary", {"session": name, "failure": failure})


async def summarise_left_over(app: App, beside: str) -> None:
    """The latest of the ended sessions that had no time for their summary, of the same host as ``beside``."""

    def names() -> list[str]:
        ended = [each for each in app.outbox.sessions.all() if not each.open and each.name[:3] == beside[:3]]
        ended.sort(key=lambda session: session.digest.get("started", ""))
        return [each.name for each in ended if each.digest.get("pending") and _due(app, each.name)]

    for name in (await run_sync(names))[-MAX_LEFT_OVER:]:
        await summarise(app, name)


def _due(app: App, name: str) -> tuple[Config, Digest] | None:
    session = app.outbox.sessions.get(name)
    if not session or session.route == OFF or not (digest := Digest(**session.digest)).awaits_summary():
        return None
    config = app.config(session.cwd)
    wanted = summary_model(config, name) and not why_off(config, name.partition("-")[2], session.cwd)
    allowed = allowance.used(app.data) < config.settings.summary_calls_per_day
    return (
        (config, digest)
        if wanted and allowed and (session.open or digest.summary_tries < MAX_TRIES)
        else None
    )


async def _summarise(app: App, config: Config, name: str, asked: Digest) -> None:
    model, host = summary_model(config, name), "opencode" if name.startswith("oc-") else "claude"

    def ask() -> str:
        # Counted first: a call that is cut off by the host's exit has been paid for too.
        allowance.charge(app.data)
        _change(app, name, lambda digest: replace(digest, summary_tries=digest.summary_tries + 1))
        return hosts.ask(host, model, exchange.INSTRUCTIONS, exchange.question(asked), app.env, app.data)

    summary = exchange.parse(await run_sync(ask, abandon_on_cancel=True))
    proposed = {_hash(text): (kind, text) for kind, text in summary.memories}

    def accept(digest: Digest) -> Digest | None:
        if digest.summary != asked.summary or digest.pending[: len(asked.pending)] != asked.pending:
            return None  # Something was forgotten meanwhile, and the answer may hold it.
        return replace(
            digest,
            pending=digest.pending[len(asked.pending) :],
            summary=[mask(sentence, config.secrets) for sentence in summary.sentences],
            summary_by=model,
            summary_tries=0,
            made=list(dict.fromkeys([*digest.made, *proposed])),
        )

    if not await run_sync(_change, app, name, accept):
        return
    await run_sync(upkeep.write_diary, app, name)
    # One that was proposed before is either there, or has been forgotten on purpose.
    if fresh := [memory for mark, memory in proposed.items() if mark not in asked.made]:
        await _store_new(app, config, fresh)


async def _store_new(app: App, config: Config, proposed: list[tuple[str, str]]) -> None:
    """Leaves out each of which one memory says everything already."""

    def gists() -> list[set[str]]:
        entries = app.store(config).entries(view(config, "project"))
        return [_gist(f"{memory.title} {memory.text}") for memory in entries]

    known = await run_sync(gists)
    for kind, text in proposed:
        gist = _gist(mask(text, config.secrets))
        if not any(gist <= other for other in known):
            await memories.store(app, config, text, type=kind, tags=[MODEL_MADE])
            known.append(gist)


def _change(app: App, name: str, change: Callable[[Digest], Digest | None]) -> bool:
    with app.outbox.transaction():
        session = app.outbox.sessions.get(name)
        digest = session and change(Digest(**session.digest))
        if session and digest:
            app.outbox.sessions.save(replace(session, digest=asdict(digest), diary_due=True))
    return bool(digest)


def _gist(text: str) -> set[str]:
    """Search has no use for a "not", but here it makes another memory."""
    return set(terms.terms(text)) | ({"not"} if _NEGATION.search(text) else set())


def _hash(text: str) -> str:
    return hashlib.sha256(" ".join(sorted(_gist(text))).encode()).hexdigest()[:12]


@asynccontextmanager
async def _alone(app: App) -> AsyncIterator[None]:
    lock = FileLock(files.private_folder(app.data / "locks") / "summaries", mode=0o600, thread_local=False)
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(blocking=False)
        await anyio.sleep(0 if lock.is_locked else LOCK_POLL_S)
    try:
        yield
    finally:
        lock.release()

"""Brings what is kept under another peer id into this project. Every step can be repeated.

Each thing is written under the new id before it leaves the old one, so a failure leaves two and not none.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.config import ids
from ovmem.delivery.courier import Courier
from ovmem.errors import InputError, ServerError, StoreError
from ovmem.memories import filing, forgetting, storing
from ovmem.model import Kind
from ovmem.openviking.rest import Api
from ovmem.outbox.copies import FOLDER, KEY
from ovmem.store import exchanges, markdown
from ovmem.store.layout import Layout, MarkdownFile, append, content_id, rendered, rewrite_locked, scope_of
from ovmem.store.sessions import SessionFiles
from ovmem.system import files


@dataclass
class Merged:
    memories: int = 0
    diary_entries: int = 0
    sessions: int = 0
    extracted: int = 0  # By the server.
    failures: list[str] = field(default_factory=list)
    still_at: str = ""  # A checkout that goes on under the old id.


async def merge(ctx: Context, old: str) -> Merged:
    new = _checked_target(ctx, old)
    merged, moves = Merged(), ctx.config.moves
    await storing.try_server(ctx)
    await run_sync(filing.catch_up_all, ctx.app)
    await _deliver(ctx)  # So that the server has all of the old id's turns, and we have its memories.
    await run_sync(_merge_files, ctx, old, new, merged)
    await _deliver(ctx)
    if backend := ctx.backend_in_use:
        try:
            await _merge_extracted(backend.api, old, new, merged)
        except ServerError as error:
            merged.failures.append(str(error))
    past = moves.past(new)
    known = old in (*past.merged, *past.doubts, *ctx.project.previous_peers)
    if not (known or merged.memories or merged.diary_entries or merged.sessions or merged.extracted):
        if merged.failures:
            return merged
        raise InputError(
            f"Nothing is kept under {old}.", fix="`ovmem list --scope all --json` shows each peer."
        )
    merged.still_at = moves.place_of(old)
    past.merged = list(dict.fromkeys([*past.merged, old]))
    if not merged.still_at:  # A running session, or the server's extraction, may yet add to the old id.
        past.follows = list(dict.fromkeys([*past.follows, old]))
    if not merged.failures:
        past.doubts.pop(old, None)
    moves.save(new, past)
    return merged


def _checked_target(ctx: Context, old: str) -> str:
    if objection := ids.objection(old):
        raise InputError(
            f"{old[:80]!r} is no peer id: {objection}.", fix="`ovmem workspace` shows a folder's."
        )
    if not (new := ctx.project.peer):
        raise InputError(f"This folder has no peer to merge into: {ctx.project.why}.")
    if old == new:
        raise InputError(
            f"{old} is this project's own id.", fix="Run this in the project that is to take it."
        )
    return new


async def _deliver(ctx: Context) -> None:
    if ctx.backend_in_use:
        await Courier(ctx.app, forgetting.erase).finish(ctx)


def _merge_files(ctx: Context, old: str, new: str, merged: Merged) -> None:
    layout, history = ctx.store.layout, ctx.store.history.files
    with filing.alone(ctx.app):
        merged.memories = _merge_memories(layout, old, new)
        for source in layout.sources():
            if source.kind is Kind.DIARY and not source.four_mem:
                try:
                    merged.diary_entries += _merge_diary(layout, source, old, new)
                except StoreError as error:
                    merged.failures.append(str(error))
        try:
            for name in history.names(scope_of(old)):
                merged.sessions += _merge_session(history, name, scope_of(old), scope_of(new))
        except OSError as error:
            merged.failures.append(f"{error.filename} cannot be moved: {error.strerror}.")
    ctx.store.catch_up()


def _merge_memories(layout: Layout, old: str, new: str) -> int:
    source, target = layout.memories(old), layout.memories(new)
    if not (found := list(source.scan(source.read()))) or _are_one(source.path, target.path):
        return 0

    def emptied(data: bytes) -> bytes:
        there = target.read()
        held = [memory for _, memory in target.scan(there)]
        taken, said, entries = {each.id for each in held}, {(each.title, each.text) for each in held}, []
        for _, memory in (moving := list(source.scan(data))):
            if (memory.title, memory.text) not in said:
                id = content_id(memory.id, memory.text) if memory.id in taken else memory.id
                taken.add(id)
                entries.append(rendered(replace(memory, id=id)))
        if entries:
            append(target, there, markdown.addition(there, "\n".join(entries), heading="Memory"))
        return markdown.without(data, *(section for section, _ in moving))

    with layout.changing(target):
        rewrite_locked(source, source.read(), emptied)
    return len(found)


def _merge_diary(layout: Layout, source: MarkdownFile, old: str, new: str) -> int:
    field = re.compile(rb"^(<!-- id:[^\n]* peer:)%s(?= )" % re.escape(scope_of(old).encode()), re.MULTILINE)
    if found := len(field.findall(source.read())):
        layout.rewrite(source, lambda data: field.sub(lambda match: match[1] + scope_of(new).encode(), data))
    return found


def _merge_session(history: SessionFiles, name: str, old: str, new: str) -> bool:
    source, target = Path(history.path(old, name)), Path(history.path(new, name))
    if _are_one(source, target):
        return False
    data = history.read(old, name)
    if there := history.read(new, name):  # It went on under the old id after an earlier merge.
        for span in reversed(list(exchanges.spans(data))):
            there = exchanges.with_messages(there, name, span.id, exchanges.parse(data, span).messages)
    files.replace(target, there or data)
    source.unlink()
    return True


def _are_one(first: str | Path, second: str | Path) -> bool:
    """Through a link, or on a disk that ignores letter case."""
    with suppress(OSError):
        return os.path.samefile(first, second)
    return False


async def _merge_extracted(api: Api, old: str, new: str, merged: Merged) -> None:
    """The copies of stored memories are left to delivery, which moves them with their files' entries."""
    identity = await api.identity()
    source, target = identity.memories(old), identity.memories(new)
    for each in await api.ls(source, recursive=True):
        name = each.uri.partition(f"/peers/{old}/")[2]
        if each.is_folder or not name or re.fullmatch(f"{FOLDER}/{KEY}", name) or "/." in name:
            continue
        if (text := await api.read(each.uri)) is None:
            continue
        uri = target + name.removeprefix("memories")
        if (there := await api.read(uri)) is not None and there.strip() != text.strip():
            stem, ending = os.path.splitext(uri)
            there = await api.read(uri := f"{stem}-{ids.digest(text)}{ending}")
        if there is None:
            # A move keeps the fields that the extractor wrote, which reading leaves out.
            await api.call("POST", "fs/mv", {"from_uri": each.uri, "to_uri": uri})
        else:
            await api.delete(each.uri)
        merged.extracted += 1

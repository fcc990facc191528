"""What the page can change. Each action gives a sentence for the user."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.errors import InputError, OvmemError
from ovmem.memories import forgetting, storing
from ovmem.memories.erasing import FROM_EXCHANGE, memories_from
from ovmem.memories.forgotten import Forgotten
from ovmem.model import PINNED, SUGGESTED, Entry, Kind
from ovmem.page.rendering import key_of
from ovmem.page.visit import ALL, EVERYTHING, GLOBAL, Visit, in_a_thread, version_of
from ovmem.store.browsing import own_title
from ovmem.text.plural import counted
from ovmem.text.typed import one_line

SCOPES = ("project", "global", "team")


class ChangedMeanwhile(InputError):
    """The memory in the editor is no longer as it was opened. ``now`` has what it says, if it is there."""

    def __init__(self, memory: Entry | None) -> None:
        self.now = {"version": "", "theirs": ""}
        if memory:
            title = own_title(memory)
            said = "\n\n".join(filter(None, (title, memory.text, " · ".join((memory.type, *memory.tags)))))
            self.now = {"version": version_of(memory), "theirs": said}
            cause, fix = "This memory was changed elsewhere while you were editing it.", "It now says:"
        else:
            cause = "This memory is no longer there as you opened it: it was changed, moved or forgotten."
            fix = "You can save your text as a new memory."
        super().__init__(f"{cause} Nothing was saved.", fix=fix)


async def save(visit: Visit) -> str:
    replaced = await visit.entry(visit["replaces"]) if visit["replaces"] else None
    await storing.try_server(visit.ctx)
    return await run_sync(_save, visit, replaced)


def _save(visit: Visit, replaced: Entry | None) -> str:
    text, scope = visit["text"].replace("\r\n", "\n"), _scope(visit["scope"])
    tags = [*visit["tags"].split(","), *([PINNED] if visit["pinned"] and scope != "team" else [])]
    given: dict[str, Any] = {
        "title": visit["title"],
        "type": visit["type"],
        "tags": tuple(filter(None, map(str.strip, [*tags, visit["turn"] and FROM_EXCHANGE]))),
        "forbids": tuple(filter(str.strip, visit["forbids"].splitlines())),
    }
    if visit["key"]:
        old = visit.find(visit["key"])
        if not old or version_of(old) != visit["version"]:
            raise ChangedMeanwhile(old)
        stored, said = storing.update(visit.ctx, old, replace(old, text=text, **given), scope=scope), "Saved."
    else:
        turn = visit["turn"] or None
        stored = storing.write(visit.ctx, text, scope=scope, replaces=replaced, turn=turn, **given)
        said = "Corrected." if replaced else "Remembered." if stored.new else "That is remembered already."
        said += " It now has what you set." * bool(stored.replaced and not replaced)
    said += " A secret in it was masked." * stored.masked
    return said + " Commit its file to share it." * (scope == "team")


@in_a_thread
def pin(visit: Visit) -> str:
    pinned = visit["to"] != "off"
    what = _each(visit, lambda memory: storing.pin(visit.ctx, memory, pinned))
    return f"Pinned {what}, for every briefing." if pinned else f"Unpinned {what}."


@in_a_thread
def keep(visit: Visit) -> str:
    return f"Confirmed {_each(visit, partial(storing.confirm, visit.ctx))}."


async def drop(visit: Visit) -> str:
    """Unlike forgetting, this leaves the words in the history."""
    _drop_later(visit, await run_sync(_chosen, visit))
    return ""


async def review(visit: Visit) -> str:
    """Confirm the chosen suggestions, and drop the others that the page ``listed``."""
    others = [key for key in visit.fields.getlist("listed") if key not in visit.fields.getlist("key")]
    said = await keep(visit)
    found = await run_sync(lambda: list(map(visit.find, others)))
    _drop_later(visit, list(filter(None, found)))
    return said


async def mute(visit: Visit) -> str:
    muted = visit["to"] != "off"
    if id := visit["entry"]:
        history = visit.ctx.store.history
        await run_sync(history.mute if muted else history.unmute, id)
        what = "1 entry"
    else:
        what = await run_sync(_each, visit, lambda memory: storing.mute(visit.ctx, memory, muted))
    return f"Muted {what}. The model gets it only by asking." if muted else f"Unmuted {what}."


@in_a_thread
def allow(visit: Visit) -> str:
    rule, command = visit.memory(visit["key"]), visit["command"]
    storing.update(visit.ctx, rule, replace(rule, forbids=_without(rule.forbids, command)))
    return f"This rule no longer forbids {command}."


@in_a_thread
def uncorrect(visit: Visit) -> str:
    memory = visit.memory(visit["key"])
    storing.update(visit.ctx, memory, replace(memory, corrects=_without(memory.corrects, visit["exchange"])))
    return "That exchange is no longer marked as replaced. The memory stays."


@in_a_thread
def move(visit: Visit) -> str:
    """The field ``scope`` is global, team or project:PEER. Without a peer, no memory leaves its project."""
    scope, _, named = visit["scope"].partition(":")
    ctx = visit.context_of(named) if named else visit.ctx
    is_unclear = not named and visit.place in (ALL, GLOBAL)

    def moved(memory: Entry) -> None:
        is_foreign = memory.peer and visit.place_of(memory.peer) != visit.place_of(ctx.project.peer)
        if scope == "team" and is_foreign:
            fix = "Run `ovmem ui` in its own checkout to share it there."
            raise InputError(f"That memory belongs to {visit.name_of(memory.peer)}.", fix=fix)
        if scope == "project" and not named and (is_foreign or (is_unclear and memory.scope == "global")):
            raise InputError("Choose the project that it should move to.")
        peer = ctx.project.peer if scope == "project" else None
        storing.update(ctx, memory, replace(memory, peer=peer), scope=_scope(scope))

    what, project = _each(visit, moved), visit.name_of(ctx.project.peer)
    if scope == "team":
        return f"Moved {what} to the team of {project}. Commit to share."
    return f"Moved {what} to {'every project' if scope == 'global' else project}."


async def forget(visit: Visit) -> str:
    """What changes while the user can still undo is kept: it is no longer what they chose."""
    ctx, deletions = visit.ctx, visit.site.deletions
    if not (name := visit["session"] or visit["entry"]):
        memories = await run_sync(_chosen, visit)
        steps = [partial(_forget_memory, visit, memory) for memory in memories]
        deletions.add(counted(len(memories), "memory"), set(map(key_of, memories)), steps)
        return ""
    if visit["entry"]:
        entry = await visit.entry(name)
        what, ids = "1 diary entry" if entry.kind is Kind.DIARY else f"1 {entry.kind}", {entry.id}
        step = partial(forgetting.forget_entry, ctx, entry, EVERYTHING)
    elif ids := {exchange.id for exchange in await run_sync(ctx.store.history.exchanges, name)}:
        what, step = f"a session of {counted(len(ids), 'exchange')}", partial(_forget_session, ctx, name, ids)
    else:
        raise InputError("That session is no longer in the history.")
    if derived := await run_sync(memories_from, ctx, name):
        what += f", and {counted(len(derived), 'memory')} that came from it"
    deletions.add(what, {name, *ids, *map(key_of, derived)}, [step])
    return ""


def _drop_later(visit: Visit, memories: list[Entry]) -> None:
    rules = [memory for memory in memories if SUGGESTED in memory.tags]

    async def retire(rule: Entry) -> Forgotten:
        await run_sync(lambda: storing.retire(visit.here, _unchanged(visit, rule)))
        return Forgotten(rule)

    steps = [partial(retire, rule) for rule in rules]
    visit.site.deletions.add(counted(len(rules), "suggestion"), set(map(key_of, rules)), steps)


async def _forget_memory(visit: Visit, chosen: Entry) -> Forgotten:
    return await forgetting.forget_entry(visit.here, await run_sync(_unchanged, visit, chosen), EVERYTHING)


def _unchanged(visit: Visit, chosen: Entry) -> Entry:
    now = visit.find(key_of(chosen))
    if not now or (now.title, now.text) != (chosen.title, chosen.text):
        quoted = one_line(chosen.text, 60)
        raise InputError(f"“{quoted}” was changed or moved meanwhile, so it was left alone.")
    return now


async def _forget_session(ctx: Context, name: str, chosen: set[str]) -> Forgotten:
    if {exchange.id for exchange in await run_sync(ctx.store.history.exchanges, name)} - chosen:
        raise InputError("The session went on meanwhile, so it was left alone.")
    return await forgetting.forget_session(ctx, name)


async def undo(visit: Visit) -> str:
    visit.site.deletions.undo(visit["deletion"])
    return "Undone. Nothing was forgotten."


async def dismiss(visit: Visit) -> str:
    visit.site.deletions.dismiss(visit["deletion"])
    return ""


def _scope(name: str) -> str:
    if name not in SCOPES:
        raise InputError(f"{name!r} is not a scope.", fix=f"Use one of {', '.join(SCOPES)}.")
    return name


def _without(values: tuple[str, ...], unwanted: str) -> tuple[str, ...]:
    return tuple(value for value in values if value != unwanted)


def _chosen(visit: Visit) -> list[Entry]:
    if not (keys := dict.fromkeys(visit.fields.getlist("key"))):
        raise InputError("No memory is selected.")
    return list(map(visit.memory, keys))


def _each(visit: Visit, change: Callable[[Entry], object]) -> str:
    """Change the chosen memories, and say how many they were. One that fails holds up no other."""
    chosen, failures = _chosen(visit), []
    for memory in chosen:
        try:
            change(memory)
        except OvmemError as error:
            failures.append(error)
    if 0 < len(failures) < len(chosen):
        raise InputError(f"Changed {len(chosen) - len(failures)} of {len(chosen)}.", fix=str(failures[0]))
    if failures:
        raise failures[0]
    return counted(len(chosen), "memory")

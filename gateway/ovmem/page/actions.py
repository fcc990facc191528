"""What the page can change. Each action gives a sentence for the user."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from anyio.to_thread import run_sync

from ovmem.app import Context
from ovmem.errors import InputError, OvmemError
from ovmem.memories import forgetting, storing
from ovmem.memories.forgetting import Forgotten
from ovmem.model import LEARNED, PINNED, Entry
from ovmem.page.rendering import own_title
from ovmem.page.visit import ALL, EVERYTHING, GLOBAL, Visit, in_a_thread, key_of, version_of
from ovmem.store import browsing
from ovmem.text.plural import counted
from ovmem.text.typed import one_line

CONFIRMED = "confirmed"  # The tag of a learned rule that the user has reviewed.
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


@in_a_thread
def save(visit: Visit) -> str:
    text, title, scope = visit["text"].replace("\r\n", "\n"), visit["title"], _scope(visit["scope"])
    tags = (*visit["tags"].split(","), *([PINNED] if visit["pinned"] and scope != "team" else []))
    if not visit["key"]:
        stored = storing.write(visit.ctx, text, title=title, type=visit["type"], tags=tags, scope=scope)
        said = "Remembered." if stored.new else "That is remembered already."
    else:
        old = visit.find(visit["key"])
        if not old or version_of(old) != visit["version"]:
            raise ChangedMeanwhile(old)
        new = replace(old, text=text, title=title, type=visit["type"], tags=tags)
        stored, said = storing.update(visit.ctx, old, new, scope=scope), "Saved."
    said += " A secret in it was masked." * stored.masked
    return said + " Commit its file to share it." * (scope == "team")


@in_a_thread
def pin(visit: Visit) -> str:
    pinned = visit["to"] != "off"
    what = _each(visit, lambda memory: storing.pin(visit.ctx, memory, pinned))
    return f"Pinned {what}, for every briefing." if pinned else f"Unpinned {what}."


@in_a_thread
def keep(visit: Visit) -> str:
    def confirm(memory: Entry) -> None:
        tags = tuple(CONFIRMED if tag == LEARNED else tag for tag in memory.tags)
        storing.update(visit.ctx, memory, replace(memory, tags=tags))

    return f"Kept {_each(visit, confirm)}."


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
    ctx, wishes = visit.here, visit.site.wishes
    if name := visit["session"]:
        if not (exchanges := await run_sync(ctx.store.history.exchanges, name)):
            raise InputError("That session is no longer in the history.")
        ids = {exchange.id for exchange in exchanges}
        what = f"a session of {counted(len(ids), 'exchange')}"
        wishes.add(what, {name, *ids}, [partial(_forget_session, ctx, name, ids)])
    elif id := visit["exchange"]:
        if not (found := await run_sync(browsing.exchanges_with_ids, ctx.store.history, [id])):
            raise InputError("That exchange is no longer in the history.")
        wishes.add("1 exchange", {id}, [partial(forgetting.forget_entry, ctx, found[id].entry, EVERYTHING)])
    else:
        memories = await run_sync(_chosen, visit)
        steps = [partial(_forget_memory, visit, memory) for memory in memories]
        wishes.add(counted(len(memories), "memory"), set(map(key_of, memories)), steps)
    return ""


async def _forget_memory(visit: Visit, chosen: Entry) -> Forgotten:
    now = await run_sync(visit.find, key_of(chosen))
    if not now or (now.title, now.text) != (chosen.title, chosen.text):
        raise InputError(
            f"“{one_line(chosen.text, 60)}” was changed or moved meanwhile, so it was left alone."
        )
    return await forgetting.forget_entry(visit.here, now, EVERYTHING)


async def _forget_session(ctx: Context, name: str, chosen: set[str]) -> Forgotten:
    if {exchange.id for exchange in await run_sync(ctx.store.history.exchanges, name)} - chosen:
        raise InputError("The session went on meanwhile, so it was left alone.")
    return await forgetting.forget_session(ctx, name)


async def undo(visit: Visit) -> str:
    visit.site.wishes.undo(visit["wish"])
    return "Undone. Nothing was forgotten."


async def dismiss(visit: Visit) -> str:
    visit.site.wishes.dismiss(visit["wish"])
    return ""


def _scope(name: str) -> str:
    if name not in SCOPES:
        raise InputError(f"{name!r} is not a scope.", fix=f"Use one of {', '.join(SCOPES)}.")
    return name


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

"""What the page can change. Each action gives a sentence for the user."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from anyio.to_thread import run_sync

from ovmem.errors import InputError, OvmemError
from ovmem.memories import forgetting, storing
from ovmem.model import LEARNED, PINNED, Entry
from ovmem.page.visit import EVERYTHING, Visit, in_a_thread, key_of, version_of
from ovmem.store import browsing
from ovmem.text.plural import counted

CONFIRMED = "confirmed"  # The tag of a learned rule that the user has reviewed.
SCOPES = ("project", "global", "team")


class ChangedMeanwhile(InputError):
    def __init__(self, memory: Entry) -> None:
        fix = "Nothing was saved. Saving again replaces what it says now:"
        super().__init__("This memory was changed elsewhere while you were editing it.", fix=fix)
        said = f"{memory.title}\n\n{memory.text}\n\n{' · '.join((memory.type, *memory.tags))}"
        self.now = {"version": version_of(memory), "theirs": said}


@in_a_thread
def save(visit: Visit) -> str:
    text, title, scope = visit["text"].replace("\r\n", "\n"), visit["title"], _scope(visit)
    tags = (*visit["tags"].split(","), *([PINNED] if visit["pinned"] and scope != "team" else []))
    if not visit["key"]:
        stored = storing.write(visit.ctx, text, title=title, type=visit["type"], tags=tags, scope=scope)
        said = "Remembered." if stored.new else "That is remembered already."
    else:
        old = visit.find(visit["key"])
        if version_of(old) != visit["version"]:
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
    scope = _scope(visit)

    def moved(memory: Entry) -> None:
        peer = visit.ctx.project.peer if scope == "project" else None
        storing.update(visit.ctx, memory, replace(memory, peer=peer), scope=scope)

    what = _each(visit, moved)
    if scope == "team":
        return f"Moved {what} to the team. Commit to share."
    return f"Moved {what} to {'global' if scope == 'global' else visit.name_of(visit.ctx.project.peer)}."


async def forget(visit: Visit) -> str:
    ctx, wishes = visit.here, visit.site.wishes
    if name := visit["session"]:
        if not (exchanges := await run_sync(ctx.store.history.exchanges, name)):
            raise InputError("That session is no longer in the history.")
        hidden = {name, *(exchange.id for exchange in exchanges)}
        what = f"a session of {counted(len(exchanges), 'exchange')}"
        wishes.add(what, hidden, [partial(forgetting.forget_session, ctx, name)])
        return ""
    if id := visit["exchange"]:
        if not (found := await run_sync(browsing.exchanges_with_ids, ctx.store.history, [id])):
            raise InputError("That exchange is no longer in the history.")
        entries, hidden, what = [found[id].entry], {id}, "1 exchange"
    else:
        entries = await run_sync(_chosen, visit)
        turns = {entry.turn for entry in entries} - {""}
        hidden, what = {*map(key_of, entries), *turns}, counted(len(entries), "memory")
        if turns:
            what += " and the turn it came from" if len(entries) == 1 else " and the turns they came from"
    wishes.add(what, hidden, [partial(forgetting.forget_entry, ctx, entry, EVERYTHING) for entry in entries])
    return ""


async def undo(visit: Visit) -> str:
    visit.site.wishes.undo(visit["wish"])
    return "Undone. Nothing was forgotten."


async def dismiss(visit: Visit) -> str:
    visit.site.wishes.dismiss(visit["wish"])
    return ""


def _scope(visit: Visit) -> str:
    if visit["scope"] not in SCOPES:
        raise InputError(f"{visit['scope']!r} is not a scope.", fix=f"Use one of {', '.join(SCOPES)}.")
    return visit["scope"]


def _chosen(visit: Visit) -> list[Entry]:
    if not (keys := dict.fromkeys(visit.fields.getlist("key"))):
        raise InputError("No memory is selected.")
    return list(map(visit.find, keys))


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

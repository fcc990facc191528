"""Reads OpenCode's messages, which come as ``{info, parts}``."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime

from ovmem.hosts import said
from ovmem.hosts.interface import object_at, objects_at, text_at
from ovmem.hosts.json_lines import Entry
from ovmem.model import Message, Speaker
from ovmem.text.typed import own_words, shortened

EDITING_TOOLS = ("edit", "write", "multiedit")

# `opencode run` puts quotes around an argument that has spaces.
_QUOTED = re.compile(r'"((?:\\"|[^"])*+)"')
_FEEDBACK = re.compile(r"(?s)The user rejected .{0,200}?feedback:\s*(.+)")
_PLAN_APPROVED = re.compile(r"The plan at (.+\.md) has been approved")


def read(messages: object, *, subagent: bool = False, scripted: bool = False) -> tuple[list[Message], str]:
    """What was said, and the id up to which none needs reading again. A reply in progress waits."""
    entries = [each for each in objects_at(messages) if object_at(each, "info")]
    replies = [entry for entry in entries if entry["info"].get("role") == "assistant"]
    settled = entries
    if replies and not _time(replies[-1], "completed"):
        settled = entries[: entries.index(replies[-1])]
        entries = [entry for entry in entries if entry is not replies[-1]]
    root = text_at(replies[-1], "info", "path", "root") if replies else ""
    found: list[Message] = []
    for entry in entries:
        # A subagent's task was written by the model.
        if entry["info"].get("role") == "user" and not subagent:
            found.append(_prompt(entry, root, scripted))
        else:
            found += _reply(entry)
    return found, text_at(settled[-1], "info", "id") if settled else ""


def rewind(first: object) -> list[Message]:
    """For the first message that /undo took back, if there is one."""
    base = _base(object_at(first))
    return [said.rewind(replace(base, at=None), base.id)] if first else []


def is_script(permission: object) -> bool:
    """Whether `opencode run` began a session with these rules: it denies whatever would wait for a person."""
    denied = {text_at(rule, "permission") for rule in objects_at(permission) if rule.get("action") == "deny"}
    return {"question", "plan_enter"} <= denied


def memory_calls(entries: list[Entry]) -> dict[str, str]:
    """As ``Past.memory_calls``. Four-mem's one tool has a mode."""
    found: dict[str, str] = {}
    for entry in entries:
        for call in _calls(entry):
            tool, given = text_at(call, "tool"), object_at(call, "state", "input")
            if tool == "memory":
                tool = {"add": "memory_store", "forget": "memory_forget"}.get(text_at(given, "mode"), "")
            found |= said.memory_call(_base(entry).id, tool, {"text": given.get("content")} | given)
    return found


def typed(parts: object) -> str:
    """What a person typed. For a custom command the shim has noted that beside the template."""
    commands = (text_at(part, "metadata", "typed") for part in objects_at(parts))
    return shortened(own_words(next(filter(None, commands), None) or _text(parts)))


def _text(parts: object) -> str:
    """Without the synthetic parts: recalled memories, attached files and the host's own prompts."""
    text = "\n".join(
        part["text"]
        for part in objects_at(parts)
        if part.get("type") == "text" and isinstance(part.get("text"), str)
        if not (part.get("synthetic") or part.get("ignored"))
    )
    quoted = _QUOTED.fullmatch(text.strip())
    return quoted[1].replace('\\"', '"') if quoted and " " in text else text


def _base(entry: Entry) -> Message:
    """A fork gives the messages new ids, but keeps their times, so ours are made from those."""
    info, text, at = object_at(entry, "info"), _text(entry.get("parts")), _time(entry, "created")
    key = f"{at or info.get('id')} {info.get('role')} {text}"
    id = "oc:" + hashlib.sha256(key.encode(errors="replace")).hexdigest()[:24]
    return Message(id, Speaker.ASSISTANT, text, at, worktree=text_at(info, "path", "cwd"))


def _prompt(entry: Entry, root: str, scripted: bool) -> Message:
    base = _base(entry)
    if words := typed(entry.get("parts")):
        return replace(base, speaker=Speaker.USER, text=words, typed=not scripted)
    approved = _PLAN_APPROVED.match(text_at(next(iter(objects_at(entry, "parts")), None), "text"))
    plan = approved and said.plan_in(os.path.join(root, approved[1]))
    return said.plan(base, plan) if plan else said.by_host(base)


def _reply(entry: Entry) -> Iterator[Message]:
    base = _base(entry)
    if entry["info"].get("summary") is True:  # On a user's message it is an object, and means something else.
        yield replace(base, speaker=Speaker.COMPACTION)
        return
    calls = _calls(entry)
    named = {text_at(call, "state", "input", "filePath"): call.get("tool") for call in calls}
    read = [path for path, tool in named.items() if tool not in EDITING_TOOLS]
    edited = [path for path, tool in named.items() if tool in EDITING_TOOLS]
    patched = (file for call in calls for file in objects_at(call, "state", "metadata", "files"))
    edited += (text_at(file, name) for file in patched for name in ("filePath", "movePath"))
    yield replace(base, read=tuple(filter(None, read)), edited=tuple(filter(None, edited)))
    for number, call in enumerate(calls):
        result, state = replace(base, id=f"{base.id}-result-{number}"), call.get("state")
        if isinstance(status := object_at(state, "metadata").get("exit"), int):
            command, output = text_at(state, "input", "command"), text_at(state, "output")
            yield said.command_result(result, command, output, failed=status != 0)
        else:
            feedback = _FEEDBACK.match(text_at(state, "error"))
            yield from said.asides(result, feedback[1] if feedback else "", answers=_answers(state))


def _answers(state: object) -> Iterator[said.Answer]:
    answers = object_at(state, "metadata").get("answers")
    questions = objects_at(state, "input", "questions")
    for asked, answer in zip(questions, answers if isinstance(answers, list) else (), strict=False):
        if isinstance(answer, list):
            labels = [text_at(option, "label") for option in objects_at(asked, "options")]
            yield said.Answer(text_at(asked, "question"), ", ".join(map(str, answer)), labels)


def _calls(entry: Entry) -> list[Entry]:
    return [part for part in objects_at(entry, "parts") if part.get("type") == "tool"]


def _time(entry: Entry, moment: str) -> str | None:
    try:
        return datetime.fromtimestamp(entry["info"]["time"][moment] / 1000, UTC).isoformat()
    except (KeyError, TypeError, ValueError, OverflowError, OSError):
        return None

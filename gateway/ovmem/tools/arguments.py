"""Each tool's description and arguments, and how four-mem's ``memory`` tool maps to ours.

They are schemas of pydantic's core, which loads in a fifth of the time that its models take.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, get_args

from pydantic_core import core_schema as core

from ovmem.errors import InputError
from ovmem.model import MemoryType, Scope

Arguments = core.TypedDictSchema


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _split(value: object) -> object:
    """Some clients send a list as its JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        return [tag.strip(" \"'") for tag in value.strip().strip("[]").split(",")]
    return value.split(",") if isinstance(value, str) else value


def _listed(value: object) -> object:
    """A command may hold a comma, so a lone string is one command."""
    return [value] if isinstance(value, str) and not value.lstrip().startswith("[") else _split(value)


def _joined(value: object) -> object:
    return ",".join(map(str, tags)) if isinstance(tags := _split(value), list) else value


def _one_of(*words: str) -> core.CoreSchema:
    return core.no_info_before_validator_function(_lower, core.literal_schema(list(words)))


def _described(description: str) -> dict[str, object]:
    return {"pydantic_js_updates": {"description": description}} if description else {}


def _needed(schema: core.CoreSchema, description: str = "") -> core.TypedDictField:
    return core.typed_dict_field(schema, metadata=_described(description))


def _optional(schema: core.CoreSchema, description: str = "", default: object = None) -> core.TypedDictField:
    schema = core.with_default_schema(core.nullable_schema(schema), default=default)
    return core.typed_dict_field(schema, required=False, metadata=_described(description))


def _tool(
    description: str, extra: core.ExtraBehavior = "forbid", /, **fields: core.TypedDictField
) -> Arguments:
    return core.typed_dict_schema(fields, extra_behavior=extra, metadata=_described(description))


_TEXT = core.str_schema()
_WORDS = core.str_schema(strip_whitespace=True, min_length=1)
_TYPE = _one_of(*get_args(MemoryType))
_REACH = _optional(
    _one_of("project", "global", "team", "all"),
    "project (the default) includes global and team memories; all adds other projects",
)

RECALL = _tool(
    "Search stored memories and past sessions."
    " The query may be an id or a URI (read whole), a commit, PR 412, a session's id or path:line.",
    query=_needed(_WORDS),
    limit=_optional(core.int_schema(ge=1, le=100)),
    scope=_REACH,
    since=_optional(_TEXT, "A date or a period, such as 2026-12-01 or last week"),
    until=_optional(_TEXT, "Likewise"),
)
STORE = _tool(
    "Save one decision, pattern, fact, preference or error fix for later sessions. Secrets are masked.",
    text=_needed(core.str_schema(min_length=1), "Complete in itself, with the reason where there is one"),
    title=_optional(core.str_schema(max_length=500)),
    type=_optional(_TYPE, "fact by default"),
    tags=_optional(core.no_info_before_validator_function(_split, core.list_schema(_TEXT, max_length=50))),
    scope=_optional(
        _one_of(*get_args(Scope)),
        "project by default; global is for what holds in every project;"
        " team writes a file in the repository, only if the user asks to share it",
    ),
    replaces=_optional(_TEXT, "The id or URI of a memory or past exchange that is no longer true"),
    forbids=_optional(
        core.no_info_before_validator_function(_listed, core.list_schema(_TEXT, max_length=50)),
        'Starts of shell commands that the user\'s rule bans, such as "git push --force"',
    ),
)
FORGET = _tool(
    "Delete a memory or a past exchange by its id, or a memory by its uri."
    " A query deletes only what says just that, or lists candidates.",
    id=_optional(_WORDS),
    uri=_optional(_WORDS),
    query=_optional(_WORDS),
    scope=_REACH,
    mute=_optional(core.bool_schema(), "true keeps the entry but never gives it unasked; false undoes that"),
)
LIST = _tool(
    "List the stored memories, newest first.",
    scope=_REACH,
    type=_optional(_TYPE),
    tag=_optional(core.str_schema(strip_whitespace=True, to_lower=True)),
    limit=_optional(core.int_schema(ge=1), default=20),
)
DIARY = _tool(
    "Read the diary: what each session asked, how it ended, its files, commits and pull requests.",
    date=_optional(_TEXT, "today (default), yesterday, last week, YYYY-MM-DD or DATE..DATE"),
    scope=_REACH,
)
HEALTH = _tool("Say whether memory works, and what to do if it does not.")
FOUR_MEM = _tool(
    "Long-term memory. add: content, title, type, tags, scope. search: query. get, forget: memoryId.\n"
    "list: limit. diary: date.",
    "ignore",  # As four-mem does.
    mode=_optional(_one_of("add", "search", "list", "forget", "get", "diary", "help"), default="help"),
    title=_optional(_TEXT),
    content=_optional(_TEXT),
    type=_optional(_TEXT, "decision, pattern, fact, preference or error"),
    tags=_optional(core.no_info_before_validator_function(_joined, _TEXT), "Separated by commas"),
    scope=_optional(_TEXT, "project (the default) or global"),
    query=_optional(_TEXT),
    limit=_optional(core.int_schema()),
    memoryId=_optional(_TEXT),
    date=_optional(_TEXT, "YYYY-MM-DD"),
)


FOUR_MEM_HELP = """\
add     content; optionally title, type (decision, pattern, fact, preference, error), tags, scope
search  query; optionally limit, scope
list    optionally limit, type, scope
get     memoryId
forget  memoryId
diary   optionally date (a day or a period)
scope is project (the default) or global."""


def from_four_mem(given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """One of our tools and its arguments. Models fill in what a mode does not use, so empty means unset."""

    def needed(name: str) -> str:
        value: str | None = given[name]
        if not value or value.isspace():
            raise InputError(f"The mode {given['mode']} needs {name}.")
        return value

    scope, kind = given["scope"] or None, (given["type"] or "").strip().lower() or None
    match given["mode"]:
        case "add":
            # four-mem takes any word for a type. One that is not ours is kept as a tag.
            known = kind in get_args(MemoryType)
            tags = ",".join(filter(None, (given["tags"], None if known else kind)))
            fields = {"title": given["title"], "type": kind if known else None, "tags": tags, "scope": scope}
            return "memory_store", {"text": needed("content"), **fields}
        case "search":
            query = needed("query")
            return "memory_recall", {"query": query, "limit": min(given["limit"] or 10, 100), "scope": scope}
        case "list":
            return "memory_list", {"limit": given["limit"] or None, "type": kind, "scope": scope}
        case "get":
            return "memory_recall", {"query": needed("memoryId").strip()}
        case "forget":
            return "memory_forget", {"id": needed("memoryId")}
    return "memory_diary", {"date": given["date"] or None, "scope": scope}

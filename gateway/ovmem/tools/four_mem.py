"""four-mem's ``memory`` tool, put in terms of ours, so that instructions written for it keep working."""

from collections.abc import Mapping
from typing import Any, get_args

from ovmem.errors import InputError
from ovmem.model import MemoryType

HELP = """\
add     content; optionally title, type (decision, pattern, fact, preference, error), tags, scope
search  query; optionally limit, scope
list    optionally limit, type, scope
get     memoryId
forget  memoryId
diary   optionally date (a day or a period)
scope is project (the default) or global."""


def translate(given: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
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

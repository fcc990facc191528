"""Each tool's arguments. A model's docstring is the tool's description."""

import json
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from ovmem.model import MemoryType, Scope


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _split(value: object) -> object:
    """Some clients send a list as its JSON text."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        return [tag.strip(" \"'") for tag in value.strip().strip("[]").split(",")]
    return value.split(",") if isinstance(value, str) else value


def _joined(value: object) -> object:
    return ",".join(map(str, tags)) if isinstance(tags := _split(value), list) else value


Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Type = Annotated[MemoryType, BeforeValidator(_lower)]
Place = Annotated[Scope, BeforeValidator(_lower)]
Reach = Annotated[
    Literal["project", "global", "team", "all"] | None,
    BeforeValidator(_lower),
    Field(description="project (the default) includes global and team memories; all adds other projects"),
]


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)


class Recall(Arguments):
    """Search long-term memory, best match first. Give a memory's id or URI as the query to read it whole."""

    query: Words
    limit: int | None = Field(None, ge=1, le=100)
    scope: Reach = None


class Store(Arguments):
    """Save one decision, pattern, fact, preference or error fix for later sessions. Secrets are masked."""

    text: str = Field(min_length=1, description="Complete in itself, with the reason where there is one")
    title: str | None = Field(None, max_length=500)
    type: Type | None = Field(None, description="fact by default")
    tags: Annotated[list[str] | None, BeforeValidator(_split), Field(max_length=50)] = None
    scope: Place | None = Field(
        None,
        description="project by default; global is for what holds in every project;"
        " team writes a file in the repository, only if the user asks to share it",
    )
    replaces: str | None = Field(
        None,
        description="The id or URI of a memory that this one makes obsolete; the rest is kept",
    )


class Forget(Arguments):
    """Delete a memory, by id or uri. A query deletes only what says just that, or lists candidates."""

    id: Words | None = None
    uri: Words | None = None
    query: Words | None = None
    scope: Reach = None


class List(Arguments):
    """List the stored memories, newest first."""

    scope: Reach = None
    type: Type | None = None
    limit: int = Field(20, ge=1)


class Diary(Arguments):
    """Read one day of the diary: what each session asked, how it ended, and which files it touched."""

    date: str | None = Field(None, description="YYYY-MM-DD or yesterday; today by default")
    scope: Reach = None


class Health(Arguments):
    """Say whether memory works, and what to do if it does not."""


class FourMem(Arguments):
    """Long-term memory. add: content, title, type, tags, scope. search: query. get, forget: memoryId.
    list: limit. diary: date."""

    model_config = ConfigDict(extra="ignore")  # As four-mem does.

    mode: Annotated[
        Literal["add", "search", "list", "forget", "get", "diary", "help"], BeforeValidator(_lower)
    ] = "help"
    title: str | None = None
    content: str | None = None
    type: str | None = Field(None, description="decision, pattern, fact, preference or error")
    tags: Annotated[str | None, BeforeValidator(_joined)] = Field(None, description="Separated by commas")
    scope: str | None = Field(None, description="project (the default) or global")
    query: str | None = None
    limit: int | None = None
    memory_id: str | None = Field(None, alias="memoryId")
    date: str | None = Field(None, description="YYYY-MM-DD")

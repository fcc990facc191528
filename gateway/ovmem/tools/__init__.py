"""Our own MCP tools."""

from typing import Any, NamedTuple


class Result(NamedTuple):
    """The answer of a tool or a command."""

    text: str
    data: dict[str, Any]  # For --json.
    failed: bool = False

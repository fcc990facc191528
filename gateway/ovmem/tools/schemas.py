"""Makes ``schemas.json``, so that the handshake need not load pydantic: python -m ovmem.tools.schemas"""

import json
from pathlib import Path
from typing import Any

from mcp import types
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from ovmem.tools.handlers import SHIM_TOOLS, TOOLS, Tool

FILE = Path(__file__).with_suffix(".json")


class _Brief(GenerateJsonSchema):
    """Every word of a schema is sent to the model, and some clients cannot read ``anyOf``."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return (
            super().default_schema(schema) if schema.get("default") else self.generate_inner(schema["schema"])
        )


def render() -> str:
    lists = {"tools": _described(TOOLS), "shim": _described(SHIM_TOOLS)}
    return json.dumps(lists, indent=1, sort_keys=True) + "\n"


def _described(named: dict[str, Tool]) -> list[dict[str, Any]]:
    tools: list[dict[str, Any]] = []
    for name, tool in named.items():
        schema = _Brief().generate(tool.arguments)
        hints = {"readOnlyHint": tool.read_only, "destructiveHint": tool.destructive, "openWorldHint": False}
        described = {
            "name": name,
            "description": schema.pop("description"),
            "inputSchema": schema,
            "annotations": hints,
        }
        tools.append(types.Tool.model_validate(described).model_dump(by_alias=True, exclude_none=True))
    return tools


if __name__ == "__main__":
    FILE.write_text(render(), encoding="utf-8")

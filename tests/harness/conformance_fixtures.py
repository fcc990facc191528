"""A stand-in's /mcp with the tools, resources and prompts that the conformance suite asks a server for.

::

    server.mcp = Fixtures(server)
"""

import json
import queue
import uuid
from collections import defaultdict

from tests.harness.gateway import DEADLINE_S
from tests.harness.loopback import Reply, Request
from tests.harness.standin_mcp import Mcp, _event, tool

BYTES = "AAECAw=="


def text(words: str) -> dict:
    return {"type": "text", "text": words}


def embedded(uri: str) -> dict:
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Embedded."}}


def form(**properties: dict) -> tuple[str, dict]:
    schema = {"type": "object", "properties": properties}
    return "elicitation/create", {"message": "Fill this in.", "requestedSchema": schema}


IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
CHOICES = {"type": "string", "enum": ["option1", "option2", "option3"]}
TITLED = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
CONTENT = {
    "test_simple_text": [text("Plain.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Mixed."), IMAGE, embedded("test://mixed-content-resource")],
    "test_error_handling": [text("It failed.")],
    "test_tool_with_logging": [text("Logged.")],
    "test_tool_with_progress": [text("Finished.")],
    "test_reconnection": [text("Still here.")],
    "test_mirrored": [text("Mirrored.")],
}
QUESTIONS = {
    "test_sampling": (
        "sampling/createMessage",
        {"messages": [{"role": "user", "content": text("Say something.")}], "maxTokens": 100},
    ),
    "test_elicitation": form(username={"type": "string"}, email={"type": "string"}),
    "test_elicitation_sep1034_defaults": form(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "test_elicitation_sep1330_enums": form(
        untitledSingle=CHOICES,
        titledSingle={"type": "string", "oneOf": TITLED},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["1", "2", "3"]},
        untitledMulti={"type": "array", "items": CHOICES},
        titledMulti={"type": "array", "items": {"anyOf": TITLED}},
    ),
}
SCHEMA_2020 = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "address", "type": "object"}},
    "allOf": [{"anyOf": [{"required": ["address"]}, {"required": []}]}],
    "if": {"required": ["address"]},
    "then": {"minProperties": 1},
    "else": {"maxProperties": 0},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}
MIRRORED = {"type": "string", "x-mcp-header": "Region"}
PROMPTS = {
    "test_simple_prompt": lambda _: text("A prompt."),
    "test_prompt_with_arguments": lambda given: text(json.dumps(given)),
    "test_prompt_with_embedded_resource": lambda given: embedded(given["resourceUri"]),
    "test_prompt_with_image": lambda _: IMAGE,
}


class Fixtures(Mcp):
    def __init__(self, server):
        super().__init__(server)
        self.tools = {name: tool(name, True) for name in CONTENT | QUESTIONS}
        self.tools["2020"] = tool("json_schema_2020_12_tool", True) | {"inputSchema": SCHEMA_2020}
        self.tools["test_mirrored"]["inputSchema"]["properties"]["region"] = MIRRORED
        self._answers = defaultdict(queue.SimpleQueue)

    def answer(self, request: Request) -> Reply:
        if request.method == "POST" and "method" not in request.json:
            self._answers[request.json["id"]].put(request.json)
            return Reply(202)
        params = request.json.get("params", {})
        if "nonexistent" in params.get("uri", ""):
            return self._reply(
                request, error={"code": -32602, "message": "Not found.", "data": {"uri": params["uri"]}}
            )
        result = _result(request.rpc, params)
        return super().answer(request) if result is None else self._reply(request, result=result)

    def _call(self, request: Request) -> Reply:
        return Reply(200, self._events(request), {"Content-Type": "text/event-stream"})

    def _events(self, request: Request):
        params = request.json["params"]
        name, content = params["name"], CONTENT.get(params["name"])
        for step in (0, 50, 100):
            if name == "test_tool_with_logging":
                yield _event(method="notifications/message", params={"level": "info", "data": f"At {step}."})
            if name == "test_tool_with_progress":
                progress = {"progressToken": params["_meta"]["progressToken"], "progress": step, "total": 100}
                yield _event(method="notifications/progress", params=progress)
        if name in QUESTIONS:
            answers = self._answers[id := uuid.uuid4().hex]
            yield _event(id=id, method=QUESTIONS[name][0], params=QUESTIONS[name][1])
            content = [text(json.dumps(answers.get(timeout=DEADLINE_S)["result"]))]
        yield _event(id=request.json["id"], result={"content": content, "isError": "error" in name})


def _result(method: str | None, params: dict) -> dict | None:
    match method:
        case "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe":
            return {}
        case "completion/complete":
            return {"completion": {"values": ["one"]}}
        case "resources/list":
            return {"resources": [{"uri": "test://static-text", "name": "text", "description": "A text."}]}
        case "resources/templates/list":
            return {"resourceTemplates": []}
        case "resources/read":
            body = {"blob": BYTES} if "binary" in params["uri"] else {"text": f"From {params['uri']}"}
            return {"contents": [{"uri": params["uri"], "mimeType": "text/plain", **body}]}
        case "prompts/list":
            return {"prompts": [{"name": name, "description": "A prompt."} for name in PROMPTS]}
        case "prompts/get" if params["name"] in PROMPTS:
            return {
                "messages": [{"role": "user", "content": PROMPTS[params["name"]](params.get("arguments"))}]
            }
    return None

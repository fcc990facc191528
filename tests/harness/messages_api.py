"""A scripted Messages API, which records what a host sends to the model.

::

    api.scripts["look"] = [{"tool": "Read", "input": {"file_path": "/x"}}, {"text": "done"}]
    claude.ask("hi [[look]]")
    assert "needle" in json.dumps(api.turns[-1]["messages"])

The newest user text that holds ``[[name]]`` selects a script. The step played is the number of assistant
messages after that text, so subagents, retries and resumed sessions need no state here. With no script,
past its end, or for a side call that offers no tools, the reply is "ok".

It is also the hosts' proxy: a request for anywhere else is refused, and listed in ``refused``.
"""

import json
import re
import uuid

from tests.harness.loopback import Reply, Request, Server


class MessagesApi(Server):
    def __init__(self):
        super().__init__()
        self.scripts: dict[str, list[dict]] = {}

    @property
    def turns(self) -> list[dict]:
        """The bodies of the agent loop's requests, without side calls such as titles."""
        bodies = (request.json for request in self.seen(lambda request: request.path == "/v1/messages"))
        return [body for body in bodies if body.get("tools")]

    @property
    def refused(self) -> list[str]:
        return [request.target for request in self.requests if not request.target.startswith("/")]

    def answer(self, request: Request) -> Reply:
        if request.path == "/v1/messages/count_tokens":
            return Reply.of({"input_tokens": len(request.body) // 4})
        if request.path != "/v1/messages":
            return Reply(404 if request.target.startswith("/") else 403)
        message = _message(request.json["model"], self._step(request.json))
        if not request.json.get("stream"):
            return Reply.of(message)
        events = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in _events(message))
        return Reply(200, events.encode(), {"Content-Type": "text/event-stream"})

    def _step(self, body: dict) -> dict:
        played = 0
        for message in reversed(body["messages"] if body.get("tools") else []):
            played += message["role"] == "assistant"
            names = re.findall(r"\[\[([\w-]+)\]\]", _text(message)) if message["role"] == "user" else []
            if scripts := [self.scripts[name] for name in names if name in self.scripts]:
                return scripts[-1][played] if played < len(scripts[-1]) else {}
        return {}


def _text(message: dict) -> str:
    content = message["content"]
    return content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)


def _message(model: str, step: dict) -> dict:
    block = {"type": "text", "text": step.get("text", "ok")}
    if "tool" in step:
        id = f"toolu_{uuid.uuid4().hex[:24]}"
        block = {"type": "tool_use", "id": id, "name": step["tool"], "input": step.get("input", {})}
    return {
        "id": f"msg_{uuid.uuid4().hex[:24]}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": "tool_use" if "tool" in step else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 100, "output_tokens": 5},
    }


def _events(message: dict) -> list[dict]:
    [block] = message["content"]
    if block["type"] == "tool_use":
        start = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    return [
        {"type": "message_start", "message": message | {"content": [], "stop_reason": None}},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": message["usage"]},
        {"type": "message_stop"},
    ]

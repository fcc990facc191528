"""The real Codex in a scratch home, the scripted Responses API that it talks to, and its transcripts.

::

    codex.api.scripts["look"] = [{"tool": "exec_command", "input": {"cmd": "ls"}}, {"text": "done"}]
    sent = codex.ask("hi [[look]]", cwd=project)  # The conversation that the model got, as JSON.

Scripts are chosen as in messages_api.py. A step for an MCP tool also has its ``namespace``, a string as
``input`` calls a free-form tool, and ``hang`` never answers. The API is Codex's proxy too, and refuses
its requests to its maker.
"""

import json
import os
import re
import shutil
import uuid
from datetime import UTC, datetime
from pathlib import Path

from tests.harness.home import Home
from tests.harness.hosts import Host
from tests.harness.loopback import Reply, Request, Server
from tests.harness.transcript import Transcript

CONFIG = """\
# Mine.
model = "gpt-5.5"
model_provider = "scripted"
sandbox_mode = "danger-full-access"
approval_policy = "never"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[features]
apps = false
plugins = false
remote_plugin = false
shell_snapshot = false
daemon_auto_start = false  # Or a shared server is left running.
daemon_updates = false

[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
request_max_retries = 0
stream_max_retries = 0

[projects.{project}]
trust_level = "trusted"
"""


class ResponsesApi(Server):
    def __init__(self):
        super().__init__()
        self.scripts: dict[str, list[dict]] = {}

    @property
    def turns(self) -> list[dict]:
        return [request.json for request in self.seen("/v1/responses")]

    def answer(self, request: Request) -> Reply:
        if request.target != "/v1/responses":
            return Reply(404 if request.target.startswith("/") else 403)
        if (step := self._step(request.json["input"])).get("hang"):
            request.wait()
        key = uuid.uuid4().hex[:24]
        usage = {"input_tokens": 100, "output_tokens": 5, "total_tokens": 105}
        events = [
            {"type": "response.created", "response": {"id": key}},
            {"type": "response.output_item.done", "item": _item(step, key)},
            {"type": "response.completed", "response": {"id": key, "usage": usage}},
        ]
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return Reply(200, stream.encode(), {"Content-Type": "text/event-stream"})

    def _step(self, items: list[dict]) -> dict:
        """Only the newest prompt counts, so that one which got no reply is not played again."""
        played = 0
        for item in reversed(items):
            played += item.get("role") == "assistant" or item.get("type", "").endswith("_call")
            if item.get("role") == "user":
                named = re.search(r"\[\[([\w-]+)\]\]", json.dumps(item["content"]))
                steps = self.scripts.get(named[1], []) if named else []
                return steps[played] if played < len(steps) else {}
        return {}


def _item(step: dict, key: str) -> dict:
    if "tool" not in step:
        content = [{"type": "output_text", "text": step.get("text", "ok")}]
        return {"type": "message", "id": f"msg_{key}", "role": "assistant", "content": content}
    call = {"call_id": f"call_{key}", "name": step["tool"], "namespace": step.get("namespace")}
    if isinstance(step["input"], str):
        return {"type": "custom_tool_call", **call, "input": step["input"]}
    return {"type": "function_call", **call, "arguments": json.dumps(step["input"])}


class Codex(Host):
    def __init__(self, home: Home, api: ResponsesApi, project: Path):
        super().__init__("codex", home, api)
        config = CONFIG.format(url=api.url, project=json.dumps(str(project)))
        self.config = home.write(".codex/config.toml", config)
        path = home.env["PATH"] + os.pathsep + os.path.dirname(shutil.which("node"))
        self.env |= {"OPENAI_API_KEY": "made-up-key-for-offline-tests", "PATH": path}

    def ask(self, prompt: str, *options: str, cwd: Path, trusting: bool = True) -> str:
        """With ``trusting``, hooks run though nobody has approved them."""
        flags = ["--skip-git-repo-check", *["--dangerously-bypass-hook-trust"] * trusting]
        done = self.run("exec", *flags, *options, prompt, cwd=cwd)
        assert done.returncode == 0 and not re.search("hook: .* Failed", done.stderr), done.stderr
        return json.dumps(self.api.turns[-1]["input"], ensure_ascii=False)

    def app_server(self, cwd: Path):
        """What its TUI and its editor extension drive."""
        server = self.home.serve(cwd, self.env, command=[self.program, "app-server"], initialize=False)
        server.request("initialize", {"clientInfo": {"name": "test", "version": "1"}})
        server.notify("initialized")
        return server


def listed_hooks(server, project):
    [found] = server.request("hooks/list", {"cwds": [str(project)]})["result"]["data"]
    assert not found["warnings"] and not found["errors"]
    return found["hooks"]


def approve_as_the_user(server, project):
    """What "Hooks need review" does."""
    answers = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in listed_hooks(server, project)}
    edit = {"keyPath": "hooks.state", "value": answers, "mergeStrategy": "upsert"}
    assert "result" in server.request("config/batchWrite", {"edits": [edit], "reloadUserConfig": True})


class Rollout(Transcript):
    """Writes a transcript as Codex does. A subagent's has a ``parent``."""

    def __init__(self, home: Home, cwd: Path, parent: "Rollout | None" = None, **header):
        self.home, self.thread = home, str(uuid.uuid4())
        super().__init__(home.path / f".codex/sessions/2027/01/02/rollout-{self.thread}.jsonl", cwd)
        self.session_id = parent.session_id if parent else self.thread
        spawned = parent and {"subagent": {"thread_spawn": {"parent_thread_id": parent.thread}}}
        ids = {"id": self.thread, "session_id": self.session_id}
        header = ids | {"source": spawned or "cli", "history_mode": "paginated"} | header
        self.ordinal = 0
        self.line("session_meta", cwd=str(cwd), **header)

    def user(self, text: str) -> None:
        self.item("UserMessage", content=[{"type": "text", "text": text}])

    def assistant(self, text: str) -> None:
        self.item("AgentMessage", content=[{"type": "Text", "text": text}])

    def command(self, command: str, output: str = "", status: int = 0) -> str:
        how = {"command": ["/bin/bash", "-lc", command], "cwd": self.cwd.as_uri(), "parsed_cmd": []}
        return self.item("CommandExecution", **how, aggregated_output=output, exit_code=status)

    def call(self, tool: str, output: str, **arguments) -> None:
        """As the older layout has it."""
        id = str(uuid.uuid4())
        self.line(
            "response_item", type="function_call", call_id=id, name=tool, arguments=json.dumps(arguments)
        )
        self.line("response_item", type="function_call_output", call_id=id, output=output)

    def bookkeeping(self, text: str) -> None:
        self.line(
            "response_item", type="message", role="user", content=[{"type": "input_text", "text": text}]
        )

    def fork(self) -> "Rollout":
        """It copies nothing."""
        base = {"thread_id": self.thread, "end_ordinal_exclusive": self.ordinal}
        return Rollout(self.home, self.cwd, forked_from_id=self.thread, history_base=base)

    def item(self, kind: str, /, **fields) -> str:
        id = str(uuid.uuid4())
        self.line("event_msg", type="item_completed", turn_id="t", item={"type": kind, "id": id, **fields})
        return id

    def line(self, kind: str, /, **payload) -> None:
        at = datetime.now(UTC).isoformat()
        self.append({"timestamp": at, "ordinal": self.ordinal, "type": kind, "payload": payload})
        self.ordinal += 1

"""Plays conversations to ovmem in this process as Claude Code would, with the hooks of hooks/hooks.json."""

import html
import json
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from benchmarks.made_history import share_model
from ovmem.model import SUGGESTED
from ovmem.store.embedder import MAX_TOKENS, Model
from tests.harness import agent, installs
from tests.harness.agent import Agent
from tests.harness.gateway import context_of
from tests.harness.home import Home
from tests.harness.transcript import Transcript

HOOKS = json.loads((installs.ROOT / "hooks/hooks.json").read_text(encoding="utf-8"))["hooks"]
_PLACEHOLDER = re.compile(r"\$\{([\w.]+)\}")
_vectors = {}


@contextmanager
def default_home(path: Path, *, model: bool) -> Iterator[Home]:
    """A scratch home at default settings. A text is embedded once for all such homes."""
    embed = Model.embed

    def embed_once(self: Model, text: str, max_tokens: int = MAX_TOKENS):
        if (text, max_tokens) not in _vectors:
            _vectors[text, max_tokens] = embed(self, text, max_tokens)
        return _vectors[text, max_tokens].copy()

    with Home(path) as home:
        if model:
            del home.env["OPENVIKING_SEMANTIC"]
            home.env |= installs.download_env()
            share_model(home.openviking / "ovmem")
        with mock.patch.object(Model, "embed", embed_once), mock.patch("os.environ", home.env):
            yield home


def import_all(home: Home, project: Path) -> None:
    """Import the home's transcripts and delete them, as the host does after 30 days."""
    done = home.command("import", "--all", "--yes", cwd=project)
    if done.returncode:
        raise SystemExit(done.stdout + done.stderr)
    for path in home.path.glob(".claude/projects/*/*.jsonl"):
        path.unlink()


@contextmanager
def asking(home: Home, project: Path) -> Iterator[Agent]:
    """With the index complete and capture off, so that one question is not the next one's past."""
    home.env["OPENVIKING_AUTO_CAPTURE"] = "false"
    with Agent(home) as ovmem:
        complete_index(ovmem, project)
        yield ovmem


def complete_index(ovmem: Agent, project: Path) -> None:
    """Do now what a gateway does in the background between two turns."""
    ovmem.app.context(str(project)).store.complete()


def plain(text: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", html.unescape(text)).casefold()


class Session(agent.Session):
    """One conversation. ``given`` collects all that the hooks gave the model, in order."""

    def __init__(self, ovmem: Agent, transcript: Transcript, start: datetime | None = None):
        super().__init__(ovmem, transcript)
        self.given: list[str] = []
        self._clock = start or datetime.now(UTC)

    def play(self, turn: dict) -> None:
        """A turn of the user's words, any steps, and the assistant's reply."""
        self.submit(turn["user"])
        for step in turn.get("steps", ()):
            self.step(step)
        self.transcript.assistant(turn["assistant"], timestamp=self._tick())
        self.fire("Stop", last_assistant_message=turn["assistant"])

    def submit(self, prompt: str) -> str:
        """Gives what the model got with the prompt."""
        # The host writes a prompt to the transcript only after its hook has answered.
        context = self.fire("UserPromptSubmit", prompt=prompt)
        self.transcript.user(prompt, timestamp=self._tick())
        self._attach("UserPromptSubmit", context)
        return context

    def step(self, step: dict) -> None:
        id, name, arguments = f"toolu_{uuid.uuid4().hex}", step["tool"], dict(step["input"])
        if "file_path" in arguments:
            arguments["file_path"] = str(self.transcript.cwd / arguments["file_path"])
        call = {"tool_name": name, "tool_input": arguments, "tool_use_id": id}
        use = {"type": "tool_use", "id": id, "name": name, "input": arguments}
        self.transcript.assistant([use], timestamp=self._tick())
        self._attach("PreToolUse", self.fire("PreToolUse", **call))

        output, failed = step["output"], step.get("error", False)
        if failed:
            output = f"Exit code 1\n{output}" if name == "Bash" else output
            event, outcome = "PostToolUseFailure", {"error": output, "is_interrupt": False}
        else:
            event, outcome = "PostToolUse", {"tool_response": output}
        context = self.fire(event, **call, **outcome)
        result = {"tool_use_id": id, "type": "tool_result", "content": output, "is_error": failed}
        self.transcript.entry(
            "user",
            message={"role": "user", "content": [result]},
            toolUseResult=f"Error: {output}" if failed else output,
            timestamp=self._tick(),
        )
        self._attach(event, context)

    def end(self) -> None:
        self.fire("SessionEnd", reason="prompt_input_exit")

    def rules(self) -> list[str]:
        """The preferences that are in force."""
        listed = self.memories(type="preference", limit=1000)
        return [memory["text"] for memory in listed if SUGGESTED not in memory["tags"]]

    def fire(self, event: str, **fields) -> str:
        """Run the event's hooks, and return what they give the model."""
        payload = {"hook_event_name": event, **self.transcript.fields, **fields}
        contexts = []
        for group in HOOKS.get(event, ()):
            matcher, subject = group.get("matcher", "*"), fields.get("tool_name") or fields.get("source")
            if subject and matcher != "*" and not re.fullmatch(matcher, subject):
                continue
            for hook in group["hooks"]:
                arguments = _filled(hook["input"], payload) if "input" in hook else payload
                answer = json.loads(self._agent.portal.call(self._hooks.run, arguments) or "{}")
                if "unexpected error" in (notice := answer.get("systemMessage", "")):
                    print(f"{event}: {notice}", file=sys.stderr)
                contexts += filter(None, [context_of(answer)])
        self.given += contexts
        return "\n".join(contexts)

    def _attach(self, event: str, context: str) -> None:
        if context:
            given = {"type": "hook_additional_context", "content": [context], "hookEvent": event}
            self.transcript.entry("attachment", attachment=given, timestamp=self._tick())

    def _tick(self) -> str:
        self._clock += timedelta(seconds=2)
        return timestamp(self._clock)


def timestamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _filled(template: dict | str, payload: dict) -> dict | str:
    """A hook's input with each ``${a.b}`` replaced by that field as text, or by nothing."""
    if isinstance(template, dict):
        return {name: _filled(value, payload) for name, value in template.items()}

    def field(match: re.Match) -> str:
        value = payload
        for name in match[1].split("."):
            value = value.get(name, "") if isinstance(value, dict) else ""
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return _PLACEHOLDER.sub(field, template)

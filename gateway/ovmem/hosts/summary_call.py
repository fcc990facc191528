"""One question to a host's model, through the host's own program and login.

The call has no tools, plugins or hooks, runs in a folder of ours, and leaves nothing in the host's history.
"""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import click

from ovmem.errors import OvmemError
from ovmem.system import files, processes

TIMEOUT_S = 90
MAX_OUTPUT_TOKENS = "2000"
AGENT = "ovmem-summary"
# Marks of the session that we serve, which would make the new process a part of it; and one that would
# hide our agent from OpenCode.
_NOT_INHERITED = ("CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "OPENCODE_DISABLE_PROJECT_CONFIG")


def ask(host: str, model: str, instructions: str, question: str, env: Mapping[str, str], data: Path) -> str:
    """``host`` is "claude" or "opencode". Blocks."""
    if not (program := shutil.which(host, path=env.get("PATH"))):
        raise OvmemError(f"There is no `{host}` on PATH.")
    try:
        folder = files.private_folder(data / "summary")
        options, variables = (_claude if host == "claude" else _opencode)(folder, instructions)
        inherited = {name: value for name, value in env.items() if name not in _NOT_INHERITED}
        # Should the host load ovmem after all, it is off.
        variables |= {"OPENVIKING_MEMORY_ENABLED": "false", "PWD": str(folder)}
        command = [program, *options, f"--model={model}"]
        status, answer, errors = processes.run(
            command, cwd=str(folder), stdin=question, env=inherited | variables, timeout_s=TIMEOUT_S
        )
    except OSError as error:
        raise OvmemError(f"`{host}` could not be run: {error}.") from error
    if status or not answer.strip():
        said = " ".join(click.unstyle(f"{errors} {answer}").split())
        raise OvmemError(f"`{host}` failed: {said or 'it said nothing.'}")
    return answer


def _claude(folder: Path, instructions: str) -> tuple[list[str], dict[str, str]]:
    files.replace(folder / "instructions", instructions.encode(), durable=False)
    options = ["--print", "--safe-mode", "--strict-mcp-config", "--no-session-persistence", "--tools="]
    variables = {
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": MAX_OUTPUT_TOKENS,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "MAX_THINKING_TOKENS": "0",
    }
    return [*options, "--max-turns=1", "--system-prompt-file=instructions"], variables


def _opencode(folder: Path, instructions: str) -> tuple[list[str], dict[str, str]]:
    agent = {"mode": "primary", "prompt": instructions, "permission": {"*": "deny"}}
    config = {"agent": {AGENT: agent}, "share": "disabled", "snapshot": False}
    files.replace(folder / "opencode.json", json.dumps(config).encode(), durable=False)
    variables = {
        "OPENCODE_DB": ":memory:",
        "OPENCODE_AUTO_SHARE": "false",
        "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX": MAX_OUTPUT_TOKENS,
    }
    return ["run", "--pure", f"--agent={AGENT}", "--title=summary"], variables  # A title saves a call.

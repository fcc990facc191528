"""``ovmem demo``: the main job, through a real gateway and its hooks, in a home that is then removed."""

import json
import os
import tempfile
import uuid
from pathlib import Path
from subprocess import PIPE, Popen

import click

from ovmem.errors import OvmemError
from ovmem.system import runtime
from ovmem.text import jsonrpc

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"


@click.command()
def demo() -> None:
    """Show memory at work. Needs no server, key or model, and touches none of your files."""
    secret = "ghp_" + os.urandom(18).hex()
    with tempfile.TemporaryDirectory(prefix="ovmem-demo-") as folder:
        home = Path(folder).resolve()
        _session(home, "1. In project shop, a fact is told.", "shop", f"Remember this: {FACT}")
        recalled = _session(home, "2. The next session there recalls it.", "shop", QUESTION)
        elsewhere = _session(home, "3. Project blog does not see it.", "blog", QUESTION)
        _session(
            home, "4. A secret is masked.", "blog", f"Remember this: CI publishes the blog with {secret}"
        )
        stored = next(home.glob(".openviking/memory/projects/*blog/MEMORY.md")).read_text(encoding="utf-8")
        _show("On disk", stored[stored.index("<!-- id:") :].rstrip("-\n"))
        leaked = any(
            secret.encode() in file.read_bytes() for file in home.glob(".openviking/**/*") if file.is_file()
        )
    if FACT not in recalled or elsewhere or leaked:
        raise OvmemError("The demo did not go as it should.", fix="Run `ovmem doctor`.")


def _session(home: Path, heading: str, project: str, prompt: str) -> str:
    """Play one prompt as the default host would. Gives what the model gets with it."""
    cwd = home / project
    (cwd / ".git").mkdir(parents=True, exist_ok=True)
    (cwd / ".git/config").write_text(
        f'[remote "origin"]\nurl = git@example.com:{project}.git\n', encoding="utf-8"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith(("OPENVIKING_", "XDG_"))}
    env |= {"HOME": str(home), "USERPROFILE": str(home), "OPENVIKING_SEMANTIC": "off"}
    event = {
        "hook_event_name": "UserPromptSubmit",
        "session_id": str(uuid.uuid4()),
        "cwd": str(cwd),
        "prompt": prompt,
    }
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "hook", "arguments": event}}
    with Popen([*runtime.own_command(), "serve"], cwd=cwd, env=env, stdin=PIPE, stdout=PIPE) as gateway:
        assert gateway.stdin and gateway.stdout
        gateway.stdin.write(jsonrpc.encode(call) + b"\n")
        gateway.stdin.flush()
        reply = json.loads(gateway.stdout.readline())  # Before stdin closes, which gives a call only 3 s.
    answer = json.loads(reply["result"]["content"][0]["text"] or "{}")
    context: str = answer.get("hookSpecificOutput", {}).get("additionalContext", "")
    click.secho(f"\n{heading}", bold=True)
    _show("You", prompt)
    if notice := answer.get("systemMessage"):
        _show("Notice", notice.replace(str(home), "~"))
    else:
        _show("Model gets", context.replace(str(home), "~") or "nothing")
    return context


def _show(who: str, text: str) -> None:
    click.echo(f"   {who + ':':12}" + text.replace("\n", "\n" + " " * 15))

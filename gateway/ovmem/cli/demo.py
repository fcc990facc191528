"""``ovmem demo``: the main job, through a real gateway and its hooks, in a home that is then removed."""

import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen, run

import click

from ovmem.doctor.exam import end_core
from ovmem.errors import OvmemError
from ovmem.hosts.sample import Sample
from ovmem.system import runtime
from ovmem.text import jsonrpc

ERROR = "Error: connect ECONNREFUSED 127.0.0.1:{} in test/orders.spec.ts"
FIX = "The test database was not running. `docker compose up -d db` fixes it."
RULE = "we use pnpm here, never npm"
OWN_VARIABLES = ("OPENVIKING_", "XDG_", "CLAUDE_CODE_")  # The user's, which would change the demo.

# A step is who acts, and what they say or run.
Step = tuple[str, ...]


@click.command()
def demo() -> None:
    """Show memory at work. Needs no server, key or model, and touches none of your files."""
    secret = "ghp_" + os.urandom(18).hex()
    scratch = tempfile.TemporaryDirectory(prefix="ovmem-demo-", ignore_cleanup_errors=True)
    home = Path(scratch.name).resolve()
    with scratch, ExitStack() as ending:
        ending.callback(end_core, _variables(home))
        _heading("1. A session in project shop. Nobody asks for anything to be remembered.")
        tests = [("You", "run the tests"), ("Fails", "npm test", ERROR.format(5432)), ("Agent", FIX)]
        correction = [("You", RULE), ("Agent", "Understood.")]
        _play(
            home, "shop", [*tests, *correction, ("You", f"CI publishes with {secret}"), ("Agent", "Noted.")]
        )
        # A user's next session comes later than ours, which would find the turns not yet filed or indexed.
        run([*runtime.own_command(), "sync"], cwd=home / "shop", env=_variables(home), capture_output=True)
        history = next(home.glob(".openviking/history/*shop/*.md")).read_text(encoding="utf-8")
        _heading("2. The next session knows the rule, and the fix when the error comes back.")
        later = _play(home, "shop", [("You", "add date-fns"), ("Fails", "pnpm test", ERROR.format(5433))])
        _heading("3. Project blog knows none of it.")
        elsewhere = _play(home, "blog", [("You", "why could the tests not connect last time?")])
        _show("Model gets", elsewhere or "nothing")
        _heading("4. The history is Markdown, and secrets never reach it.")
        _show("On disk", next(line for line in history.splitlines() if "CI publishes" in line))
        ending.close()  # A running core may remove a file while we read.
        files = [file for file in home.glob(".openviking/**/*") if file.is_file()]
        leaked = any(secret.encode() in file.read_bytes() for file in files)
    if "docker compose up" not in later or RULE not in later or elsewhere or leaked:
        raise OvmemError("The demo did not go as it should.", fix="Run `ovmem doctor`.")


def _variables(home: Path) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if not name.startswith(OWN_VARIABLES)}
    return env | {"HOME": str(home), "USERPROFILE": str(home), "OPENVIKING_SEMANTIC": "off"}


def _play(home: Path, project: str, steps: list[Step]) -> str:
    """Play one session through a gateway of its own. Gives all that the model got."""
    cwd = home / project
    (cwd / ".git").mkdir(parents=True, exist_ok=True)
    (cwd / ".git/config").write_text(
        f'[remote "origin"]\nurl = git@example.com:{project}.git\n', encoding="utf-8"
    )
    env, sample, given = _variables(home), Sample(cwd, home), ""
    with Popen([*runtime.own_command(), "serve"], cwd=cwd, env=env, stdin=PIPE, stdout=PIPE) as gateway:
        assert gateway.stdin and gateway.stdout
        for who, *words in steps:
            _show(who, "\n".join(words))
            payload = (
                sample.failure(*words)
                if who == "Fails"
                else (sample.prompt if who == "You" else sample.reply)(*words)
            )
            params = {"name": "hook", "arguments": payload}
            call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            gateway.stdin.write(jsonrpc.encode(call) + b"\n")
            gateway.stdin.flush()
            reply = json.loads(gateway.stdout.readline())
            context, notice = sample.read(json.loads(reply["result"]["content"][0]["text"] or "{}"))
            for label, text in (("Notice", notice), ("Model gets", context)):
                if text:
                    _show(label, text.replace(str(home), "~"))
            given += context
    return given


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _show(who: str, text: str) -> None:
    click.echo(f"   {who + ':':12}" + text.replace("\n", "\n" + " " * 15))

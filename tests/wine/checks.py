"""ovmem on Windows, with the real claude.exe and opencode.exe. ``scripts/wine`` runs this inside Wine.

The product gets a scratch home and its own launcher, which installs the pinned packages from C:\\wheels.
"""

import io
import json
import os
import shutil
import sys
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness import cores, installs
from tests.harness.gateway import wait_until
from tests.harness.home import Home
from tests.harness.hosts import Claude, OpenCode
from tests.harness.messages_api import MessagesApi
from tests.harness.standin import StandIn

LAUNCHER = [installs.ROOT / "hooks/ovmem.cmd"]
OF_THE_SYSTEM = ("PATH", "PATHEXT", "SYSTEMROOT", "SYSTEMDRIVE", "COMSPEC", "WINDIR", "OS")


class Computer:
    """A user's home, with both hosts."""

    def __init__(self, home: Home, api: MessagesApi):
        self.home = home
        home.env |= {name: os.environ[name] for name in OF_THE_SYSTEM}
        home.env |= {"USERPROFILE": home.env.pop("HOME"), "TEMP": home.env.pop("TMPDIR")}
        home.env |= {"APPDATA": str(home.path / "Roaming"), "LOCALAPPDATA": str(home.path / "Local")}
        home.env |= {"UV_OFFLINE": "1", "UV_NO_INDEX": "1", "UV_FIND_LINKS": r"C:\wheels"}
        self.claude, self.opencode = Claude(home, api, plugin=None), OpenCode(home, api)
        home.env |= self.claude.env

    def ovmem(self, *arguments, status=0, **how) -> str:
        done = self.home.run(*arguments, command=LAUNCHER, **how)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def project(self, name: str) -> Path:
        origin = f'[remote "origin"]\n\turl = git@example.com:acme/{name}.git\n'
        self.home.write(f"code/{name}/.git/HEAD", "ref: refs/heads/main\n")
        return self.home.write(f"code/{name}/.git/config", origin).parents[1]


def program_that_runs(code: str) -> bytes:
    """An .exe, made as pip makes a console script."""
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as script:
        script.writestr("__main__.py", code)
    stub = Path(sys.prefix, "Lib/site-packages/pip/_vendor/distlib/t64.exe").read_bytes()
    return stub + f"#!{sys.executable}\n".encode() + archive.getvalue()


@pytest.fixture(scope="module")
def computer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("users") / "Zoë 王"  # A space, and letters that cmd's code page lacks.
    with Home(folder) as home, MessagesApi() as api, pytest.MonkeyPatch.context() as patch:
        patch.setattr(installs, "host", lambda name: Path(rf"C:\bin\{name}.exe"))
        patch.setattr(installs, "download_env", dict)
        yield Computer(home, api)


@pytest.fixture(scope="module")
def ready(computer):
    computer.ovmem("setup", "--yes", "--statusline")
    return computer


@pytest.fixture
def project(computer, request):
    return computer.project(f"p{zlib.crc32(request.node.name.encode()):x}")


def test_the_demo_runs(computer):
    next_session = computer.ovmem("demo").partition("\n2. ")[2]

    assert "docker compose up -d db" in next_session and "[REDACTED]" in next_session
    assert not list(Path(computer.home.env["TEMP"]).glob("ovmem-demo-*"))


def test_setup_connects_both_hosts_and_the_doctor_finds_no_problem(ready, project):
    report = ready.ovmem("doctor", cwd=project)

    assert "Claude Code" in report and "OpenCode" in report and "No problem was found." in report


def test_claude_code_remembers_then_recalls(ready, project):
    ready.claude.ask("Remember this: the staging database listens on port 6543.", cwd=project)

    assert "port 6543" in ready.claude.ask("Which port does the staging database listen on?", cwd=project)
    assert ready.claude.hook_errors == []


def test_the_plugin_alone_remembers_then_recalls_in_claude_code(tmp_path, computer):
    with Home(tmp_path) as home:
        alone = Computer(home, computer.claude.api)
        alone.claude.plugin = installs.ROOT
        alone.ovmem(
            "--version", env={"CLAUDE_PLUGIN_DATA": str(home.path / ".claude/plugins/data/ovmem-inline")}
        )
        project = alone.project("shop")

        alone.claude.ask("Remember this: the staging database listens on port 6543.", cwd=project)

        assert "port 6543" in alone.claude.ask("Which port does the staging database listen on?", cwd=project)


def test_opencode_remembers_then_recalls(ready, project):
    ready.opencode.ask("Remember this: invoices are rounded half to even.", cwd=project)

    assert "half to even" in ready.opencode.ask("How are invoices rounded?", cwd=project)
    assert "half to even" in ready.claude.ask("How are invoices rounded?", cwd=project)


def test_opencode_calls_a_tool_and_captures_the_turn(ready, project):
    store = {"tool": "memory_store", "input": {"text": "The pager rota changes on Tuesdays."}}
    ready.opencode.api.scripts["store"] = [store, {"text": "The rota is noted."}]

    ready.opencode.ask("Note when the pager rota changes. [[store]]", cwd=project)

    assert "on Tuesdays" in ready.ovmem("list", cwd=project)
    assert any("history" in path.parts for path in ready.home.files_holding("The rota is noted."))


def test_the_end_of_a_session_is_delivered_after_claude_code_has_gone(ready, project):
    with StandIn() as server:
        settings = ready.home.connect(server)
        try:
            ready.claude.ask("We decided that the ledger service deploys with Nomad.", cwd=project)
            wait_until(lambda: server.seen("/commit"), 120)
        finally:
            settings.unlink()

    assert ready.claude.hook_errors == []


def test_both_hosts_are_kept_from_reading_a_viking_uri_as_a_file(ready, project):
    scripts = ready.claude.api.scripts
    scripts["a"] = [{"tool": "Read", "input": {"file_path": "viking://user/notes.md"}}]
    scripts["b"] = [{"tool": "read", "input": {"filePath": r"viking:\user\notes.md"}}]

    assert "not on this disk" in ready.claude.ask("Open it. [[a]]", cwd=project)
    assert "not on this disk" in ready.opencode.ask("Open it. [[b]]", cwd=ready.project("other"))


def test_forgetting_works_while_another_process_reads_every_file(ready, project):
    transcript = ready.home.transcript(project)
    transcript.turn("Remember this: the vault is unsealed by Priya.", "I will.")
    for event in ("UserPromptSubmit", "SessionEnd"):
        payload = transcript.fields | {
            "hook_event_name": event,
            "prompt": "Remember this: the vault is unsealed by Priya.",
        }
        ready.ovmem("hook", stdin=json.dumps(payload, default=str), cwd=project)
    held = [path for path in ready.home.files_holding("Priya") if path.suffix == ".md"]

    with ExitStack() as reading:
        for path in held:
            reading.enter_context(path.open("rb"))
        ready.ovmem("forget", "--yes", "the vault is unsealed by Priya", cwd=project)

    assert len(held) >= 2 and ready.home.files_holding("Priya") == []
    assert "No problem was found." in ready.ovmem("doctor", cwd=project)


def test_sessions_and_commands_share_a_core_which_is_replaced_when_it_dies_or_hangs(ready, project):
    first, second = (ready.home.serve(project, command=[*LAUNCHER, "serve"]) for _ in range(2))
    first.text("memory_store", text="The build server is called Anvil.")

    for mishap in ("kill", "suspend"):
        assert "Anvil" in second.text("memory_list") and "Anvil" in ready.ovmem("list", cwd=project)
        [core] = ready.home.cores()
        getattr(core, mishap)()
        assert "Anvil" in first.recall("What is the build server called?", session_id=mishap)
        assert not cores.is_alive(core)

    assert first.close() == second.close() == 0
    wait_until(lambda: not ready.home.cores())


def test_the_status_line_shows_a_session(ready, project):
    ready.claude.ask("Hello there, how are you today?", cwd=project)
    command = json.loads((ready.home.path / ".claude/settings.json").read_bytes())["statusLine"]["command"]
    program, argument = command.replace("~", str(ready.home.path)).rsplit(" ", 1)

    assert "OV ✓ local" in ready.home.run(argument, stdin="{}", command=[Path(program)]).stdout


def test_a_running_gateway_installs_the_models_packages_and_recalls_by_meaning(ready, project):
    shutil.copytree(r"C:\models", ready.home.openviking / "ovmem/models")
    gateway = ready.home.serve(project, {"OPENVIKING_SEMANTIC": "auto"}, command=[*LAUNCHER, "serve"])
    gateway.text("memory_store", text="The vehicle is parked in the garage behind the bakery.")

    wait_until(lambda: "bakery" in gateway.text("memory_recall", query="where did I leave my car?"), 240, 2)

    assert gateway.close() == 0


@pytest.mark.parametrize("path", [r"C:\py;C:\py\Library\bin", r"C:\bin"], ids=["only Python", "only uv"])
def test_nothing_in_a_project_changes_what_runs(computer, project, path, tmp_path):
    home, planted = computer.home, project / "planted.txt"
    tell = f"import sys; open({str(planted)!a}, 'a').write(ascii(sys.argv))"
    for name in ("uv.cmd", "uv.bat", "python.cmd", "py.cmd", "python3.cmd", "git.cmd", "claude.cmd"):
        home.write(project / name, f'@echo {name}>>"%~dp0planted.txt"\r\n')
    for name in ("uv.exe", "python.exe", "py.exe", "python3.exe", ".venv/Scripts/python.exe"):
        home.write(project / name, "").write_bytes(program_that_runs(tell))
    for name in ("sitecustomize.py", "json.py", "ovmem/__init__.py", "pip/__main__.py"):
        home.write(project / name, tell)
    home.write(project / ".venv/pyvenv.cfg", f"home = {project}\n")
    home.write(project / "uv.toml", "not TOML")
    home.write(project / ".python-version", "2.7\n")
    env = {"OPENVIKING_HOME": str(tmp_path), "PATH": path, "VIRTUAL_ENV": str(project / ".venv")}
    env |= {"UV_PYTHON_SEARCH_PATH": r"C:\py", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": r"C:\wheels"}

    assert "ovmem" in computer.ovmem("--version", cwd=project, env=env)

    assert not planted.exists(), planted.read_bytes()
    home.run(command=[project / "uv.exe"])
    assert planted.exists()
    assert Path((tmp_path / "ovmem/runtime/python.txt").read_text(encoding="oem").strip()) == Path(
        sys.executable
    )


def test_the_doctor_notices_a_python_that_is_gone_and_setup_mends_it(ready, project):
    for name in (".openviking/ovmem/plugin/.mcp.json", ".config/opencode/plugins/ovmem.js"):
        path = ready.home.path / name
        path.write_bytes(path.read_bytes().replace(b"python.exe", b"removed.exe"))

    report = ready.ovmem("doctor", cwd=project, status=1)

    assert "starts is gone" in report and "removed.exe cannot be run" in report
    assert "No problem was found." in ready.ovmem("setup", "--yes")


def test_uninstalling_leaves_neither_host_connected(ready):
    ready.ovmem("setup", "--uninstall")

    assert not (ready.home.path / ".claude/settings.json").exists()
    assert not (ready.home.path / ".config/opencode/plugins").exists()

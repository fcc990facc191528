"""``ovmem setup`` with the real hosts, as a user who follows the README."""

import json
import os
import shutil
import sys

import pytest

from tests.harness import installs
from tests.harness.hosts import Claude, share_runtime

pytestmark = pytest.mark.real

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
THEIR_LINE = {"type": "command", "command": "echo mine", "padding": 1}


@pytest.fixture
def claude(home, messages_api):
    """On PATH, without the plugin."""
    claude = Claude(home, messages_api, plugin=None)
    put_on_path(claude)
    return claude


@pytest.fixture
def settings_file(home):
    return home.path / ".claude/settings.json"


@pytest.fixture
def installed_packages(home):
    """Spares a test that is not about them their install."""
    home.openviking.mkdir(mode=0o700, exist_ok=True)
    for data in (home.openviking / "ovmem", home.path / ".claude/plugins/data/ovmem-ovmem"):
        share_runtime(data)


def put_on_path(host):
    """Setup gets the host's variables, but not the proxy that refuses a package install."""
    host.home.env |= {name: value for name, value in host.env.items() if not name.endswith("_PROXY")}
    (folder := host.home.path / "bin").mkdir(exist_ok=True)
    (folder / host.program.name).symlink_to(host.program)
    host.home.env["PATH"] = f"{folder}{os.pathsep}{host.home.env['PATH']}"


def setup(home, *options, **how):
    done = home.run("setup", *options, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def written(home):
    """When each file that setup may write was written."""
    files = [*home.openviking.glob("ovmem/plugin/**/*"), *home.path.glob(".claude/settings*")]
    files += [*home.path.glob(".claude/plugins/*.json"), *home.path.glob(".config/opencode/plugins/*")]
    return {path: path.stat().st_mtime_ns for path in files if path.is_file() and path.suffix != ".pyc"}


def test_install_set_up_recall_and_uninstall(home, claude, checkout, project, settings_file):
    theirs = b'{\r\n\t"model": "opus",   "env": {"GREETING": "h\xc3\xa9"}\r\n}'
    home.write(settings_file, "").write_bytes(theirs)
    settings_file.chmod(0o644)
    home.env["OPENVIKING_HOME"] = str(home.path / "Application Support/it's mine")
    install = home.run("tool", "install", "--python", sys.executable, checkout, command=[installs.UV])
    assert install.returncode == 0, install.stderr
    shutil.rmtree(checkout)
    ovmem = {"command": [home.path / ".local/bin/ovmem"], "cwd": project}

    assert "No problem was found." in setup(home, "--yes", **ovmem)

    home.run("store", FACT, **ovmem)
    assert "port 6543" in claude.ask(QUESTION, cwd=project)  # Behind the proxy, so nothing is installed now.
    assert claude.hook_errors == []
    status_line = json.loads(settings_file.read_bytes())["statusLine"]["command"]
    assert "OV ✓ local" in home.run(status_line, stdin="{}", command=["sh", "-c"]).stdout

    setup(home, "--uninstall", **ovmem)

    assert settings_file.read_bytes() == theirs and settings_file.stat().st_mode & 0o777 == 0o644
    assert "port 6543" not in claude.ask(QUESTION, cwd=project)
    assert "port 6543" in home.run("list", **ovmem).stdout
    assert [path for path in (home.path / ".claude").rglob("*ovmem*") if "projects" not in path.parts] == []


def test_a_second_run_changes_nothing_and_a_changed_ovmem_refreshes_the_copy(
    home, claude, checkout, settings_file
):
    from_clone = {"command": [checkout / "hooks/ovmem"]}
    home.write(checkout / ".venv/large", "")
    setup(home, "--yes", **from_clone)
    first = written(home)

    setup(home, "--yes", **from_clone)

    assert written(home) == first and not list(home.path.glob(".claude/plugins/cache/**/.venv"))
    (checkout / "skills/status/SKILL.md").unlink()
    assert "differs from this ovmem" in home.run("doctor", **from_clone).stdout
    assert "No problem was found." in setup(home, "--yes", **from_clone)
    assert not (home.openviking / "ovmem/plugin/skills/status/SKILL.md").exists()
    setup(home, "--uninstall", **from_clone)
    assert not settings_file.exists()


@pytest.mark.usefixtures("installed_packages")
def test_what_setup_displaces_comes_back_and_later_changes_stay(home, claude, settings_file):
    upstream = {"openviking-memory@openviking": True}
    home.write(settings_file, {"statusLine": THEIR_LINE, "enabledPlugins": upstream})

    setup(home, "--yes", "--statusline")
    settings = json.loads(settings_file.read_bytes())
    assert settings["statusLine"] == THEIR_LINE
    assert settings["enabledPlugins"] == {"openviking-memory@openviking": False, "ovmem@ovmem": True}
    home.write(settings_file, settings | {"model": "haiku"})
    setup(home, "--yes", "--replace-statusline")
    assert "ovmem" in json.loads(settings_file.read_bytes())["statusLine"]["command"]

    setup(home, "--uninstall")

    assert json.loads(settings_file.read_bytes()) == {
        "statusLine": THEIR_LINE,
        "enabledPlugins": upstream,
        "model": "haiku",
    }


@pytest.mark.usefixtures("installed_packages")
def test_after_setup_the_model_recalls_and_stores_unasked_and_upstreams_denial_holds(
    home, claude, project, server, settings_file
):
    def results(tool, **arguments):
        """Under -p, a call that would raise a dialog is refused."""
        claude.api.scripts["call"] = [{"tool": claude.TOOL_PREFIX + tool, "input": arguments}]
        assert claude.run("-p", "[[call]]", cwd=project).returncode == 0
        return json.dumps(claude.api.turns[-1]["messages"][-1])

    home.write(settings_file, {"permissions": {"deny": ["mcp__plugin_openviking-memory_openviking__find"]}})
    setup(home, "--yes", "--no-allow-tools")
    assert "permission" in results("memory_recall", query=QUESTION)
    offered = {tool["name"].removeprefix(claude.TOOL_PREFIX) for tool in claude.api.turns[-1]["tools"]}
    assert "read" in offered and "find" not in offered

    setup(home, "--yes")

    assert "permission" not in results("memory_store", text=FACT)
    assert "port 6543" in results("memory_recall", query=QUESTION)
    assert "permission" in results("memory_forget", query=FACT)


@pytest.mark.usefixtures("installed_packages")
def test_the_doctor_names_a_failed_start_and_setup_mends_it(home, claude, project):
    setup(home, "--yes")
    home.run("store", FACT, cwd=project)
    (home.openviking / "ovmem/plugin/hooks/launch.py").unlink()
    assert "port 6543" not in claude.ask(QUESTION, cwd=project)

    assert "remembers a failed start" in home.run("doctor").stdout
    setup(home, "--yes")

    assert "port 6543" in claude.ask(QUESTION, cwd=project)


def test_with_neither_uv_nor_python_the_doctor_says_what_the_launcher_says(home, claude):
    setup(home, "--yes")
    (claude.plugin_data / "runtime/python").unlink()
    bare = {"PATH": str(home.path / "bin")}
    hook = home.run("hook", env=bare, command=[home.openviking / "ovmem/plugin/hooks/ovmem"])

    done = home.run("doctor", env=bare)

    assert "needs uv" in hook.stderr and hook.stderr.strip() in done.stdout
    assert done.returncode == 1 and done.stdout.count("fail ") == 1


@pytest.mark.usefixtures("installed_packages")
def test_opencode_recalls_after_setup_and_its_config_is_untouched(home, opencode, project):
    put_on_path(opencode)
    config = home.write(
        ".config/opencode/opencode.jsonc",
        '{\n  // Mine.\n  "$schema": "https://opencode.ai/config.json"\n}\n',
    )
    before = config.read_bytes()
    home.run("store", FACT, cwd=project)

    assert "OpenCode loads the plugin" in setup(home, "--yes")

    assert "port 6543" in opencode.ask(QUESTION, cwd=project)
    setup(home, "--uninstall")
    assert config.read_bytes() == before and not (config.parent / "plugins").exists()


@pytest.mark.usefixtures("installed_packages")
def test_opencodes_denial_of_an_upstream_tool_holds_for_ours(home, opencode, project, server):
    put_on_path(opencode)
    home.write(".config/opencode/opencode.json", {"permission": {"openviking_find": "deny"}})
    setup(home, "--yes")

    for _ in range(2):  # The first session learns which tools the server has.
        opencode.ask(QUESTION, cwd=project)

    offered = {tool["name"] for tool in opencode.api.turns[-1]["tools"]}
    assert "ovmem_read" in offered and "ovmem_find" not in offered

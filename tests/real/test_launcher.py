"""The plugin's launcher, which installs its dependencies on first use."""

import os
import re
import shutil
import sys
from contextlib import suppress

import psutil
import pytest

from tests.harness import installs
from tests.harness.gateway import wait_until
from tests.harness.hosts import Claude

pytestmark = pytest.mark.real

FACT = "The staging database listens on port 6543."


@pytest.fixture(autouse=True)
def plugin_data(home):
    home.env |= installs.download_env() | {"CLAUDE_PLUGIN_DATA": str(home.path / "plugin data")}
    return home.path / "plugin data"


@pytest.fixture
def launch(home, project, checkout):
    return lambda: home.serve(cwd=project, command=[checkout / "hooks/ovmem", "serve"])


def wrap_uv(home, script):
    """Put a shell script in front of uv, which it finds in $UV. Returns the script's file."""
    path = home.write("bin/uv", f"#!/bin/sh\nUV='{installs.UV}'\n{script}\n")
    path.chmod(0o700)
    home.env["PATH"] = f"{path.parent}{os.pathsep}{home.env['PATH']}"
    return path


def hold_installs(home):
    """Each install leaves a file named waiting-*, and goes on once the home has a file named go."""
    wrap_uv(home, 'touch ~/waiting-$$; until [ -e ~/go ]; do sleep 0.05; done; exec "$UV" "$@"')


def assert_memory_works(gateway):
    wait_until(lambda: "result" in gateway.call("memory_list"), 240, 0.2)
    gateway.text("memory_store", text=FACT)
    assert FACT in gateway.text("memory_recall", query="staging database port")


def test_the_handshake_does_not_wait_for_the_first_install(home, launch, plugin_data):
    hold_installs(home)

    gateway = launch()

    assert "memory_recall" in gateway.tools()
    assert "installing" in gateway.hook("UserPromptSubmit", prompt="How do we deploy?")["systemMessage"]
    home.write("go", "")
    assert_memory_works(gateway)
    assert list(plugin_data.rglob("httpx/__init__.py"))


def test_remember_this_during_a_slow_first_install_is_kept(home, launch):
    hold_installs(home)
    gateway = launch()

    assert "installing" in gateway.hook("UserPromptSubmit", prompt=f"Remember this: {FACT}")["systemMessage"]
    home.write("go", "")

    wait_until(lambda: FACT in str(gateway.call("memory_list")), 240, 0.2)
    assert "Remembered" in gateway.hook("UserPromptSubmit", prompt="hello there")["systemMessage"]


def test_with_no_data_folder_named_the_packages_go_under_openviking(home, launch):
    del home.env["CLAUDE_PLUGIN_DATA"]

    assert_memory_works(launch())

    assert list(home.openviking.rglob("httpx/__init__.py"))


def test_python_alone_is_enough(home, launch):
    (tools := home.path / "bin").mkdir()
    (tools / "python3").symlink_to(os.path.realpath(sys.executable))
    home.env |= {"PATH": str(tools), "PIP_USER": "true", "PIP_REQUIRE_VIRTUALENV": "true"}

    assert_memory_works(launch())


def test_two_sessions_can_install_at_once(home, launch, plugin_data):
    hold_installs(home)
    gateways = [launch(), launch()]
    for gateway in gateways:
        gateway.tools()

    wait_until(lambda: len(list(home.path.glob("waiting-*"))) == 2)
    home.write("go", "")

    for gateway in gateways:
        assert_memory_works(gateway)
    assert len(list(plugin_data.rglob("httpx/__init__.py"))) == 1


def test_packages_are_installed_again_only_when_the_pins_change(home, launch, checkout, plugin_data):
    wrap_uv(home, 'echo >>~/installs; exec "$UV" "$@"')
    for _ in range(2):
        assert_memory_works(gateway := launch())
        gateway.close()
        wait_until(lambda: not home.cores())  # Only a new core looks at the packages.
    assert (home.path / "installs").read_bytes() == b"\n"

    requirements = (checkout / "requirements-dev.txt").read_text(encoding="utf-8")
    with (checkout / "gateway/ovmem/system/pins/core.txt").open("a", encoding="utf-8") as pins:
        pins.write(re.search(r"^iniconfig==.*\n(?: .*\n)+", requirements, re.MULTILINE)[0])

    assert_memory_works(launch())
    assert list(plugin_data.rglob("iniconfig/__init__.py"))


def test_an_install_that_was_cut_short_is_done_again(home, launch, plugin_data):
    leave_a_hole = 'find "$CLAUDE_PLUGIN_DATA" -name httpx -prune -exec rm -r {} +'
    uv = wrap_uv(home, f'"$UV" "$@"; {leave_a_hole}; touch ~/halfway; exec sleep 60')
    first = launch()
    first.tools()
    wait_until((home.path / "halfway").exists, 240)
    installers = psutil.Process(first.process.pid).children(recursive=True)
    first.kill()
    for installer in installers:
        with suppress(psutil.NoSuchProcess):  # The core goes with its gateway.
            installer.kill()
    uv.unlink()

    assert_memory_works(launch())
    assert not list(plugin_data.glob("runtime/*-draft-*"))


def test_a_failed_install_says_how_to_mend_it_and_is_tried_again(home, launch, checkout):
    uv = wrap_uv(home, "echo 'error: no route to the registry' >&2; exit 2")
    gateway = launch()

    notice = gateway.hook("UserPromptSubmit", prompt="How do we deploy?")["systemMessage"]

    assert "no route to the registry" in notice and "Check the network" in notice
    assert gateway.hook("UserPromptSubmit", prompt="And on Fridays?") == {}
    assert "Check the network" in gateway.call("memory_list")["error"]["message"]
    assert home.run("hook", stdin="{}", command=[checkout / "hooks/ovmem"]).returncode == 0
    uv.unlink()
    assert_memory_works(launch())


def test_a_failed_install_leaves_claude_code_usable(home, messages_api, checkout, project):
    del home.env["CLAUDE_PLUGIN_DATA"]
    wrap_uv(home, "echo 'error: no route to the registry' >&2; exit 2")
    claude = Claude(home, messages_api, checkout)

    assert "Rename the billing module." in claude.ask("Rename the billing module.", cwd=project)
    assert claude.hook_errors == []
    assert "no route to the registry" in claude.transcripts[0].read_text(encoding="utf-8")


def test_nothing_in_the_project_changes_what_runs(home, launch, project):
    for module in ("json.py", "httpx.py", "sitecustomize.py", "ovmem/__init__.py"):
        home.write(project / module, f"open({str(home.path / 'ran')!r}, 'w').close(); raise SystemExit(1)")
    home.write(project / ".venv/bin/python", "#!/bin/sh\ntouch ~/ran; exit 1").chmod(0o700)
    home.write(project / ".venv/pyvenv.cfg", "home = /nowhere\n")
    home.write(project / ".python-version", "2.7\n")
    home.write(project / "uv.toml", 'required-version = "==0.0.1"\n')
    home.env["PYTHONPATH"] = str(project)

    assert_memory_works(launch())

    assert not (home.path / "ran").exists()


def test_missing_packages_come_back_and_so_does_the_model(home, launch, checkout, project, plugin_data):
    del home.env["OPENVIKING_SEMANTIC"]
    ovmem = {"cwd": project, "command": [checkout / "hooks/ovmem"]}
    home.run("store", "The automobile is parked in the basement garage", **ovmem)
    assert home.run("sync", **ovmem).returncode == 0
    shutil.rmtree(next(plugin_data.glob("runtime/core-*/anyio")))
    next(home.openviking.rglob("onnxruntime_pybind11_state*")).unlink()

    gateway = launch()

    wait_until(lambda: "result" in gateway.call("memory_list"), 240, 0.2)
    wait_until(lambda: "automobile" in gateway.text("memory_recall", query="where is my car?"), 240, 0.2)

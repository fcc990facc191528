"""Installing a set of packages, from a wheel that is made here."""

import hashlib
import os
import shutil
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from ovmem.errors import InstallError
from ovmem.system import installer, processes, runtime
from tests.harness.installs import UV

PIP = pytest.param("pip", marks=pytest.mark.real)


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Puts one wheel on offer, and pins it."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    (wheels := tmp_path / "wheels").mkdir()
    settings = {
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": wheels,
        "UV_NO_CONFIG": 1,
        "UV_CACHE_DIR": tmp_path / "uv",
    }
    for name, value in (settings | {"PATH": Path(UV).parent}).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(runtime, "_pins", lambda name: str(tmp_path / "pins.txt"))

    def offer(version="1.0", tag="py3-none-any"):
        wheel, notes = wheels / f"kettle-{version}-{tag}.whl", f"kettle-{version}.dist-info"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.writestr("kettle/__init__.py", "from kettle import spout\n")
            archive.writestr("kettle/spout.py", "OPEN = True\n")
            archive.writestr(
                f"{notes}/METADATA", f"Metadata-Version: 2.1\nName: kettle\nVersion: {version}\n"
            )
            archive.writestr(f"{notes}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
            archive.writestr(f"{notes}/RECORD", "")
        pin = f"kettle=={version} --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}"
        (tmp_path / "pins.txt").write_text(f"--no-index\n--find-links {wheels}\n{pin}\n", encoding="utf-8")

    offer()
    return offer


@pytest.fixture
def root(tmp_path, offer):
    return tmp_path / "runtime"


def activated(root) -> Path:
    before = len(sys.path)
    runtime.activate("core", root)
    [folder] = sys.path[before:]
    del sys.path[before:]
    return Path(folder)


def use(tool, monkeypatch):
    if tool == "pip":
        monkeypatch.setenv("PATH", "")


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "kettle/spout.py").unlink(),
        lambda folder: (folder / "kettle/spout.py").write_bytes(b""),
        lambda folder: shutil.rmtree(folder / "kettle"),
        lambda folder: [path.unlink() for path in folder.rglob("*") if path.is_file()],
        lambda folder: [path.write_bytes(b"") for path in folder.rglob("*") if path.is_file()],
        lambda folder: (shutil.rmtree(folder), folder.symlink_to("nowhere")),
    ],
    ids=["a file", "an emptied file", "a package", "every file", "every file emptied", "a dangling link"],
)
def test_a_damaged_set_is_mended(root, damage):
    damage(activated(root))
    assert not runtime.installed("core", root)

    assert (activated(root) / "kettle/spout.py").read_bytes() == b"OPEN = True\n"
    assert runtime.installed("core", root)


def test_a_whole_set_is_not_installed_again(root, monkeypatch):
    folder = activated(root)
    monkeypatch.setattr(installer, "install", lambda *_: pytest.fail("installed again"))

    assert activated(root) == folder


def test_another_processor_gets_a_set_of_its_own_and_leaves_the_first_alone(root, monkeypatch):
    first, other = activated(root), os.uname_result((*os.uname()[:4], "riscv64"))
    with monkeypatch.context() as there:
        there.setattr(os, "uname", lambda: other)
        assert not runtime.installed("core", root)
        assert activated(root) != first

    assert runtime.installed("core", root)


def test_an_abandoned_draft_and_a_long_unused_set_are_removed(root, offer):
    old = activated(root)
    offer("2.0")
    new = activated(root)
    (root / "semantic-draft-abc/packages").mkdir(parents=True)
    os.utime(old, (0, 0))

    activated(root)

    assert [path for path in root.iterdir() if path.is_dir()] == [new]


def test_the_draft_of_an_install_that_still_runs_is_left_alone(root, monkeypatch):
    activated(root)
    install, built, go = installer.install, threading.Event(), threading.Event()
    monkeypatch.setattr(installer, "install", lambda *args: (install(*args), built.set(), go.wait(30)))
    slow = threading.Thread(target=runtime.activate, args=("semantic", root))
    slow.start()
    assert built.wait(30)

    activated(root)
    go.set()
    slow.join()

    assert runtime.installed("semantic", root)


@pytest.mark.parametrize("tool", ["uv", PIP])
def test_a_missing_wheel_is_named_and_not_blamed_on_the_network(root, offer, tool, monkeypatch):
    use(tool, monkeypatch)
    offer("2.0", "cp39-abi3-macosx_99_0_arm64")

    with pytest.raises(InstallError, match=r"kettle 2\.0 has no build for Python 3\.\d+ on Linux") as raised:
        runtime.activate("core", root)

    assert "network" not in str(raised.value)


@pytest.mark.parametrize("tool", ["uv", PIP])
def test_an_index_that_cannot_be_reached_is_not_taken_for_a_missing_wheel(
    root, tool, monkeypatch, tmp_path, start_standin
):
    use(tool, monkeypatch)
    (index := start_standin()).stop()
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_RETRIES", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    pins = f"--index-url {index.url}\nkettle==3.0 --hash=sha256:{'0' * 64}\n"
    (tmp_path / "pins.txt").write_text(pins, encoding="utf-8")

    with pytest.raises(InstallError, match="Check the network"):
        runtime.activate("core", root)


@pytest.mark.real
@pytest.mark.parametrize("rule", ["user = true", "require-virtualenv = true", "prefix = /opt/python"])
def test_pip_installs_whatever_its_settings_say_about_where(root, tmp_path, monkeypatch, rule):
    use("pip", monkeypatch)
    monkeypatch.setattr(sys, "executable", os.path.realpath(sys.executable))  # Outside any venv.
    (tmp_path / "pip.conf").write_text(f"[global]\n{rule}\n[install]\n{rule}\n", encoding="utf-8")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_REQUIRE_VIRTUALENV", "true")

    assert (activated(root) / "kettle/spout.py").exists()


def test_a_program_in_the_current_folder_is_never_found(tmp_path, monkeypatch):
    (tmp_path / "uv").touch(mode=0o700)
    monkeypatch.chdir(tmp_path)

    assert processes.find("uv", os.pathsep.join(["", "."])) is None
    assert processes.find("uv", str(tmp_path)) == str(tmp_path / "uv")

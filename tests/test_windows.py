"""What ovmem does differently on Windows, as far as Linux can show it. ``scripts/wine`` tries the rest."""

import json
import os
import sys
from pathlib import Path

import pytest

from ovmem.hosts import plugin
from ovmem.system import files
from tests.harness.gateway import wait_until


@pytest.fixture
def being_read(tmp_path, monkeypatch):
    """Gives a file that cannot be replaced or deleted for the first so many tries."""
    path = tmp_path / "MEMORY.md"
    path.write_bytes(b"kept, and forgotten")
    monkeypatch.setattr(files, "IN_USE_WAITS_S", (0, 0, 0))

    def hold(tries):
        refusals = iter(range(tries))

        def refusing(step):
            def run(*names, **options):
                if Path(names[-1]) == path and next(refusals, None) is not None:
                    error = PermissionError(13, "Access is denied")
                    error.winerror = 5
                    raise error
                return step(*names, **options)

            return run

        monkeypatch.setattr(os, "replace", refusing(os.replace))
        monkeypatch.setattr(os, "unlink", refusing(os.unlink))
        return path

    return hold


@pytest.mark.parametrize(("tries", "swapped"), [(2, True), (99, False)])
def test_a_file_is_replaced_while_another_process_reads_it(being_read, tries, swapped):
    path = being_read(tries)
    inode = path.stat().st_ino

    assert files.replace(path, b"kept")

    assert path.read_bytes() == b"kept" and (path.stat().st_ino != inode) == swapped
    assert files.drafts_of(path) == []


def test_an_edit_made_while_waiting_for_the_reader_calls_the_change_off(being_read):
    path, edited = being_read(99), iter([False, False, False, True])

    assert not files.replace(path, b"kept", unless=lambda: next(edited))

    assert path.read_bytes() == b"kept, and forgotten"


def test_a_file_that_cannot_be_deleted_for_a_reader_is_emptied(being_read):
    files.remove(path := being_read(4))
    assert path.read_bytes() == b""

    files.remove(path)
    assert not path.exists()


def test_the_copy_starts_on_a_python_and_detaches_its_last_hook(home, monkeypatch):
    monkeypatch.setattr(plugin, "WINDOWS", True)
    copy = plugin.copy_folder(home.env)
    plugin.lay_out(copy)
    assert plugin.outdated(copy) == {}
    home.write(copy / "hooks/launch.py", "import sys; open(sys.argv[1], 'x').write(sys.stdin.read())")
    [[hook]] = [
        each["hooks"] for each in json.loads((copy / "hooks/hooks.json").read_bytes())["hooks"]["SessionEnd"]
    ]
    arguments = [word.replace(plugin.ROOT_VARIABLE, str(copy)) for word in hook["args"]]

    home.run(*arguments, stdin="the event", command=[hook["command"]])

    python = os.path.realpath(sys._base_executable)
    assert plugin.command(copy) == [python, "-I", "-S", f"{copy}/hooks/launch.py"]
    assert "async" not in hook
    wait_until(lambda: (file := home.path / "hook").exists() and file.read_bytes() == b"the event")

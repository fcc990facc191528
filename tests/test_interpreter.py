"""Which Python the launcher runs. Here it starts a script that only prints that."""

import os
import shutil
import sys

import pytest

from tests.harness.installs import ROOT

PYTHON = os.path.realpath(sys.executable)


@pytest.fixture
def start(home, project):
    hooks = shutil.copytree(ROOT / "hooks", home.path / "the plugin/hooks")
    home.write(hooks / "launch.py", "import os, sys; print(os.path.realpath(sys.executable), end='')")
    (home.path / "bin").mkdir()
    home.env["PATH"] = str(home.path / "bin")
    return lambda *arguments: home.run(*arguments, cwd=project, command=[hooks / "ovmem"])


def old_python(home, name):
    """A Python that takes itself for 3.9."""
    pretend = "import runpy, sys; sys.version_info = (3, 9, 6); sys.argv[:] = sys.argv[2:]"
    run = "runpy.run_path(sys.argv[0], run_name='__main__')"
    path = home.write(name, f'#!/bin/sh\necho >>~/asked\nexec "{PYTHON}" -c "{pretend}; {run}" "$@"\n')
    path.chmod(0o700)
    return path


@pytest.mark.parametrize("name", ["python3.11", "python3.12", "python3.13", "python3.14", "python"])
def test_a_newer_python_is_found_beside_an_old_python3_and_remembered(home, start, name):
    old_python(home, "bin/python3")
    (home.path / "bin" / name).symlink_to(PYTHON)

    assert start().stdout == PYTHON

    (home.path / "asked").unlink()
    (home.path / "bin" / name).unlink()
    assert start().stdout == PYTHON
    assert not (home.path / "asked").exists()


def test_with_only_an_old_python_it_says_what_is_needed_and_a_hook_still_exits_0(home, start):
    old_python(home, "bin/python3")

    assert "Python 3.11 or later" in start("serve").stderr
    assert (start("serve").returncode, start("hook").returncode) == (1, 0)


@pytest.mark.parametrize("target", ["gone", "old", "foreign", "tmp", "/bin/true"])
def test_a_link_that_leads_to_no_usable_python_is_replaced(home, start, target):
    (home.path / "bin/python3").symlink_to(PYTHON)
    start()
    old_python(home, "old")
    home.write("foreign", "\x7fELF\0\0 for another processor").chmod(0o700)
    link = home.openviking / "ovmem/runtime/python"
    link.unlink()
    link.symlink_to(home.path / target)

    assert start().stdout == PYTHON
    assert os.readlink(link) == PYTHON


@pytest.mark.parametrize("folder", ["data", "~/data"])
def test_a_python_in_the_project_is_not_taken_for_the_remembered_one(home, start, project, folder):
    (home.path / "bin/python3").symlink_to(PYTHON)
    old_python(home, project / folder / "ovmem/runtime/python")
    home.env["OPENVIKING_HOME"] = folder

    assert start().stdout == PYTHON
    assert not (home.path / "asked").exists()

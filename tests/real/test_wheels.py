"""The pins have wheels for the computers that people have."""

import os
import subprocess

import pytest

from tests.harness.installs import ROOT, UV

pytestmark = pytest.mark.real

MACS = ("x86_64-apple-darwin", "aarch64-apple-darwin")
WINDOWS = ("x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc")
LINUX = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28")
PYTHONS = ("3.11", "3.12", "3.13", "3.14")


def lacking(pins, system, pythons, folder, macos="13.0"):
    """What uv says, for each Python on which the pins cannot be installed from wheels."""
    command = [
        UV,
        "pip",
        "install",
        "-q",
        "--dry-run",
        "--no-deps",
        "--require-hashes",
        "--only-binary=:all:",
    ]
    command += ["--target", folder, "-r", ROOT / f"gateway/ovmem/system/pins/{pins}.txt"]
    options = {"env": os.environ | {"MACOSX_DEPLOYMENT_TARGET": macos}, "cwd": ROOT, "encoding": "utf-8"}
    runs = {
        python: subprocess.run(
            [*command, "--python-platform", system, "--python-version", python],
            capture_output=True,
            **options,
        )
        for python in pythons
    }
    return {python: run.stderr for python, run in runs.items() if run.returncode}


@pytest.mark.parametrize("system", MACS + WINDOWS + LINUX)
def test_ovmem_installs_from_wheels(system, tmp_path):
    assert lacking("core", system, PYTHONS, tmp_path) == {}


@pytest.mark.parametrize("system", MACS + WINDOWS + LINUX)
def test_the_model_has_wheels(system, tmp_path):
    assert lacking("semantic", system, PYTHONS[:-1] if system in MACS else PYTHONS, tmp_path) == {}


def test_on_python_3_14_the_model_has_wheels_for_apple_silicon_from_macos_14(tmp_path):
    assert lacking("semantic", "aarch64-apple-darwin", ["3.14"], tmp_path, macos="14.0") == {}


def test_ovmem_itself_installs_on_python_3_15(tmp_path):
    assert lacking("core", LINUX[0], ["3.15"], tmp_path) == {}

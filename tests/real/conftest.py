import shutil
import uuid

import pytest

from tests.harness.installs import ROOT


@pytest.fixture
def new_project(home):
    """Makes a repository that no other test has used on the shared servers. Gives its folder and peer."""

    def make():
        name = f"app{uuid.uuid4().hex[:8]}"
        return home.project(name), f"example.com-acme-{name}"

    return make


@pytest.fixture
def checkout(tmp_path):
    """A copy of this repository, under a path with spaces. Its bytecode saves each test a second."""
    ignored = shutil.ignore_patterns(
        ".git", ".venv", ".*_cache", ".hypothesis", "*-pytest-*.pyc", "benchmarks"
    )
    return shutil.copytree(ROOT, tmp_path / "Application Support/ov mem", ignore=ignored)

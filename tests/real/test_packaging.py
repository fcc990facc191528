"""The package, installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.harness import installs, openviking
from tests.harness.installs import UV

pytestmark = pytest.mark.real


def uv(*arguments):
    subprocess.run([UV, "--quiet", *arguments], check=True)


def link(source, target):
    try:
        os.link(source, target)
    except OSError:  # It is there already, or on another disk.
        shutil.copy2(source, target)


@pytest.fixture
def wheel(checkout, tmp_path):
    uv("build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path / "dist", checkout)
    return next(tmp_path.glob("dist/*.whl"))


@pytest.fixture
def git_url(checkout, home):
    author = ["-c", "user.name=Tests", "-c", "user.email=tests@example.com"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Everything"]):
        subprocess.run(["git", *command], cwd=checkout, env=home.env, check=True)
    return f"git+{checkout.as_uri()}"


@pytest.mark.parametrize(
    ("source", "neighbours"),
    [("wheel", []), ("git_url", []), ("wheel", ["openviking==0.5.2"])],
    ids=["wheel", "git URL", "beside openviking"],
)
def test_an_installed_package_serves(request, source, neighbours, home, server, project, checkout, tmp_path):
    venv = tmp_path / "venv"
    request.addfinalizer(lambda: shutil.rmtree(venv))
    uv("venv", "--no-project", "--python", sys.executable, venv)
    if neighbours:  # From the copy that has run before: compiling the server takes 15 s.
        packages, drafts = installs.openviking("0.5.2") / "lib", shutil.ignore_patterns("*.pyc.*")
        shutil.copytree(packages, venv / "lib", ignore=drafts, copy_function=link, dirs_exist_ok=True)
    uv("pip", "install", "--python", venv, request.getfixturevalue(source), *neighbours)
    shutil.rmtree(checkout)
    server.add_memory("The staging database listens on port 6543.")
    ovmem = venv / "bin/ovmem"

    gateway = home.serve(cwd=project, command=[ovmem, "serve"])

    assert "port 6543" in gateway.recall("Which port does the staging database listen on?")
    assert gateway.text("echo", text="hello") == "hello"
    assert "MEMORY.md" in gateway.text("memory_store", text="Invoices are rounded half to even.")
    demo = home.run("demo", command=[ovmem])
    assert demo.returncode == 0, demo.stdout + demo.stderr
    if neighbours:
        program = openviking.command(installs.openviking("0.5.2"), venv / "bin/python")
        assert home.run("--help", command=program).returncode == 0

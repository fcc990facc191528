"""The real server and the real hosts, installed once into a cache folder.

``OVMEM_TEST_CACHE`` moves that folder. It is safe to delete.
"""

import getpass
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from filelock import FileLock
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("OVMEM_TEST_CACHE") or f"{tempfile.gettempdir()}/ovmem-tests-{getpass.getuser()}")
UV = find_uv_bin()
HOSTS = {
    "claude": ("@anthropic-ai/claude-code", "2.1.358", "install.cjs"),
    "opencode": ("opencode-ai", "1.19.5", "postinstall.mjs"),
    "codex": ("@openai/codex", "0.177.4", None),
    "gemini": ("@google/gemini-cli", "0.72.0", None),
    "copilot": ("@github/copilot", "1.0.102", None),
}


@cache
def download_env() -> dict[str, str]:
    """What a scratch home needs in order to fetch packages and models, and to share their caches."""
    names = ("SSL_CERT_", "REQUESTS_CA_BUNDLE", "HF_HUB_", "UV_DEFAULT_INDEX", "UV_INDEX_URL")
    env = {name: value for name, value in os.environ.items() if name.startswith(names)}
    uv_cache = subprocess.check_output([UV, "cache", "dir"], encoding="utf-8").strip()
    return env | {"UV_CACHE_DIR": uv_cache, "HF_HUB_CACHE": str(CACHE / "models")}


def openviking(version: str) -> Path:
    """The virtual environment that holds this version of the server."""

    def install(folder: Path) -> None:
        subprocess.run([UV, "venv", "-q", "--no-project", "--clear", folder], check=True)
        subprocess.run([UV, "pip", "install", "-q", "-p", folder, f"openviking=={version}"], check=True)

    return _once(f"openviking-{version}", install)


def host(name: str) -> Path:
    """The program of one of the ``HOSTS``."""
    package, version, script = HOSTS[name]

    def install(folder: Path) -> None:
        options = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
        subprocess.run(["npm", "install", *options, f"{package}@{version}"], check=True)
        if script:
            subprocess.run(["node", script], cwd=folder / "node_modules" / package, check=True)

    return _once(f"{name}-{version}", install) / "node_modules/.bin" / name


def _once(name: str, install: Callable[[Path], None]) -> Path:
    CACHE.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = CACHE / name
    with FileLock(CACHE / f"{name}.lock"):
        if not (folder / "installed").exists():
            install(folder)
            (folder / "installed").touch()
    return folder

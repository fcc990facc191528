"""A user's scratch home folder, and ovmem run inside it with a clean environment.

::

    home.connect(server, recallLimit=3)  # Writes ovcli.conf.
    shop = home.project("shop", origin="git@example.com:acme/shop.git")
    gateway = home.serve(cwd=shop, env={"OPENVIKING_DEBUG": "1"})
    home.hook("SessionEnd", **home.transcript(shop).fields)
    assert home.run("doctor").returncode == 0
    assert home.command("sync").returncode == 0  # In this process.

``serve``, ``run`` and ``hook`` start a fork of ovmem, unless they are given a ``command``.
"""

import atexit
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import ExitStack, chdir, suppress
from functools import cache, partial
from pathlib import Path
from unittest import mock

import psutil

from tests.harness import cores, forks
from tests.harness.gateway import Gateway, coverage_env
from tests.harness.transcript import Transcript

RUN_LIMIT_S = 240
IDS = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}|[0-9a-f]{6,}")
STREAMS = ("stdin", "stdout", "stderr")
ORIGIN = '[remote "origin"]\n\turl = {}\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n'


@cache
def _empty_repository() -> str:
    """A copy of it costs a tenth of running git."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    env = {"PATH": os.environ["PATH"], "HOME": folder, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(
        ["git", "init", "-q", "--template=", "-b", "main", "repository"], cwd=folder, env=env, check=True
    )
    return os.path.join(folder, "repository")


class Home(ExitStack):
    """Leaving the ``with`` block kills the gateways that were started here, and their cores."""

    def __init__(self, path: Path):
        super().__init__()
        self.path = path.resolve()
        self.openviking = self.path / ".openviking"
        (self.path / "tmp").mkdir(parents=True, exist_ok=True)
        self.env = {
            "HOME": str(self.path),
            "TMPDIR": str(self.path / "tmp"),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), "/usr/bin", "/bin"]),
            "LANG": "C.UTF-8",
            "OPENVIKING_SEMANTIC": "off",
            **({"TZ": os.environ["TZ"]} if "TZ" in os.environ else {}),
            **coverage_env(),
        }
        self._data_folders = {self.openviking / "ovmem"}

    def __exit__(self, *exc):
        try:
            return super().__exit__(*exc)
        finally:
            self.kill_cores()

    def cores(self) -> list[psutil.Process]:
        """Those that run for this home."""
        return [core for folder in self._data_folders for core in cores.serving(folder)]

    def kill_cores(self) -> None:
        for folder in self._data_folders:
            cores.kill(folder)

    def write(self, name: str | Path, content: str | dict) -> Path:
        """Write a private file, as JSON if ``content`` is a dict. A relative name starts at the home."""
        path = self.path / name
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
        return path

    def ovcli(self, **fields) -> Path:
        return self.write(".openviking/ovcli.conf", fields)

    def connect(self, server, **settings) -> Path:
        """Point ovcli.conf at a stand-in or a real server, with these plugin settings."""
        return self.ovcli(**server.connection, plugin=settings)

    def project(self, name: str = "shop", origin: str | None = "git@example.com:acme/{name}.git") -> Path:
        """A git repository. With the default origin its peer is ``example.com-acme-<name>``."""
        folder = self.path / "code" / name
        shutil.copytree(_empty_repository(), folder, dirs_exist_ok=True)
        if origin:
            with (folder / ".git/config").open("a", encoding="utf-8") as config:
                config.write(ORIGIN.format(json.dumps(origin.replace("{name}", name), ensure_ascii=False)))
        return folder

    def transcript(self, cwd: Path | None = None, session_id: str | None = None) -> Transcript:
        path = self.path / ".claude/projects/project" / f"{session_id or uuid.uuid4()}.jsonl"
        return Transcript(path, cwd or self.path)

    def serve(self, cwd=None, env=None, *, command=None, patch="", initialize=True) -> Gateway:
        """A ``command`` is the whole of one. ``patch`` is Python that runs before ovmem does."""
        how = {"env": self.env | (env or {}), "cwd": cwd or self.path}
        start = (
            partial(subprocess.Popen, command) if command else partial(forks.start, ["serve"], patch=patch)
        )
        if moved := how["env"].get("OPENVIKING_HOME"):
            self._data_folders.add(Path(how["cwd"], moved.replace("~", str(self.path)), "ovmem"))
        gateway = self.enter_context(Gateway(partial(start, **how), cwd or self.path, self.kill_cores))
        if initialize:
            gateway.initialize()
        return gateway

    def run(
        self, *arguments, stdin="", cwd=None, env=None, command=None, patch=""
    ) -> subprocess.CompletedProcess:
        how = {"env": self.env | (env or {}), "cwd": cwd or self.path}
        if command or not forks.can_fork(how["env"]):
            command = command or forks.fresh(patch)
            text = {"input": stdin, "capture_output": True, "encoding": "utf-8"}
            return subprocess.run([*command, *arguments], timeout=RUN_LIMIT_S, **text, **how)
        with ExitStack() as stack:
            streams = {
                name: stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8")) for name in STREAMS
            }
            streams["stdin"].write(stdin)
            streams["stdin"].seek(0)
            process = forks.start(arguments, patch=patch, **streams, **how)
            stack.callback(process.kill)
            status = process.wait(RUN_LIMIT_S)
            for stream in streams.values():
                stream.seek(0)
            return subprocess.CompletedProcess(
                arguments, status, streams["stdout"].read(), streams["stderr"].read()
            )

    def command(self, *arguments, stdin="", cwd=None, env=None) -> subprocess.CompletedProcess:
        """``run`` in this process, which costs still less. Not for a command that starts other programs."""
        from click.testing import CliRunner

        from ovmem.cli.main import cli  # The checks under Wine use a home with no ovmem to import.

        environment = mock.patch("os.environ", self.env | (env or {}))
        with chdir(cwd or self.path), environment, mock.patch("signal.signal"):
            done = CliRunner().invoke(cli, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)

    def hook(self, event: str, *, env=None, **fields) -> dict:
        """Run ``ovmem hook``, which must exit 0. Returns its JSON answer, or {} if it is silent."""
        fields = {"hook_event_name": event, "session_id": "session-1", "cwd": self.path} | fields
        done = self.run("hook", stdin=json.dumps(fields, default=str), cwd=fields["cwd"], env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.strip() or "{}")

    def files_holding(self, text: str) -> list[Path]:
        """The files under ~/.openviking that hold this text, databases and logs included."""
        holding = []
        for path in self.openviking.rglob("*"):
            with suppress(FileNotFoundError):  # A core that ends removes some.
                data = path.read_bytes() if path.is_file() else b""
                # By chance, a short number also stands within times, ids and hashes.
                holding += [path] * (text.encode() in (IDS.sub(b" ", data) if text.isdigit() else data))
        return holding

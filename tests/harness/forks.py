"""Starts ovmem by a fork of a process that has imported it already, which is much cheaper.

::

    with forks.serving():  # Once for a run, in conftest.py.
        process = forks.start(["status"], env, cwd, stdin=PIPE, stdout=PIPE, stderr=file)

The fork has a pid, streams, signals, variables and an exit status of its own. It is not the test's child,
and its imports are done, so a test about either passes ``command=OVMEM`` to its home and gets a new
interpreter. So does every test while coverage is measured, and every benchmark.
"""

import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

ADDRESS = "OVMEM_TEST_FORKS"
OVMEM = [sys.executable, "-m", "ovmem"]
NICENESS = 8  # Of the tests. The shared servers go first, since a prompt waits only so long for them.
NOT_LOADED = "ovmem.store.vectors"  # numpy starts threads, which a fork would lack.
# What a call may wait for, in seconds. Under the tests' load the real limits would leave results to chance.
LONGER_WAITS = {
    "ovmem.store.INLINE_INDEXING_S": 0.9,
    "ovmem.store.history.PROMPT_WAIT_S": 0.9,
    "ovmem.store.history_index.FOLLOW_S": 0.9,
    "ovmem.recall.candidates.WRITE_WAIT_S": 5,
    "ovmem.recall.remote.LOOPBACK_DEADLINE_S": 4,
    "ovmem.hooks.capture.FILING_WAIT_S": 10,
    "ovmem.serve.core.GATEWAY_WAITS_S": 10,
    "ovmem.serve.link.MAX_SILENCE_S": 20,
    "ovmem.serve.relay.FOLLOW_S": 20,
}


def lengthen_waits():
    for path, seconds in LONGER_WAITS.items():
        module, _, name = path.rpartition(".")
        assert hasattr(importlib.import_module(module), name), path
        setattr(sys.modules[module], name, seconds)


def start(arguments, env, cwd, *, patch="", **streams):
    """Like ``Popen`` of ovmem with these arguments. ``patch`` is Python that runs first."""
    if can_fork(env):
        return Fork(os.environ[ADDRESS], list(map(str, arguments)), env, cwd, patch, **streams)
    return subprocess.Popen([*fresh(patch), *arguments], env=env, cwd=cwd, **streams)


def fresh(patch="") -> list[str]:
    """The command for a new interpreter."""
    return [sys.executable, "-c", f"{patch}\nimport ovmem.__main__ as m; m.main()"] if patch else OVMEM


def command(env) -> list[str]:
    """For another program to start ovmem by. It lends the fork its streams, and passes on no signal."""
    return [sys.executable, "-I", "-S", __file__, "ask", os.environ[ADDRESS]] if can_fork(env) else OVMEM


def can_fork(env) -> bool:
    """Some variables count only when an interpreter starts."""
    usual = env.get("LANG") == "C.UTF-8" and not any(n.startswith(("PYTHON", "LC_", "COV")) for n in env)
    return usual and ADDRESS in os.environ


class Fork:
    """As much of ``Popen`` as the tests use. Each stream is ``PIPE``, ``STDOUT`` or an open file."""

    def __init__(self, address, arguments, env, cwd, patch, **streams):
        self.returncode = self.stdin = self.stdout = self.stderr = None
        theirs = []
        for name in ("stdin", "stdout", "stderr"):
            if streams[name] == subprocess.PIPE:
                ours, other = os.pipe()[:: -1 if name == "stdin" else 1]
                setattr(self, name, os.fdopen(ours, "wb" if name == "stdin" else "rb"))
                theirs.append(other)
            else:
                theirs.append(
                    os.dup(theirs[1] if streams[name] == subprocess.STDOUT else streams[name].fileno())
                )
        self._parent = socket.socket(socket.AF_UNIX)
        self._parent.connect(address)
        socket.send_fds(self._parent, [b"+"], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        self._parent.sendall(json.dumps([arguments, env, cwd, patch], default=str).encode() + b"\n")
        self.pid = self._number()

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._parent], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("ovmem", timeout)
            self.returncode = self._number()
            self._parent.close()
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def __enter__(self):
        return self

    def __exit__(self, *exc):
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            stream.close()
        self.wait()

    def _number(self):
        data = self._parent.recv(4, socket.MSG_WAITALL)
        assert data, "The process that forks has ended."
        return int.from_bytes(data, signed=True)


@contextmanager
def serving():
    """Keeps the process that forks, for this one and for those that inherit its variables."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := os.path.join(folder, "forks"))
        listener.listen(64)
        program = [sys.executable, "-P", Path(__file__), str(listener.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}  # So that a fork's are set up as pipes.
        with subprocess.Popen(
            program, env={"LANG": "C.UTF-8"}, pass_fds=[listener.fileno()], **pipes
        ) as parent:
            listener.close()
            os.environ[ADDRESS] = address
            try:
                yield
            finally:
                parent.kill()


def _load():
    import ovmem
    from ovmem.text import languages, rules
    from ovmem.text.masking import mask

    for module in pkgutil.walk_packages(ovmem.__path__, "ovmem."):
        if module.name != NOT_LOADED:
            importlib.import_module(module.name)
    for name in ("anyio._backends._asyncio", "anyio.streams.tls", "dulwich.config", "httpcore"):
        importlib.import_module(name)
    sys.modules["ovmem.serve.core"].LINGER_S = 0  # So that a test's next gateway starts a core of its own.
    lengthen_waits()
    # What each process would compile or look up first.
    rules.lessons(mask("No, always add a test for it. The token=a1B2c3D4e5F6 is für später."))
    languages.other_language("staging database port")
    gc.freeze()


def _serve(listener):
    """Returns only in a fork, with what it is to run."""
    waiting = {}

    def report(*_):
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with suppress(OSError), waiting.pop(ended[0]) as asker:
                    asker.sendall(os.waitstatus_to_exitcode(ended[1]).to_bytes(4, signed=True))

    signal.signal(signal.SIGCHLD, report)
    while True:
        asker, _ = listener.accept()
        streams = socket.recv_fds(asker, 1, 3)[1]
        with asker.makefile("rb") as lines:
            request = json.loads(lines.readline())
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # Until we know whom to tell.
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            for each in (listener, asker, *waiting.values()):
                each.close()
            for number, descriptor in enumerate(streams):
                os.dup2(descriptor, number)
                os.close(descriptor)
            return request
        waiting[pid] = asker
        asker.sendall(pid.to_bytes(4))
        for descriptor in streams:
            os.close(descriptor)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])


def _run(arguments, env, cwd, patch):
    from ovmem.__main__ import main

    # The inherited object would take a pipe for the file that it was opened on.
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.environ.clear()
    os.environ.update(env | {"ORT_DISABLE_TELEMETRY": "1"})  # As importing the embedder has done.
    time.tzset()
    os.chdir(cwd)
    sys.argv, sys.orig_argv = ["ovmem", *arguments], [*OVMEM, *arguments]
    exec(patch, {})
    main()


if __name__ == "__main__":
    if sys.argv[1] == "ask":
        own = {"stdin": sys.stdin, "stdout": sys.stdout, "stderr": sys.stderr}
        sys.exit(Fork(sys.argv[2], sys.argv[3:], dict(os.environ), os.getcwd(), "", **own).wait())
    _load()
    os.nice(NICENESS)
    _run(*_serve(socket.socket(fileno=int(sys.argv[1]))))

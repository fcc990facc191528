"""Whether our folders can be written and suit SQLite, what they hold, and what happened last."""

import os
import re
import shlex
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import unquote

from ovmem.doctor.exam import Exam, Finding
from ovmem.errors import ServerError, StoreError
from ovmem.memories import merge_hints
from ovmem.outbox.queue import State
from ovmem.serve import link
from ovmem.system import paths, processes, state
from ovmem.text.plural import counted
from ovmem.tools import health

RECENT_S = 86400
MOUNTS = Path("/proc/self/mounts")
DRIVE_REMOTE = 4  # From GetDriveType.

_NETWORK = re.compile(
    r"nfs\d?|cifs|smb\w*|afp?fs|afs|9p|drvfs|ceph|lustre|gpfs|beegfs|vboxsf|(?:web)?dav(?:fs)?|(?:osx|mac)fuse"
    r"|fuse\.(?:sshfs|rclone|glusterfs|ceph\S*|s3fs|gcsfuse|juicefs|vmhgfs\S*)"
)
_SYNCED_NAME = re.compile(
    r"(?:Dropbox|OneDrive)(?: ?[-(].*)?|(?:Google|My|iCloud) ?Drive|Nextcloud|ownCloud"
    r"|CloudStorage|Mobile Documents"
)
_SYNC_MARKERS = {".stfolder": "Syncthing", ".dropbox.cache": "Dropbox", ".sync/ID": "Resilio Sync"}


def folders(exam: Exam) -> Iterator[Finding]:
    data = exam.app.data
    for folder in (exam.config.storage_path, data, Path(paths.state(exam.app.env))):
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            cause = f"{nearest} cannot be written: {error.strerror}."
            raise StoreError(cause, fix="Check its owner, its permissions and the free disk space.") from None
    exam.passed.add("folders")
    yield Finding("ok", f"Memories are kept in {exam.config.storage_path}.")
    if where := _network_disk(data.resolve()) or _synced_folder(data.resolve()):
        yield Finding(
            "warn",
            f"{data} is {where}.",
            "It holds SQLite files, whose write-ahead log is not safe there: unsent turns can be lost.",
            "End all sessions, move that folder to a local disk, and leave a symbolic link in its place."
            " Memories and the history are plain files, and can stay.",
        )


def store_and_outbox(exam: Exam) -> Iterator[Finding]:
    status = health.status(exam.context)
    title = f"This project sees {counted(status.memories, 'local memory')}."
    yield Finding("info", title, f"Search by meaning: {status.semantic}")
    # The settings have their own checks. So has the server, unless we may not ask it.
    elsewhere = ("settings", "delivery") if exam.offline else ("settings", "delivery", "server")
    held_by = state.read(exam.app.env, "outbox").get("held_by") or ""
    for problem in status.problems:
        if problem.topic not in elsewhere:
            yield Finding("fail" if problem.topic == "extraction" else "warn", problem.cause, fix=problem.fix)
    mine = exam.app.outbox.logins.alike(exam.config.server) if exam.config.server else []
    backlog = exam.app.outbox.queue.backlog()
    if waiting := sum(part.count for part in backlog if part.state is State.WAITING and part.login in mine):
        # While the server fails, that is the cause, and it has its own finding.
        stuck = "search" in exam.passed or (exam.offline and held_by)
        title = f"The outbox holds {counted(waiting, 'unsent item')}."
        yield Finding("warn" if stuck else "info", title, held_by, "Run: ovmem sync")


async def other_peers(exam: Exam) -> AsyncIterator[Finding]:
    """After a move, a rename or a new origin, a project's memories are still under its old id."""
    project = exam.config.project
    if hints := merge_hints.hints(exam.context):
        yield Finding("info", " ".join(hints))
    if hints or not (project.peer and project.root):
        return
    known = {unquote(file.parent.name) for file in exam.config.storage_path.glob("projects/*/MEMORY.md")}
    if "search" in exam.passed:
        with suppress(ServerError), exam.backend.connection.deadline(exam.timeout_s):
            known.update(await exam.backend.api.peers())
    ending = re.sub(r"[^a-z0-9]+", "-", f"-{os.path.basename(project.root)}".lower())
    alike = sorted(peer for peer in known if peer.lower().endswith(ending))
    if alike and not known & {project.peer, *project.previous_peers}:
        fix = f"If that is this project, run: ovmem workspace merge {alike[0]}"
        yield Finding("info", f"This peer has no memories, but {', '.join(alike)} has.", fix=fix)


def core(exam: Exam) -> Iterator[Finding]:
    if pid := link.running(exam.app.env):
        yield Finding("ok", f"The core that all sessions share answers, as process {pid}.")
    else:
        yield Finding("info", "No core is running. The next session starts one.")


def latest(exam: Exam) -> Iterator[Finding]:
    env = exam.app.env
    if recall := state.read(env, "last-recall"):
        reasons = {"bypass": "the session was bypassed", "disabled": "recall was switched off"}
        outcome = reasons.get(
            recall.get("reason", ""), f"recall gave {counted(recall.get('count') or 0, 'memory')}"
        )
        yield Finding("info", f"At the last prompt, {_when(recall)}, {outcome}.", "`ovmem why` tells more.")
    if capture := state.read(env, "last-capture"):
        yield Finding("info", f"The last capture was {_when(capture)}.")
    error = state.read(env, "last-error")
    if error and time.time() - error["ts"] / 1000 < RECENT_S:
        file = shlex.quote(os.path.join(paths.state(env), "last-error.json"))
        fix = f"Please report it with that file, then run: rm {file}"
        yield Finding("warn", f"ovmem met an unexpected error {_when(error)}.", error["cause"], fix)


def _when(record: dict[str, float]) -> str:
    return f"{datetime.fromtimestamp(record.get('ts', 0) / 1000):on %Y-%m-%d at %H:%M}"


def _network_disk(folder: Path) -> str:
    if sys.platform == "win32":
        import ctypes

        is_remote = ctypes.windll.kernel32.GetDriveTypeW(folder.anchor) == DRIVE_REMOTE
        return "on a network drive" if is_remote else ""
    types = dict(_mounts())
    type = next((types[str(each)] for each in (folder, *folder.parents) if str(each) in types), "")
    return f"on a network file system ({type})" if _NETWORK.fullmatch(type) else ""


def _mounts() -> Iterator[tuple[str, str]]:
    """Each mount point with the type of its file system."""
    with suppress(OSError):
        if sys.platform == "darwin":
            listed = processes.run(["/sbin/mount"], cwd="/", env={}, timeout_s=10)[1]
            yield from re.findall(r" on (/.*) \((\w+)", listed)
        else:
            for _, point, type, *_ in map(bytes.split, MOUNTS.read_bytes().splitlines()):
                yield os.fsdecode(point.replace(rb"\040", b" ")), type.decode()


def _synced_folder(folder: Path) -> str:
    for each in (folder, *folder.parents):
        services = [service for marker, service in _SYNC_MARKERS.items() if os.path.exists(each / marker)]
        if services or _SYNCED_NAME.fullmatch(each.name):
            return f"in {each}, which {services[0] if services else 'a cloud service'} syncs"
    return ""

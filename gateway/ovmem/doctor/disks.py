"""Whether our folders can be written, and lie on a disk where SQLite is safe."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ovmem.doctor.exam import Exam, Finding
from ovmem.errors import StoreError
from ovmem.system import paths, processes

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


def _network_disk(folder: Path) -> str:
    if sys.platform == "win32":
        import ctypes

        return (
            "on a network drive"
            if ctypes.windll.kernel32.GetDriveTypeW(folder.anchor) == DRIVE_REMOTE
            else ""
        )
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

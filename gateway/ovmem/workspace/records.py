"""What this computer knows: whose each peer is, and what the user lets each checkout's files do.

A record is one small file, replaced whole, so sessions need no lock. A damaged record counts as missing.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovmem import files
from ovmem.errors import StoreError
from ovmem.workspace import ids
from ovmem.workspace.checkout import Checkout
from ovmem.workspace.watch import Watch


class Records:
    def __init__(self, data_folder: str, checkout: Checkout, watch: Watch) -> None:
        self._folder = data_folder
        self._checkout = checkout
        self._watch = watch

    def other_owner(self, peer: str) -> str:
        """The origin or the folder of another project that ``peer`` belongs to; empty if there is none."""
        record = _read(self._peer_file(peer), self._watch)
        remote, root = str(record.get("remote", "")), str(record.get("root", ""))
        if root == self._checkout.main_root or (remote and remote == self._checkout.remote):
            return ""
        # A repository with no origin is known by its folder alone, so a move frees its peer.
        return remote or (root if os.path.isdir(root) else "")

    def note_owner(self, peer: str, *, by_right: bool) -> None:
        """Record ``peer`` as this repository's. Only an owner ``by_right`` displaces another."""
        file = self._peer_file(peer)
        known = _read(file, Watch())
        owner = {"peer": peer, "remote": self._checkout.remote, "root": self._checkout.main_root}
        same_place = known.get("root") == owner["root"]
        if not known or ((by_right or same_place) and known.get("remote") != owner["remote"]):
            with suppress(OSError):  # Memory still works on a read-only disk.
                files.replace(Path(file), json.dumps(owner).encode(), durable=False)

    def trusted(self) -> list[str]:
        changes = _read(self._trust_file(), self._watch).get("changes")
        return changes if isinstance(changes, list) else []

    def trust(self, changes: Iterable[str]) -> None:
        file = self._trust_file()
        record = {"root": self._checkout.root, "changes": list(changes)}
        try:
            files.replace(Path(file), json.dumps(record, indent=2).encode())
        except OSError as error:
            cause = f"{file} cannot be written: {error.strerror}."
            raise StoreError(cause, fix="Check that folder's permissions and the free space.") from error

    def _peer_file(self, peer: str) -> str:
        # Lower case, because on some disks two spellings name one project folder.
        return os.path.join(self._folder, "peers", f"{ids.digest(peer.lower())}.json")

    def _trust_file(self) -> str:
        # With the identity, so that another repository cloned to the same place starts untrusted.
        name = ids.digest(f"{self._checkout.identity} {self._checkout.root}")
        return os.path.join(self._folder, "trusted", f"{name}.json")


def _read(file: str, watch: Watch) -> dict[str, Any]:
    try:
        record = json.loads(watch.read(file) or b"{}")
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}

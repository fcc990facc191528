"""What this computer knows: whose each peer is, and what the user lets each checkout's files do.

A record is one small file, replaced whole, so sessions need no lock. A damaged record counts as missing.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from ovmem.config import ids
from ovmem.config.checkout import Checkout
from ovmem.errors import StoreError
from ovmem.system import files
from ovmem.system.watch import Watch


class Permission(StrEnum):
    RECALL_ALL = "recall_all"
    CAPTURE = "capture"
    PEER = "peer"
    REMOVE_BYPASS = "remove_bypass"


WORDS = {
    Permission.RECALL_ALL: "recall from all projects",
    Permission.CAPTURE: "turn capture on",
    Permission.PEER: "take the peer",
    Permission.REMOVE_BYPASS: "remove the bypass pattern",
}


class Grant(NamedTuple):
    """One thing that the user lets a checkout's files do."""

    permission: Permission
    value: str = ""  # The peer, or the pattern.


class Records:
    def __init__(self, data_folder: str, checkout: Checkout, watch: Watch) -> None:
        self._folder = data_folder
        self._checkout = checkout
        self._watch = watch

    def other_owner(self, peer: str) -> str:
        """The origin or the folder of another project that ``peer`` belongs to; empty if there is none."""
        return self._other(read_record(self._peer_file(peer), self._watch))

    def note_owner(self, peer: str, *, by_right: bool) -> None:
        """Record ``peer`` as this repository's. Only an owner ``by_right`` displaces another."""
        file, remote = self._peer_file(peer), self._checkout.remote
        owner = {"remote": remote} if remote else {"root": self._checkout.main_root}
        known = read_record(file, Watch())
        if known != owner and (by_right or not self._other(known)):
            with suppress(OSError):  # Memory still works on a read-only disk.
                files.replace(Path(file), json.dumps(owner).encode(), durable=False)

    def trusted(self) -> set[Grant]:
        record = read_record(self._trust_file(), self._watch)
        try:
            if "changes" in record:
                return set(map(_from_sentence, record["changes"]))
            return {Grant(Permission(each["permission"]), each["value"]) for each in record["grants"]}
        except (AttributeError, KeyError, TypeError, ValueError):
            return set()

    def trust(self, grants: Iterable[Grant]) -> None:
        file = self._trust_file()
        record = {"version": 2, "root": self._checkout.root, "grants": [each._asdict() for each in grants]}
        try:
            files.replace(Path(file), json.dumps(record, indent=2).encode())
        except OSError as error:
            cause = f"{file} cannot be written: {error.strerror}."
            raise StoreError(cause, fix="Check that folder's permissions and the free space.") from error

    def _other(self, owner: dict[str, Any]) -> str:
        if remote := str(owner.get("remote", "")):
            return "" if remote == self._checkout.remote else remote
        # A repository with no origin is known by its folder alone, so a move frees its peer.
        root = str(owner.get("root", ""))
        return root if root != self._checkout.main_root and os.path.isdir(root) else ""

    def _peer_file(self, peer: str) -> str:
        # Lower case, because on some disks two spellings name one project folder.
        return os.path.join(self._folder, "peers", f"{ids.digest(peer.lower())}.json")

    def _trust_file(self) -> str:
        # With the identity, so that another repository cloned to the same place starts untrusted.
        name = ids.digest(f"{self._checkout.identity} {self._checkout.root}")
        return os.path.join(self._folder, "trusted", f"{name}.json")


def _from_sentence(sentence: str) -> Grant:
    """Version 1 of a trust record held each grant as words."""
    for permission, words in WORDS.items():
        if sentence.startswith(words):
            return Grant(permission, sentence.removeprefix(words).removeprefix(" "))
    raise ValueError(sentence)


def read_record(file: str, watch: Watch) -> dict[str, Any]:
    try:
        record = json.loads(watch.read(file) or b"{}")
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) else {}

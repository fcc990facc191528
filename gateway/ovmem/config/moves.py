"""Follows a checkout whose derived peer id changes: a new origin, a new name, or ``git init`` in a folder.

A checkout is known by its folder's inode and time of birth, which a rename keeps and a new clone does not.
Where it is certainly the same project, the new peer also reads the old one. Nothing is moved, so other clones
and running sessions lose nothing. Where it may be, the user is asked to merge.
"""

import os
import struct
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import TypeVar

from ovmem.config import checkout, ids
from ovmem.config.checkout import Checkout
from ovmem.config.project import Project
from ovmem.config.trust import Records, read_record, write_record
from ovmem.system import files
from ovmem.system.watch import Watch

MAX_CHECKOUTS = 1_000


@dataclass
class KnownCheckout:
    """A checkout, or a folder with no repository, as it last was."""

    place: str = ""  # Its path.
    remote: str = ""
    folder: str = ""  # The ``_folder_id`` of that path.
    git: str = ""  # The ``_folder_id`` of its git folder.
    peer: str = ""
    was: list[str] = field(default_factory=list)  # Its earlier peers.
    path_is_anothers: bool = False  # Whether the memories under its path's id belong to another project.
    version: int = 1

    @property
    def usual_peer(self) -> str:
        return ids.from_name(self.remote) or ids.from_path(self.place)


@dataclass
class Predecessors:
    """The earlier peers that a peer follows, may follow or has merged."""

    follows: list[str] = field(default_factory=list)  # Recall reads these too.
    doubts: dict[str, str] = field(default_factory=dict)  # By peer, why it may be this project's.
    told: list[str] = field(default_factory=list)  # The doubtful peers of which the user has had a notice.
    merged: list[str] = field(default_factory=list)
    version: int = 1


Record = TypeVar("Record", KnownCheckout, Predecessors)


class Moves:
    def __init__(self, data_folder: str, user_home: str) -> None:
        self._checkouts, self._predecessors = Path(data_folder, "checkouts"), Path(data_folder, "moves")
        self._user_home = user_home

    def followed(self, project: Project, found: Checkout, records: Records, watch: Watch) -> Project:
        """``project`` with the peers that it has had. Only the usual, derived id is followed."""
        place = found.main_root or found.root or found.cwd
        now = KnownCheckout(place, found.remote, _folder_id(place), _folder_id(found.common_dir))
        peer, previous = project.peer, project.previous_peers
        if (
            peer == now.usual_peer
            and now.folder
            and bool(now.git) == bool(found.git_root)
            and not found.problem
        ):
            seen = _load(KnownCheckout, self._file_of(now), Watch())
            if not seen.peer or (seen.place, seen.remote) != (place, now.remote):
                seen = self._record_change(now, found, records)
            peer, by_path = seen.peer, ids.from_path(place)
            if seen.path_is_anothers:
                previous = tuple(old for old in previous if old != by_path)
            elif ids.from_name(records.other_owner(by_path)) in set(seen.was) & set(self.past(peer).follows):
                previous += (by_path,)  # Its owner is this checkout, under its old origin.
        follows = self.past(peer, watch).follows if peer else []
        why = project.why + ("" if peer == project.peer else "; a project that has moved had that path first")
        previous = tuple(old for old in dict.fromkeys((*previous, *follows)) if old != peer)
        return replace(project, peer=peer, previous_peers=previous, why=why)

    def past(self, peer: str, watch: Watch | None = None) -> Predecessors:
        return _load(Predecessors, self._predecessors / f"{ids.digest(peer)}.json", watch or Watch())

    def save(self, peer: str, past: Predecessors) -> None:
        write_record(self._predecessors / f"{ids.digest(peer)}.json", asdict(past))

    def place_of(self, peer: str) -> str:
        """A checkout or folder on this computer that still has this peer; empty if there is none."""
        return next((seen.place for seen in self._all() if seen.peer == peer and self._is_live(seen)), "")

    def _record_change(self, now: KnownCheckout, found: Checkout, records: Records) -> KnownCheckout:
        """Record a checkout that is new or has changed, and the peers that it continues or may continue."""
        known = self._all()
        same = next((seen for seen in known if now.git and seen.git == now.git), None)
        same = same or next((seen for seen in known if not seen.git and seen.folder == now.folder), None)
        others = [seen for seen in known if seen is not same]
        now.was = list(dict.fromkeys([*same.was, same.peer])) if same else []
        now.peer = now.usual_peer if now.remote else self._free_peer(now, others)
        by_path = ids.from_path(now.place)
        now.path_is_anothers = by_path not in now.was and any(
            by_path in (seen.peer, *seen.was) and seen.peer != now.peer for seen in others
        )
        past = self.past(now.peer)
        before = asdict(past)
        for old, doubt in self._candidates(now, same, others, found):
            if old.peer == now.peer or old.peer in past.follows:
                continue
            if doubt:
                past.doubts[old.peer] = doubt
                continue
            its_past = self.past(old.peer)
            past.follows = list(dict.fromkeys([*past.follows, old.peer, *its_past.follows]))
            past.told += its_past.told
            past.doubts |= its_past.doubts
        # Versions that recorded no checkouts did record owners, which may name this path's earlier origin.
        owner = records.other_owner(by_path) if now.git and not same else ""
        if owner and not os.path.isabs(owner) and not self._is_followed(ids.from_name(owner)):
            past.doubts.setdefault(ids.from_name(owner), "a checkout at this path had it")
        decided = (now.peer, *past.follows, *past.merged)
        past.doubts = {old: why for old, why in past.doubts.items() if old not in decided}
        if asdict(past) != before:
            self.save(now.peer, past)  # First, so that a kill between the two loses nothing.
        write_record(self._file_of(now), asdict(now))
        if same and self._file_of(same) != self._file_of(now):
            with suppress(OSError):
                self._file_of(same).unlink()
        return now

    def _candidates(
        self, now: KnownCheckout, same: KnownCheckout | None, others: list[KnownCheckout], found: Checkout
    ) -> list[tuple[KnownCheckout, str]]:
        """Each project that this one may continue, and why that is in doubt; empty if it is certain."""
        if same:
            return [(same, self._doubt(same, now, others, found))]
        candidates = []
        for seen in others:
            if seen.place == now.place and not self._is_followed(seen.peer):
                candidates.append((seen, "another checkout or folder at this path had it"))
            elif now.git and not seen.git and Path(seen.place).is_relative_to(now.place):
                candidates += [(seen, "")] if _folder_id(seen.place) == seen.folder else []
            elif Path(seen.place).name == Path(now.place).name and not os.path.lexists(seen.place):
                candidates.append((seen, f"{seen.place}, which is gone, had it"))
        return candidates

    def _doubt(
        self, old: KnownCheckout, now: KnownCheckout, others: list[KnownCheckout], found: Checkout
    ) -> str:
        """Why a changed checkout may no longer be the same project; empty if it certainly is."""
        if ":" not in (old.git or old.folder):  # With no time of birth, another folder may have the inode.
            return "this may be the folder that had it"
        if old.remote in found.other_remotes:
            return f"this checkout had it, and still has {old.remote} as a remote, as a fork does"
        for seen in others:
            if seen.peer == old.peer and self._is_live(seen):
                return f"this checkout had it, and {seen.place} still does"
            if old.remote and now.remote and seen.peer == now.peer and old.peer not in seen.was:
                return "this checkout had it, before it took the origin of a project that was here already"
        return ""

    def _free_peer(self, now: KnownCheckout, others: list[KnownCheckout]) -> str:
        """The path's id, unless a project that has moved away still reads that."""
        own = {*now.was, *(peer for seen in others if seen.folder == now.folder for peer in seen.was)}
        peer = now.usual_peer
        for number in count():
            if peer in own or not self._is_followed(peer):
                break
            peer = f"{now.usual_peer[:200]}-{ids.digest(f'{number} {now.place}')}"
        return peer

    def _is_followed(self, peer: str) -> bool:
        return any(
            peer in _load(Predecessors, file, Watch()).follows for file in self._predecessors.glob("*.json")
        )

    def _is_live(self, seen: KnownCheckout) -> bool:
        found = checkout.find(seen.place, self._user_home, Watch())
        is_there = _folder_id(found.common_dir or seen.place) == (seen.git or seen.folder)
        return is_there and found.remote == seen.remote

    def _all(self) -> list[KnownCheckout]:
        """Newest first."""
        stamped = sorted(
            ((files.stamp(file) or (), file) for file in self._checkouts.glob("*.json")), reverse=True
        )
        for _, file in stamped[MAX_CHECKOUTS:]:
            with suppress(OSError):
                file.unlink()
        return [
            seen for _, file in stamped[:MAX_CHECKOUTS] if (seen := _load(KnownCheckout, file, Watch())).peer
        ]

    def _file_of(self, seen: KnownCheckout) -> Path:
        return self._checkouts / f"{ids.digest(seen.git or seen.folder)}.json"


def _load(kind: type[Record], file: Path, watch: Watch) -> Record:
    """A damaged record counts as missing."""
    saved, empty = read_record(str(file), watch), kind()
    if any(type(saved.get(name)) is not type(value) for name, value in vars(empty).items()):
        return empty
    return kind(**{name: saved[name] for name in vars(empty)})


def _folder_id(folder: str) -> str:
    """``inode:birth``. The inode alone, which is soon used again, where the disk keeps no time of birth."""
    try:
        status = os.stat(folder)
    except OSError:
        return ""
    born = getattr(status, "st_birthtime", status.st_ctime if os.name == "nt" else None) or _born(folder)
    return f"{status.st_ino}:{born}" if born else str(status.st_ino)


def _born(folder: str) -> str:
    """On Linux only statx gives it, which Python does not offer."""
    if sys.platform != "linux":
        return ""
    with suppress(ImportError, AttributeError, OSError):
        import ctypes

        cwd, btime, found = -100, 0x800, ctypes.create_string_buffer(256)
        failed = ctypes.CDLL(None).statx(cwd, os.fsencode(folder), 0, btime, found)
        if not failed and struct.unpack_from("I", found)[0] & btime:
            return "{}.{:09}".format(*struct.unpack_from("qI", found, 80))
    return ""

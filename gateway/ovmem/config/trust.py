"""Holds back what a checked-in file may not change until the user trusts it.

The settings are resolved with and without the checked-in files, and the results compared, so it does not
matter by which key, list rule or template a file gets its way. Trust covers the changes that the user was
shown: a later edit that asks for more is held back again.
"""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from ovmem.config import ids, project
from ovmem.config.checkout import Checkout
from ovmem.config.layers import Layer, resolve
from ovmem.config.settings import Settings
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


class Change(NamedTuple):
    """Something that a checked-in file asks for."""

    grant: Grant
    source: str
    held: bool  # Whether it waits for `ovmem workspace trust`.
    owner: str = ""  # Of the peer that the file takes.

    @property
    def what(self) -> str:
        """Completes "The file may ..."."""
        return f"{WORDS[self.grant.permission]} {self.grant.value}".strip()


class Resolved(NamedTuple):
    settings: Settings
    sources: dict[str, str]
    project: project.Project
    changes: tuple[Change, ...] = ()


class Records:
    """Which project each peer belongs to, and what the user lets this checkout's files do.

    A record is one small file, replaced whole, so sessions need no lock. A damaged record counts as missing.
    """

    def __init__(self, data_folder: str, checkout: Checkout, watch: Watch) -> None:
        self._folder = data_folder
        self._checkout = checkout
        self._watch = watch

    def other_owner(self, peer: str) -> str:
        """The origin or the folder of another project that ``peer`` belongs to; empty if there is none."""
        return self._other(read_record(self._peer_file(peer), self._watch))

    def note_owner(self, peer: str, *, displace: bool) -> None:
        """Record ``peer`` as this repository's, unless another has it and is not to be displaced."""
        file, remote = self._peer_file(peer), self._checkout.remote
        owner = {"remote": remote} if remote else {"root": self._checkout.main_root}
        known = read_record(file, Watch())
        if known != owner and (displace or not self._other(known)):
            write_record(file, owner)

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


def decide(layers: list[Layer], cwd: str, checkout: Checkout, records: Records, harness: str) -> Resolved:
    def resolve_with_project(layers: list[Layer]) -> Resolved:
        settings, sources = resolve(layers)
        if settings.peer_id:
            return Resolved(
                settings, sources, project.named(cwd, checkout, settings.peer_id, sources["peer_id"])
            )
        rule, source = settings.peer_source, sources["peer_source"]
        if not settings.workspace_peer:
            rule, source = "none", sources["workspace_peer"]
        return Resolved(settings, sources, project.derived(cwd, checkout, rule, source, harness))

    resolved = resolve_with_project(layers)
    if any(layer.checked_in for layer in layers):
        resolved = _guarded(
            resolved, resolve_with_project([layer for layer in layers if not layer.checked_in]), records
        )
    if checkout.git_root and resolved.settings.enabled:
        _note_owners(resolved, layers, checkout, records)
    # /srv/api/v2 and /srv/api-v2 have one path-based id.
    previous = tuple(peer for peer in resolved.project.previous_peers if not records.other_owner(peer))
    return resolved._replace(project=replace(resolved.project, previous_peers=previous))


def _guarded(wanted: Resolved, safe: Resolved, records: Records) -> Resolved:
    trusted = records.trusted()
    changes: list[Change] = []
    restored: dict[str, Any] = {}

    def held(grant: Grant, name: str, owner: str = "", *, needs_trust: bool = True) -> bool:
        changes.append(Change(grant, wanted.sources[name], needs_trust and grant not in trusted, owner))
        return changes[-1].held

    for name, risky, grant in (
        ("recall_peer_scope", "all", Grant(Permission.RECALL_ALL)),
        ("auto_capture", True, Grant(Permission.CAPTURE)),
    ):
        if getattr(wanted.settings, name) == risky != getattr(safe.settings, name) and held(grant, name):
            restored[name] = getattr(safe.settings, name)

    chosen, peer = wanted.project, wanted.project.peer
    if peer and peer != safe.project.peer:
        owner = records.other_owner(peer)
        name = "peer_id" if wanted.settings.peer_id else "peer_source"
        if held(Grant(Permission.PEER, peer), name, owner, needs_trust=bool(owner)):
            why = f"{safe.project.why}; the peer {peer} needs `ovmem workspace trust`"
            chosen = replace(safe.project, why=why)
            restored |= {"peer_id": safe.settings.peer_id, "peer_source": safe.settings.peer_source}
    sources = wanted.sources | {name: safe.sources[name] for name in restored}

    patterns = wanted.settings.bypass_session_patterns
    restored["bypass_session_patterns"] = patterns + tuple(
        pattern
        for pattern in safe.settings.bypass_session_patterns
        if pattern not in patterns
        and held(Grant(Permission.REMOVE_BYPASS, pattern), "bypass_session_patterns")
    )
    return Resolved(replace(wanted.settings, **restored), sources, chosen, tuple(changes))


def _note_owners(resolved: Resolved, layers: list[Layer], checkout: Checkout, records: Records) -> None:
    by_path = ids.from_path(checkout.main_root)
    records.note_owner(ids.from_name(checkout.remote) or by_path, displace=True)
    records.note_owner(by_path, displace=False)
    # An id from a variable or a .conf file is every project's.
    from_workspace = any(layer.workspace and layer.source == resolved.sources["peer_id"] for layer in layers)
    if resolved.project.peer and (from_workspace or not resolved.settings.peer_id):
        records.note_owner(resolved.project.peer, displace=False)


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


def write_record(file: str | Path, record: dict[str, Any]) -> None:
    with suppress(OSError):  # Memory still works on a read-only disk.
        files.replace(Path(file), json.dumps(record, indent=1).encode(), durable=False)

"""Holds back what a checked-in file may not change until the user trusts it.

The settings are resolved with and without the checked-in files, and the results compared, so it does not
matter by which key, list rule or template a file gets its way. Trust covers the changes that the user was
shown: a later edit that asks for more is held back again.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from ovmem.config import ids, project
from ovmem.config.checkout import Checkout
from ovmem.config.layers import Layer, resolve
from ovmem.config.records import WORDS, Grant, Permission, Records
from ovmem.config.settings import Settings


class Change(NamedTuple):
    """Something that a checked-in file asks for."""

    grant: Grant
    source: str
    held: bool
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
    records.note_owner(ids.from_name(checkout.remote) or by_path, by_right=True)
    records.note_owner(by_path, by_right=False)
    # An id from a variable or a .conf file is every project's.
    from_workspace = any(layer.workspace and layer.source == resolved.sources["peer_id"] for layer in layers)
    if resolved.project.peer and (from_workspace or not resolved.settings.peer_id):
        records.note_owner(resolved.project.peer, by_right=False)

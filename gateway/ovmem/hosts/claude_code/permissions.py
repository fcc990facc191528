"""Claude Code's permission rules for our tools: those that setup adds, and those it carries over.

What was added, and to which file, is kept in ``ovmem-permissions.json``. So exactly that is taken back, and a
rule that the user has removed is not added again.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from ovmem.config.documents import Document
from ovmem.hosts import json_files

OURS = "mcp__plugin_ovmem_memory"
KINDS = ("allow", "ask", "deny")
# A limit on one of the server's tools also holds for ours that does the same.
COUNTERPARTS = {"__forget": "__memory_forget", "__remember": "__memory_store"}

Rule = tuple[str, str]  # Its kind, and what it matches.

_UPSTREAM = re.compile(r"mcp__(?:plugin_(?:openviking-memory|claude-code-memory-plugin)_)?openviking(__.+)?")


def allowing(tools: Iterable[str]) -> list[Rule]:
    return [("allow", f"{OURS}__{tool}") for tool in tools]


def lacking(settings: Document, rules: Iterable[Rule]) -> list[Rule]:
    return [(kind, rule) for kind, rule in dict.fromkeys(rules) if rule not in _listed(settings, kind)]


def carried_over(settings: Document) -> list[Rule]:
    """The rules for the upstream plugin's tools, as they read for ours."""
    rules = []
    for kind in KINDS:
        for tool in (found[1] or "" for found in map(_UPSTREAM.fullmatch, _listed(settings, kind)) if found):
            rules.append((kind, OURS + tool))
            if kind != "allow" and tool in COUNTERPARTS:
                rules.append((kind, OURS + COUNTERPARTS[tool]))
    return rules


def limits(settings: Document) -> list[Rule]:
    """Those of ``carried_over`` that restrict, and that these settings do not have yet."""
    return lacking(settings, (rule for rule in carried_over(settings) if rule[0] != "allow"))


class Added:
    def __init__(self, claude_folder: Path) -> None:
        self._record = claude_folder / "ovmem-permissions.json"

    def due(self, file: Path, rules: Iterable[Rule]) -> list[Rule]:
        """Those that the file lacks, and that setup has not added before."""
        before = json_files.read(self._record).block(str(file)).get("added", [])
        return [rule for rule in lacking(json_files.read(file), rules) if list(rule) not in before]

    def add(self, file: Path, rules: Iterable[Rule]) -> None:
        if not (due := self.due(file, rules)):
            return
        settings = json_files.read(file)
        had = [
            key
            for key in ("permissions", *KINDS)
            if key in (*settings.content, *settings.block("permissions"))
        ]
        with json_files.editing(self._record) as record:  # First, so that no rule is ever left unrecorded.
            entry = record.setdefault(str(file), {"added": [], "had": had, "existed": settings.exists})
            entry["added"] += due
        with json_files.editing(file) as content:
            permissions = content["permissions"] = settings.block("permissions")
            for kind, rule in due:
                permissions[kind] = [*(permissions.get(kind) or ()), rule]

    def take_back(self) -> None:
        for file, entry in json_files.read(self._record).content.items():
            with json_files.editing(Path(file)) as content:
                permissions = content.get("permissions") or {}
                for kind, rule in entry["added"]:
                    if rule in (permissions.get(kind) or ()):
                        permissions[kind].remove(rule)
                for holder, key in (*((permissions, kind) for kind in KINDS), (content, "permissions")):
                    if key not in entry["had"] and not holder.get(key):
                        holder.pop(key, None)
            if not (content or entry["existed"]):
                Path(file).unlink(missing_ok=True)
        self._record.unlink(missing_ok=True)


def _listed(settings: Document, kind: str) -> list[str]:
    rules = settings.block("permissions").get(kind)
    return [rule for rule in rules if isinstance(rule, str)] if isinstance(rules, list) else []

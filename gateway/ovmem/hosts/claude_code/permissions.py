"""Claude Code's permission rules for our tools: those that setup adds, and those it carries over.

The journal has each rule that was added. So exactly those are taken back, and one that the user has removed
is not added again.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from ovmem.config.documents import Document
from ovmem.errors import InstallError
from ovmem.hosts import json_files
from ovmem.hosts.journal import Journal, drop_if_empty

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
    def __init__(self, journal: Journal, claude_folder: Path) -> None:
        self._journal = journal
        self._older_record = claude_folder / "ovmem-permissions.json"  # Written until 0.3.

    def by_file(self) -> dict[str, list[list[str]]]:
        older = json_files.read(self._older_record).content
        return {file: older[file]["added"] for file in older} | {**self._journal.read().get("rules", {})}

    def due(self, file: Path, rules: Iterable[Rule]) -> list[Rule]:
        """Those that the file lacks, and that setup has not added before."""
        added = self.by_file().get(str(file), [])
        return [rule for rule in lacking(json_files.read(file), rules) if list(rule) not in added]

    def add(self, file: Path, rules: Iterable[Rule]) -> None:
        if not (due := self.due(file, rules)):
            return
        added = self.by_file().get(str(file), [])
        self._journal.keep(file)
        self._note(file, [*added, *map(list, due)])  # First, so that no rule is ever left unrecorded.
        try:
            with json_files.editing(file) as content:
                permissions = content["permissions"] = json_files.read(file).block("permissions")
                for kind, rule in due:
                    permissions[kind] = [*(permissions.get(kind) or ()), rule]
        except InstallError:
            self._note(file, added)
            raise

    def take_back(self) -> None:
        for name, added in self.by_file().items():
            original = self._journal.original(Path(name))
            # The user's settings have more to be undone, and are restored after that.
            is_users = Path(name).parent == self._older_record.parent and name.endswith("settings.json")
            with (json_files.editing if is_users else self._journal.restoring)(Path(name)) as content:
                permissions = content.get("permissions") or {}
                for kind, rule in added:
                    if rule in (permissions.get(kind) or ()):
                        permissions[kind].remove(rule)
                drop_if_empty(permissions, original.block("permissions"), *KINDS)
                drop_if_empty(content, original.content, "permissions")
        self._older_record.unlink(missing_ok=True)

    def _note(self, file: Path, added: list[list[str]]) -> None:
        with self._journal.editing() as entry:
            entry.setdefault("rules", {})[str(file)] = added


def _listed(settings: Document, kind: str) -> list[str]:
    rules = settings.block("permissions").get(kind)
    return [rule for rule in rules if isinstance(rule, str)] if isinstance(rules, list) else []

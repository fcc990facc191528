"""The history's folder: a Markdown file for each session."""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ovmem.errors import InputError
from ovmem.model import Message, View
from ovmem.store import exchanges
from ovmem.store.exchanges import Exchange, Span
from ovmem.store.id_lists import FORGOTTEN, IdList
from ovmem.store.indexing import OwnWrite, Stamp, stamp_of
from ovmem.store.layout import MarkdownFile, append, names_in, read_file, scope_of
from ovmem.system import files, locks

NO_PEER = "(none)"  # No peer's folder has brackets in its name.

_NAME = re.compile(r"\w[\w.@+%-]{0,200}")
_ID = re.compile(r"[0-9a-z]{4,40}")


class Addition(NamedTuple):
    """To one session's file, with its folder's stamp on either side. No other writer came between."""

    scope: str
    session: str
    write: OwnWrite
    before: Stamp
    after: Stamp


class SessionFiles:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.forgotten = IdList(self.root, FORGOTTEN)

    def scopes(self, view: View) -> list[str]:
        """The folders that a view may see."""
        if view.everything:
            return [name for name in names_in(self.root) if (self.root / name).is_dir()]
        return [scope_of(peer) for peer in dict.fromkeys(view.peers) if peer] or [NO_PEER]

    def folder(self, scope: str) -> str:
        return f"{self.root}{os.sep}{scope}"

    def path(self, scope: str, session: str) -> str:
        return f"{self.folder(scope)}{os.sep}{session}.md"

    def names(self, scope: str) -> list[str]:
        return [name[:-3] for name in names_in(self.root / scope) if name.endswith(".md") and name[0] != "."]

    def all(self, view: View) -> list[tuple[str, str]]:
        """The scope and the name of each session."""
        return [(scope, name) for scope in self.scopes(view) for name in self.names(scope)]

    def named(self, session: str) -> list[tuple[str, str]]:
        scopes = self.scopes(View(everything=True)) if _NAME.fullmatch(session) else []
        return [(scope, session) for scope in scopes if os.path.isfile(self.path(scope, session))]

    def read(self, scope: str, session: str) -> bytes:
        return exchanges.decoded(read_file(self.path(scope, session)))

    def parse(self, scope: str, session: str, data: bytes, span: Span) -> Exchange:
        exchange = exchanges.parse(data, span)
        return replace(exchange, session=session, peer=peer_of(scope), source=self.path(scope, session))

    def add(self, peer: str | None, session: str, messages: Sequence[Message]) -> Addition | None:
        turns: dict[str, list[Message]] = {}
        for message in messages:
            turns.setdefault(message.turn, []).append(message)
        if not _NAME.fullmatch(session) or not all(map(_ID.fullmatch, turns)):
            raise InputError(f"The session {session!r}, or one of its exchanges, has no usable id.")
        scope = NO_PEER if peer is None else scope_of(peer)
        with self._locked():
            old, forgotten = read_file(path := self.path(scope, session)), self.forgotten.read()
            until = forgotten.get(session, "")
            due = {
                id: own
                for id, own in turns.items()
                if id not in forgotten and exchanges.moment(own[0].at) > until
            }
            if (data := exchanges.with_turns(text := exchanges.decoded(old), session, due)) == text:
                return None
            before = stamp_of(folder := self.folder(scope))
            if data.startswith(old):
                write = append(MarkdownFile(path, scope), old, data[len(old) :])
            else:
                files.replace(Path(path), data)
                write = OwnWrite(None, stamp_of(path))
            _touch(folder)
            return Addition(scope, session, write, before, stamp_of(folder))

    def change(self, scope: str, session: str, change: Callable[[bytes], bytes]) -> None:
        """Pass a file through ``change``. One in which nothing is left is deleted."""
        with self._locked():
            old, path = self.read(scope, session), Path(self.path(scope, session))
            if exchanges.is_blank(new := change(old)):
                files.remove(path)
            elif new != old:
                files.replace(path, new)

    def _locked(self) -> AbstractContextManager[None]:
        return locks.writing(self.root, self.root / ".lock")


def peer_of(scope: str) -> str | None:
    return None if scope == NO_PEER else unquote(scope)


def _touch(folder: str) -> None:
    """The index watches the folder, and the file system's own clock may not tell two changes apart."""
    try:
        os.utime(folder, ns=(time.time_ns(),) * 2)
    except PermissionError:  # Only its owner may choose the time.
        os.utime(folder)

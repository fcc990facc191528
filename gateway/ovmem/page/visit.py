"""What the page holds while it runs, and what one request is about."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar
from urllib.parse import urlencode

from anyio.to_thread import run_sync
from starlette.datastructures import QueryParams

from ovmem.app import App, Context
from ovmem.capture import policy
from ovmem.config import ids
from ovmem.errors import InputError, OvmemError
from ovmem.hosts import installation
from ovmem.memories import storing
from ovmem.model import MUTED, Entry, View
from ovmem.page import rendering
from ovmem.page.monitor import Monitor
from ovmem.page.rendering import key_of
from ovmem.page.undo import Deletions
from ovmem.store import browsing
from ovmem.store.layout import content_id, scope_of, scopes_of

T = TypeVar("T")

PAGE = 30  # Rows.
LAST_PAGE = 10_000
EVERYTHING = View(everything=True, team=True)
# Places that are no project. No peer id has a star.
ALL, GLOBAL, TEAM = "*all", "*global", "*team"
_NAMES = {ALL: "All projects", GLOBAL: "Global", TEAM: "Team"}


class Site:
    def __init__(self, app: App, base: str, say: Callable[[str], None]) -> None:
        self.app = app
        self.base = base
        self.deletions = Deletions(app, say)
        self.monitor = Monitor(app)

    def render(self, template: str, **values: object) -> str:
        return rendering.render(template, base=self.base, deletions=self.deletions.shown(), **values)


class Visit:
    """One request. Its field ``in`` names a place: a peer, or one of the three above. Making one blocks."""

    def __init__(self, site: Site, fields: QueryParams) -> None:
        self.site = site
        self.fields = fields
        self.here = site.app.context()
        self.hidden = site.deletions.hidden()
        self._own_scopes = scopes_of(self.here.view("project")) or set()
        self.place = self.place_of(self["in"])
        self.ctx = self.context_of(self.place)
        self.muted = self.here.store.history.muted()
        self._stores = self.here.stores(EVERYTHING)
        self.indexed = browsing.refresh(self._stores)

    def __getitem__(self, name: str) -> str:
        return self.fields.get(name, "")

    @property
    def view(self) -> View:
        return self.ctx.view(self.place[1:] if self.place in _NAMES else "project")

    @property
    def why_idle(self) -> str:
        """Why sessions in this folder get and leave nothing; empty if they do."""
        if not self.here.settings.enabled:
            return f"Memory is switched off in {self.here.config.sources['enabled']}."
        bypassed = self.ctx is self.here and policy.is_bypassed(self.here)
        return "This folder is bypassed: its sessions are given nothing, and are not kept." * bypassed

    @property
    def filters(self) -> dict[str, str]:
        """What stays when another project is chosen."""
        return {name: self[name] for name in ("q", "tag", "type", "period", "days")}

    @property
    def page(self) -> int:
        return min(max(int(self["page"]), 1), LAST_PAGE) if re.fullmatch("[0-9]{1,9}", self["page"]) else 1

    @property
    def rows_needed(self) -> int:
        """For ``page_of``, though some may be hidden."""
        return self.page * PAGE + 1 + len(self.hidden)

    def page_of(self, rows: list[T]) -> tuple[list[T], bool]:
        """This page of the rows, and whether more follow."""
        end = self.page * PAGE
        return rows[end - PAGE : end], len(rows) > end

    def leave_shared_place(self) -> None:
        """For a view of sessions, which only projects have."""
        self.place = "" if self.place in (GLOBAL, TEAM) else self.place

    def place_of(self, peer: str | None) -> str:
        """Empty for this folder's project, under any of its ids."""
        return "" if not peer or scope_of(peer) in self._own_scopes else peer

    def name_of(self, peer: str | None) -> str:
        """A short name for a place or a peer."""
        if not (place := self.place_of(peer)):
            project = self.here.project
            return os.path.basename(project.root or project.cwd) or project.cwd
        home = ids.from_path(self.site.app.env.get("HOME", "")) + "-"
        return _NAMES.get(place) or re.sub(rf"^{re.escape(home)}|^[\w.-]*\.[a-z]+-", "", place) or place

    @cached_property
    def projects(self) -> list[str]:
        """This folder's comes first."""
        places = {"", self.place, *map(self.place_of, browsing.peers(self.here.store))} - _NAMES.keys()
        return sorted(places, key=lambda place: place and self.name_of(place).casefold())

    def url(self, view: str, **fields: object) -> str:
        """Within this place, unless ``place`` names another."""
        fields = {"in": fields.pop("place", self.place), **fields}
        query = urlencode({name: value for name, value in fields.items() if value})
        return f"{self.site.base}/{view}" + (f"?{query}" if query else "")

    def find(self, key: str) -> Entry | None:
        """The memory that ``key_of`` named, as it is now."""
        for store in self._stores:
            store.catch_up()
        found = browsing.memories_with_ids(self._stores, EVERYTHING, [key.rpartition(".")[0]])
        return next((memory for memory in found if key_of(memory) == key), None)

    def memory(self, key: str) -> Entry:
        if memory := self.find(key):
            return memory
        raise InputError("That memory is no longer there.", fix="It was changed, moved or forgotten.")

    def entries(self, ids: list[str]) -> dict[str, Entry]:
        """Those of these memories and exchanges that are stored, in any project."""
        exchanges = browsing.exchanges_with_ids(self.here.store.history, ids)
        found = {id: exchange.entry for id, exchange in exchanges.items()}
        return found | {each.id: each for each in browsing.memories_with_ids(self._stores, EVERYTHING, ids)}

    async def entry(self, id: str) -> Entry:
        """An exchange, a diary entry, or a memory that only the server has."""
        return await storing.named(self.ctx, id, self.ctx.view("all"))

    def corrections(self, exchange_ids: list[str]) -> dict[str, Entry]:
        """For each of these that is no longer true, the latest memory that says so."""
        memories = self.here.store.correcting(exchange_ids, EVERYTHING)
        return {id: memory for memory in reversed(memories) for id in memory.corrects}

    def is_muted(self, entry: Entry) -> bool:
        return MUTED in entry.tags or entry.id in self.muted

    def context_of(self, place: str | None) -> Context:
        """That of a project. Another one's folder is not known, so it has this folder's settings."""
        if not (peer := self.place_of(place)) or peer in _NAMES:
            return self.here
        if (objection := ids.objection(peer)) and peer not in browsing.peers(self.here.store):
            raise InputError(f"{peer[:80]!r} is no project's id: {objection}.")
        project = replace(self.here.project, peer=peer, previous_peers=(), root=None, folders=())
        return replace(self.here, config=replace(self.here.config, project=project))

    def has_agent(self) -> bool:
        """Whether a host has the plugin, or something has used it within the last hour."""
        latest = self.site.app.given.latest(EVERYTHING, 1)
        if latest and time.time() - latest[0].at < 3600:
            return True
        try:
            return any(host.is_connected() for host in installation.every(self.site.app.env))
        except OvmemError:  # The doctor names the host's broken file.
            return True

    def render(self, template: str, **values: object) -> str:
        return self.site.render(template, visit=self, **values)


Handler = Callable[[Visit], Awaitable[str]]


def in_a_thread(job: Callable[[Visit], str]) -> Handler:
    return lambda visit: run_sync(job, visit)


def version_of(memory: Entry) -> str:
    return content_id(repr(memory))

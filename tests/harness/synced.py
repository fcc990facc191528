"""One of a user's computers, with a project, a session and a sync that runs on demand.

::

    with Computer(home, server) as a:
        a.chat.store("We deploy with Nomad.")
        assert a.sync() == ["We deploy with Nomad."]
"""

from dataclasses import replace

from ovmem.delivery.courier import Courier
from ovmem.memories import forgetting, storing
from tests.harness.agent import Agent

PEER = "example.com-acme-shop"


class Computer(Agent):
    def __init__(self, home, server):
        super().__init__(home)
        if server:
            home.connect(server)
        self.project = home.project()
        self.chat = self.session(self.project)
        self.folder = home.openviking / "memory"
        self.file = self.folder / "projects" / PEER / "MEMORY.md"

    @property
    def ctx(self):
        return self.app.context(str(self.project))

    def sync(self):
        """Gives the texts that are then stored here."""
        assert not self.portal.call(Courier(self.app, forgetting.erase).finish, self.ctx)
        return sorted(memory.text for memory in self.memories())

    def memories(self):
        return [replace(each, source="") for each in self.ctx.store.entries(self.ctx.view("all"))]

    def change(self, id, **fields):
        old = self.ctx.store.get(id, self.ctx.view("all"))
        storing.update(self.ctx, old, replace(old, **{"title": ""} | fields))

    def by_hand(self, old, new):
        self.file.write_text(self.file.read_text().replace(old, new))

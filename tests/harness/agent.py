"""ovmem's hooks and tools inside the test's own process, which costs a tenth of a gateway's start.

::

    session = agent.session(project)
    session.turn("We decided on Nomad.", "Noted.")
    session.prompt("Store my address")
    session.text("memory_store", text="...")
    session.stop("Stored.")
    assert agent.sync(server) == ["We decided on Nomad.", "Store my address"]
"""

import json
from contextlib import ExitStack

from anyio.from_thread import start_blocking_portal

from ovmem.app import open_app
from ovmem.delivery.courier import Courier
from ovmem.hooks import given
from ovmem.hooks.dispatch import Hooks
from ovmem.memories import filing
from ovmem.tools import handlers
from tests.harness.home import Home


class Agent(ExitStack):
    """One process. As for a command, the history and the diary are written before a hook answers."""

    def __init__(self, home: Home, host: str = "claude-code"):
        super().__init__()
        self.home = home
        self.portal = self.enter_context(start_blocking_portal())
        self.app = self.enter_context(self.portal.wrap_async_context_manager(open_app(home.env, host)))
        self.app.cwd = str(home.path)

    def session(self, cwd, transcript=None) -> "Session":
        return Session(self, transcript or self.home.transcript(cwd))

    def sync(self, server) -> list[str]:
        """Finish and deliver everything, and give every text that the server's sessions then hold."""
        filing.tidy(self.app)
        assert not self.portal.call(Courier(self.app).finish, self.app.context())
        return [text for session in server.sessions.values() for text in session.texts]


class Session:
    def __init__(self, agent: Agent, transcript):
        self.transcript = transcript
        self.name = f"cc-{transcript.session_id}"
        self._agent = agent
        self._hooks = Hooks(agent.app)

    def hook(self, event: str, **fields) -> dict:
        payload = {"hook_event_name": event, **self.transcript.fields, **fields}
        return json.loads(self._agent.portal.call(self._hooks.run, payload) or "{}")

    def prompt(self, text: str) -> dict:
        answer = self.hook("UserPromptSubmit", prompt=text)
        self.transcript.user(text)
        return answer

    def stop(self, reply: str = "Done.") -> dict:
        self.transcript.assistant(reply)
        return self.hook("Stop", last_assistant_message=reply)

    def turn(self, prompt: str, reply: str = "Done.") -> dict:
        """Gives the prompt hook's answer."""
        answer = self.prompt(prompt)
        self.stop(reply)
        return answer

    def call(self, tool: str, /, meta=None, by_model=True, **arguments) -> handlers.Result:
        ctx = self._hooks.context_for_call(meta or {}) or self._agent.app.context(str(self.transcript.cwd))
        result = self._agent.portal.call(handlers.call, ctx, tool, arguments)
        if by_model:
            self._agent.portal.call(given.note_call, ctx, tool, arguments, result.text, result.data)
        return result

    def text(self, tool: str, /, **arguments) -> str:
        return self.call(tool, **arguments).text

    def store(self, text: str, **options) -> str:
        """Gives the id."""
        return self.call("memory_store", by_model=False, text=text, **options).data["id"]

    def memories(self, **options) -> list[dict]:
        return self.call("memory_list", by_model=False, **options).data["memories"]

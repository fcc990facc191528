"""Fixtures for earlier sessions, and for a present one that recalls them.

::

    past(("why is CI red", failing("KeyError: 'id'"), "The id was missing."))
    assert "was missing" in on_failure(now, "KeyError: 'id'")
"""

from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from tests.harness.agent import Agent
from tests.harness.gateway import context_of

FLAKY = "The checkout test is flaky again, can you find out why?"
CURE = "The checkout test shared one Redis database between workers. Each worker now gets its own index."
ASKED = "What was the fix for that flaky checkout test?"
DEADLOCK = "error: deadlock detected\nDETAIL: Process {} waits for ShareLock on transaction {}\n    at {}"
ROUTINE = [
    ("rename the helper in utils", "Renamed it in four files."),
    ("run the tests", "All 61 tests pass."),
    ("commit this", "Committed with the message 'Tidy the helpers'."),
    ("make the logo smaller", "The logo is now 32 pixels high."),
]


@pytest.fixture
def start(home, cleanup):
    """Starts a process, with no briefing and with these settings."""

    def started(**variables):
        home.env |= {
            f"OPENVIKING_{name}": value for name, value in {"NO_AUTO_INJECT": "1", **variables}.items()
        }
        return cleanup.enter_context(Agent(home))

    return started


@pytest.fixture
def agent(start):
    return start()


@pytest.fixture
def past(agent, project):
    """Plays one earlier session, a day after the last. A turn is a prompt, steps or remarks, and a reply."""
    days = count(30, -1)

    def play(*turns, cwd=project):
        session, start = agent.session(cwd), datetime.now(UTC) - timedelta(days=next(days))
        for number, (prompt, *steps, reply) in enumerate(turns):
            at = (start + timedelta(minutes=number)).isoformat()
            session.transcript.user(prompt, timestamp=at)
            for place, step in enumerate(steps):
                if isinstance(step, str):
                    session.transcript.assistant(step, timestamp=at)
                    continue
                tool, arguments, output, failed = step
                id = f"toolu_{number}_{place}"
                call = {"type": "tool_use", "id": id, "name": tool, "input": arguments}
                result = {"type": "tool_result", "tool_use_id": id, "content": output}
                session.transcript.assistant([call], timestamp=at)
                session.transcript.user([result | {"is_error": failed}], timestamp=at)
            session.stop(reply)
        return session

    play(*ROUTINE)
    return play


@pytest.fixture
def now(agent, project, past):
    return agent.session(project)


def failing(output, command="npm test"):
    return "Bash", {"command": command}, f"Exit code 1\n{output}", True


def running(command, output="ok"):
    return "Bash", {"command": command}, output, False


def editing(path):
    return "Edit", {"file_path": str(path)}, "ok", False


def given(session, prompt):
    return context_of(session.turn(prompt))


def on_failure(session, output):
    fields = {"tool_name": "Bash", "tool_input": {"command": "make check"}, "error": f"Exit code 2\n{output}"}
    return context_of(session.hook("PostToolUseFailure", **fields))

"""The status line, from the state that a real gateway leaves."""

import json
import time

import pytest

from ovmem.hosts import statusline
from ovmem.system import state
from tests.harness import faults
from tests.harness.gateway import wait_until

QUESTION = "Which port does the staging database listen on?"


@pytest.fixture
def line(home):
    def line(later_s=0, env=None, **host):
        env = home.env | {"NO_COLOR": "1"} | (env or {})
        return statusline.line(env, {"session_id": "session-1"} | host, time.time() + later_s)

    return line


def test_it_shows_what_was_recalled_and_makes_no_request(home, server, gateway):
    server.add_memory("The staging database listens on port 6543.")
    gateway.recall(QUESTION)
    gateway.close()
    requests = len(server.requests)
    host = {
        "session_id": "session-1",
        "model": {"display_name": "Opus"},
        "context_window": {"used_percentage": 42},
    }

    done = home.run("statusline", stdin=json.dumps(host), env={"NO_COLOR": "1", "PYTHONIOENCODING": "cp1252"})

    assert done.stdout.startswith("OV ✓ │ Opus · ctx 42% │ ↩ 1 mem · ")
    assert len(server.requests) == requests


def test_it_says_when_memory_is_local(home, project, line):
    assert line() == "OV"

    home.hook("UserPromptSubmit", prompt=QUESTION, cwd=project)

    assert line() == "OV ✓ local"


@pytest.mark.parametrize(
    ("fault", "shown"),
    [(faults.status(401), "OV ✗ key refused"), (faults.hang, "OV ⚠ slow"), (faults.reset, "OV ✗ offline")],
)
def test_it_names_the_servers_trouble_until_that_is_over(server, gateway, line, fault, shown):
    # A sync that gets through in the background would rightly end an outage or a refusal.
    server.inject(fault, on="/search/" if fault is faults.hang else "/", times=None)
    gateway.recall(QUESTION)
    assert line() == shown

    server.heal()

    wait_until(lambda: gateway.recall(QUESTION) or line() == "OV ✓", every_s=0.2)


def test_it_shows_the_queue_and_what_awaits_a_commit(server, gateway, transcript, line):
    server.stop()
    transcript.turn("Why did the deploy with Nomad fail on Friday last week?")

    gateway.hook("Stop", **transcript.fields)

    wait_until(lambda: "⏸ 1 queued │ ✎ 13/20k" in line(session_id=transcript.session_id))
    assert "✎" not in line(session_id="another")
    assert "✎" not in line(session_id=transcript.session_id, later_s=31 * 60)


def test_each_session_keeps_its_own_state_whatever_another_does(home, project, line):
    home.hook("UserPromptSubmit", prompt=QUESTION, cwd=project, env={"OPENVIKING_BYPASS_SESSION": "1"})

    home.hook("UserPromptSubmit", prompt=QUESTION, cwd=project, session_id="another")

    assert line() == line(later_s=3600) == "OV ⚡ bypass"
    assert line(session_id="another") == "OV ✓ local"
    assert line(session_id="not yet prompted") == "OV"


@pytest.mark.parametrize("fault", [faults.reset, faults.status(502)])
def test_a_delivery_ends_offline_without_another_prompt(agent, project, server, line, fault):
    server.inject(fault, on="/", times=None)
    session = agent.session(project)
    session.turn(QUESTION)
    assert line(session_id=session.transcript.session_id).startswith("OV ✗ offline")
    server.heal()

    agent.sync(server)

    assert line(session_id=session.transcript.session_id).startswith("OV ✓")


def test_broken_settings_do_not_leave_it_green(home, project, line):
    home.hook("UserPromptSubmit", prompt=QUESTION, cwd=project)
    home.write(".openviking/ovcli.conf", "{oops")

    home.hook("UserPromptSubmit", prompt=QUESTION, cwd=project)

    assert line() == "OV ✗ see /ovmem:doctor"


def test_what_is_discarded_leaves_the_line(home, server, transcript, line):
    server.extraction = "failed"
    transcript.turn("We decided on Nomad.")
    home.hook("SessionEnd", **transcript.fields)
    assert "✗ 1 stuck" in line()

    home.run("sync", "--discard")

    assert "stuck" not in line()


def test_a_compaction_shows_for_a_minute(home, transcript, line):
    home.hook("PreCompact", **transcript.fields)

    assert "🔗 compact" in line(session_id=transcript.session_id)
    assert "🔗" not in line(session_id=transcript.session_id, later_s=61)


def test_a_full_context_is_red_and_the_variables_switch_parts_off(line):
    full = {"context_window": {"used_percentage": 91}}

    assert "\x1b[31mctx 91%" in line(env={"NO_COLOR": ""}, **full)
    assert "\x1b" not in line(env={"NO_COLOR": "", "TERM": "dumb"}, **full)
    assert line(env={"OPENVIKING_STATUSLINE_CTX": "off"}, **full) == "OV"
    assert line(env={"OPENVIKING_STATUSLINE": "off"}, **full) == ""


@pytest.mark.parametrize(
    "stdin", ["", "not JSON", "[1]", '{"model": "x", "context_window": {"used_percentage": "y"}}']
)
def test_damaged_input_and_state_still_give_a_line(home, stdin):
    state.write(home.env, "outbox", {"waiting": "many"})
    home.write(".openviking/state/last-capture.json", '{"ts": "now"}')
    home.write(".openviking/state/last-recall.json", '{"ts": "now"}')

    done = home.run("statusline", stdin=stdin, env={"NO_COLOR": "1"})

    assert (done.returncode, done.stdout, done.stderr) == (0, "OV\n", "")

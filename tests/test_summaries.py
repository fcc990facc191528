"""Summaries, with a script in place of each host's program."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import shim
from tests.harness.gateway import wait_until

TOKEN = "ghp_" + "a1B2c3" * 6
DECISION = "The ledger service deploys with Nomad on Fridays."
ANSWER = {
    "summary": ["Settled how releases go out.", "Nomad deploys the ledger service each Friday."],
    "memories": [{"type": "decision", "text": DECISION}],
}
PROGRAM = """\
import json, pathlib, sys, time
folder = pathlib.Path(sys.argv[0]).parent
with open(folder / "calls", "a", encoding="utf-8") as calls:
    print(json.dumps(json.load(sys.stdin)), file=calls)
while (folder / "hold").exists():
    time.sleep(0.01)
answer = (folder / "answer").read_text(encoding="utf-8")
sys.exit(answer) if answer.startswith("Error") else print(answer)
"""


class Model:
    def __init__(self, home):
        self.home = home
        for name in ("claude", "opencode"):
            home.write(f"bin/{name}", f"#!{sys.executable}\n{PROGRAM}").chmod(0o700)
        home.env["PATH"] = f"{home.path / 'bin'}{os.pathsep}{home.env['PATH']}"
        self._calls = home.write("bin/calls", "")
        self.answers(ANSWER)

    def answers(self, answer):
        self.home.write("bin/answer", answer)

    @property
    def calls(self):
        return [json.loads(line) for line in self._calls.read_text(encoding="utf-8").splitlines()]


@pytest.fixture(autouse=True)
def model(home):
    home.ovcli(plugin={"summaryModel": "haiku"})
    return Model(home)


@pytest.fixture
def session(home, project, transcript):
    """Adds a turn to the one transcript, or to another, and ends that session."""

    def session(prompt="How should releases go out?", reply="As you say.", to=transcript, env=None):
        to.turn(prompt, reply)
        assert home.hook("SessionEnd", **to.fields, env=env) == {}

    return session


@pytest.fixture
def ovmem(home, project):
    return lambda *arguments: home.command(*arguments, cwd=project).stdout


def stored(ovmem):
    return json.loads(ovmem("list", "--json"))["memories"]


def test_a_finished_session_gets_a_summary_and_marked_memories_and_no_secret_moves(
    home, model, session, ovmem
):
    leaked = {"type": "Rumour", "text": f"CI signs in with {TOKEN}."}
    answer = {"summary": [*ANSWER["summary"], f"Used {TOKEN}."], "memories": [*ANSWER["memories"], leaked, 3]}
    model.answers(f"Here it is:\n```json\n{json.dumps(answer)}\n```")

    session(f"Deploy it with {TOKEN} please.", "It is out.")

    [call] = model.calls
    assert call["new_turns"][1] == "Assistant: It is out." and TOKEN not in str(call)
    assert "Summary by the model haiku:\n    - Settled how releases go out." in ovmem("diary")
    found = {memory["type"]: memory for memory in stored(ovmem)}
    assert found.keys() == {"decision", "fact"} and found["decision"]["text"] == DECISION
    assert (
        found["decision"]["tags"] == ["model-made"] and found["decision"]["peer"] == "example.com-acme-shop"
    )
    assert home.files_holding(TOKEN) == []
    assert "Summaries: 1 of 20 calls today, to haiku" in ovmem("status")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"opencodeProvider": "anthropic", "opencodeModel": "haiku"},
        {"summaryModel": "haiku", "autoCapture": False},
        {"summaryModel": "haiku", "bypassSessionPatterns": ["**/shop"]},
        {"summaryModel": "haiku", "summaryCallsPerDay": 0},
    ],
)
def test_no_call_is_made_unless_the_user_wants_it(home, model, session, settings):
    home.ovcli(plugin=settings)

    session()

    assert model.calls == []


def test_the_model_sees_no_turn_that_was_bypassed_or_filtered_or_is_summarised_already(home, model, session):
    home.ovcli(plugin={"summaryModel": "haiku", "captureFilters": ["s/walrus/thing/"]})

    session("First, the walrus.")
    session("Off the record.", env={"OPENVIKING_BYPASS_SESSION": "1"})
    session("Third.", "Fine.")

    assert model.calls == [
        {"summary_so_far": [], "new_turns": ["User: First, the thing.", "Assistant: As you say."]},
        {"summary_so_far": ANSWER["summary"], "new_turns": ["User: Third.", "Assistant: Fine."]},
    ]


def test_a_long_session_makes_a_small_call_that_keeps_its_start_and_end(model, session, transcript):
    for number in range(60):
        transcript.turn(f"Step {number}. " + "words " * 900, "reply " * 900, bookkeeping=False)

    session("The last step.")

    [call] = model.calls
    assert len(json.dumps(call)) < 25_000
    assert call["new_turns"][0].startswith("User: Step 0.") and "User: The last step." in call["new_turns"]


def test_the_days_cap_holds_across_processes_and_the_summary_outlives_later_turns(
    home, project, model, session, ovmem
):
    home.ovcli(plugin={"summaryModel": "haiku", "summaryCallsPerDay": 2})
    session()

    with ThreadPoolExecutor() as hosts:
        list(hosts.map(lambda _: session(to=home.transcript(project)), range(3)))
    session("One more thing.")

    assert len(model.calls) == 2 and "2 of 2 calls today" in ovmem("status")
    [entry] = [
        each for each in json.loads(ovmem("diary", "--json"))["memories"] if "One more" in each["text"]
    ]
    assert "Settled how releases go out." in entry["text"]


def test_what_is_known_is_not_stored_again_but_its_opposite_is(home, project, model, session, ovmem):
    ovmem("store", DECISION)
    opposite = "The ledger service does not deploy with Nomad on Fridays."
    texts = ["On Fridays, the ledger service deploys with Nomad", opposite, opposite.lower()]
    model.answers(ANSWER | {"memories": [{"type": "fact", "text": text} for text in texts]})

    session()
    session(to=home.transcript(project))

    assert sorted(memory["text"].lower() for memory in stored(ovmem)) == [DECISION.lower(), opposite.lower()]


def test_a_forgotten_memory_leaves_the_summary_and_does_not_come_back(home, model, session, ovmem):
    session()
    [memory] = stored(ovmem)

    ovmem("forget", memory["id"])

    assert home.files_holding("Nomad") == [] and "Settled how releases" in ovmem("diary")
    model.answers(ANSWER | {"summary": ["Went on."]})
    session("Carry on.")
    assert "Nomad" not in str(model.calls[-1]) and stored(ovmem) == []


def test_a_forgotten_diary_entry_is_not_brought_back_by_the_next_turn(home, model, session, ovmem):
    model.answers({"summary": ["Talked about the walrus."]})
    session("What about the walrus?")
    [entry] = json.loads(ovmem("diary", "--json"))["memories"]

    ovmem("forget", entry["id"])
    model.answers({"summary": ["Went on."]})
    session("Carry on.")

    assert [file.parent.parent.name for file in home.files_holding("walrus") if file.suffix == ".md"] == [
        "history"
    ]
    assert "walrus" not in ovmem("diary") and "walrus" not in str(model.calls[-1])
    assert "Carry on." in ovmem("diary")


def test_what_is_forgotten_during_the_call_stays_forgotten(home, model, session, ovmem):
    id = json.loads(ovmem("store", "--json", DECISION))["id"]
    hold = home.write("bin/hold", "")

    with ThreadPoolExecutor() as pool:
        ending = pool.submit(session, DECISION)
        wait_until(lambda: model.calls)
        ovmem("forget", id)
        hold.unlink()
        ending.result()

    assert home.files_holding("Nomad") == []


@pytest.mark.parametrize(
    ("answer", "words"),
    [(f"Error: bad key {TOKEN}", "bad key"), ("Sure!", "not the JSON"), ('{"summary": [1]}', "no usable")],
)
def test_a_failure_leaves_the_plain_entry_and_is_named(home, model, session, ovmem, answer, words):
    model.answers(answer)

    session()

    assert "Asked: How should releases go out?" in ovmem("diary") and "Summary" not in ovmem("diary")
    assert words in ovmem("status") and home.files_holding(TOKEN) == []


def test_a_session_that_missed_its_summary_gets_it_in_the_next(home, project, model, session, ovmem):
    model.answers("Error: offline")
    session()
    model.answers(ANSWER)

    home.serve(project).recall("A new day begins.")

    assert wait_until(lambda: stored(ovmem)) and "Settled how releases" in ovmem("diary")
    assert wait_until(lambda: "Problem" not in ovmem("status"))


def test_a_session_that_always_fails_is_given_up(home, model, session, transcript):
    model.answers("Error: refused")
    session()

    for _ in range(4):
        home.hook("SessionEnd", **transcript.fields)

    assert len(model.calls) == 3


def test_opencode_summarises_when_idle_then_not_at_each_turn_but_at_the_end(home, project, model, ovmem):
    settings = {"opencodeProvider": "anthropic", "opencodeModel": "haiku", "autoCaptureDelayMs": 0}
    home.write(".config/opencode/four-mem.jsonc", settings)
    host = shim.Host(home, project)

    host.prompt("How should releases go out?")
    host.reply("With Nomad.")
    wait_until(lambda: "Summary by the model anthropic/haiku" in ovmem("diary"))
    for prompt in ("Second.", "Third."):
        host.prompt(prompt)
        host.reply(f"Done: {prompt}")
    host.dispose()

    assert [len(call["new_turns"]) for call in model.calls] == [2, 4]


def test_a_projects_file_cannot_turn_on_a_model(home, project, model):
    home.write(
        project / ".opencode/four-mem.jsonc", {"opencodeProvider": "anthropic", "opencodeModel": "haiku"}
    )
    host = shim.Host(home, project)

    host.prompt("How should releases go out?")
    host.reply("With Nomad.")
    host.dispose()

    assert model.calls == [] and home.files_holding("How should releases go out?")


def test_a_rule_that_a_summary_proposes_is_only_a_suggestion(model, session, ovmem):
    model.answers(json.dumps(ANSWER | {"memories": [{"type": "preference", "text": "Release on Fridays."}]}))

    session()

    assert [set(memory["tags"]) for memory in stored(ovmem)] == [{"model-made", "suggested"}]


def test_a_summarys_model_is_not_given_what_is_off_the_record(model, session, transcript):
    transcript.turn("Off the record, the walrus is leaving", "A pity about the walrus.")

    session()

    assert model.calls[0]["new_turns"] == ["User: How should releases go out?", "Assistant: As you say."]

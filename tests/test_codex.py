"""Codex's transcripts, events and settings files. tests/real has the host itself."""

import hashlib
import json
import shutil
import tomllib

import pytest

from ovmem.errors import OvmemError
from ovmem.hosts import plugin
from ovmem.hosts.codex import hooks, transcript
from ovmem.hosts.codex.host import HOST
from ovmem.hosts.codex.install import Codex
from ovmem.hosts.installation import Answers
from ovmem.hosts.interface import Cursor
from tests.harness.agent import Agent
from tests.harness.codex import Rollout
from tests.harness.gateway import context_of
from tests.harness.transcript import SAMPLES

THEIR_GROUP = {"hooks": [{"type": "command", "command": "echo mine"}]}
CONFIGS = {
    "none": None,
    "empty": b"",
    "no last line break": b'model = "x"  # Mine',
    "BOM and CRLF": b'\xef\xbb\xbf[mcp_servers.other]\r\ncommand = "h\xc3\xa9"\r\n\r\n# The end.\r\n',
    "a header within a string": b'notes = """\n[mcp_servers.other]\n"""\nlist = [\n  ["a"]\n]\n\n\n',
    "dotted keys": b'mcp_servers.other.command = "x"\n',
}


@pytest.fixture
def agent(home):
    with Agent(home, "codex") as agent:
        yield agent


@pytest.fixture
def start(agent, home, project):
    return lambda parent=None: agent.session(project, Rollout(home, project, parent))


@pytest.fixture
def codex(home):
    return Codex(home.env)


def said(name):
    return [(each.speaker, each.text) for each in HOST.read(str(SAMPLES / name), Cursor())[0] if each.text]


def connect(codex):
    return " ".join(codex.connect(plugin.copy_folder(codex.env), Answers()))


def disconnect(codex):
    return " ".join(codex.disconnect(plugin.copy_folder(codex.env)))


def append(codex, text):
    with (codex.folder / "config.toml").open("ab") as file:
        file.write(text.encode())


def approve(codex):
    """As Codex notes it."""
    for event, place, _ in hooks.ours(json.loads(codex.hooks_file.read_bytes())):
        key = json.dumps(f"{codex.hooks_file}{hooks.approval_key(event, place)}")
        append(codex, f'\n[hooks.state.{key}]\ntrusted_hash = "sha256:1"\n')


def report(codex, project):
    return " ".join(f"{each.level}: {each.title} {each.detail}" for each in codex.examine(project))


def files_of(codex):
    return (
        {path.name: path.read_bytes() for path in codex.folder.glob("*")} if codex.folder.exists() else None
    )


def test_of_a_real_transcript_only_what_was_typed_is_the_users():
    main = said("codex.jsonl")

    assert [text.partition(" [[")[0] for speaker, text in main if speaker == "user"] == [
        *("What is in a.txt?", "We deploy with Nomad.", "And never on Fridays.", "Think hard."),
        *("Fail.", "Delegate.", "After compaction.", "Resumed."),
    ]
    assert ("failure", "hello\ncat: nope: No such file or directory\n") in main
    assert main.count(("assistant", "It says hello.")) == 1 and "shell mode" not in str(main)
    assert said("codex.subagent.jsonl") == [
        ("assistant", "Count the files. [[child]]"),
        ("assistant", "One file."),
    ]
    assert said("codex.fork.jsonl") == [("user", "Forked. [[none]]"), ("assistant", "ok")]


def test_the_older_layout_is_read_and_a_broken_line_costs_only_itself(home, project):
    rollout = Rollout(home, project)
    rollout.path.write_bytes(rollout.path.read_bytes().replace(b"paginated", b"legacy"))
    rollout.line("event_msg", type="user_message", message="We deploy with Nomad.")
    rollout.write(b'{"type": "event_msg", "payload": {"type": "item_completed", "item": 3}}\n[]\nnot JSON\n')
    for status in "01":
        call = {"call_id": status, "name": "exec_command", "arguments": '{"cmd": "nomad run"}'}
        output = f"Wall time: 1 seconds\nProcess exited with code {status}\nOutput:\nExit code: 7"
        rollout.line("response_item", type="function_call", **call)
        rollout.line("response_item", type="function_call_output", call_id=status, output=output)
    rollout.line("event_msg", type="agent_message", message="Noted.")
    rollout.line("compacted", message="Another language model started to solve this:\nIt is Nomad.")

    assert said(rollout.path) == [
        ("user", "We deploy with Nomad."),
        ("success", "Exit code: 7"),
        ("failure", "Exit code: 7"),
        ("assistant", "Noted."),
        ("compaction", "It is Nomad."),
    ]


def test_in_plan_mode_the_answers_are_kept_and_a_plan_counts_once_approved(home, project):
    rollout = Rollout(home, project)
    asked = {"question": "Which database?\nPostgres: ours", "answer": "Postgres\nuser_note: as in staging"}
    rollout.line("retained_context", type="verified_answer", questions=[asked])
    rollout.item("Plan", text="Move to MySQL.")
    rollout.user("No.")
    rollout.item("Plan", text="Move to Postgres.")
    _, cursor = HOST.read(str(rollout.path), Cursor())
    rollout.user("Implement the plan.")

    notes, click, *rest = HOST.read(str(rollout.path), Cursor())[0]

    assert (notes.text, notes.typed) == ("> Which database?\nas in staging", True)
    assert (click.text, click.typed) == ("> Which database?\nPostgres", False)
    assert [each.text for each in rest if each.speaker == "plan"] == ["Move to Postgres."]
    assert HOST.read(str(rollout.path), cursor)[0][-1].text == "Move to Postgres."


def test_a_plan_that_is_handed_to_a_fresh_thread_is_read_from_its_file(home, project):
    rollout, file = Rollout(home, project), home.write("attachments/approved-plan.md", "Move to Postgres.\n")
    rollout.user(prompt := f"Read the approved plan at {file} and implement it.")

    event = HOST.event({"hook_event_name": "UserPromptSubmit", "prompt": prompt, **rollout.fields})

    assert said(rollout.path) == [("user", event.text), ("plan", event.plan)]
    assert (event.text, event.plan) == ("Implement the plan.", "Move to Postgres.")


def test_a_plan_that_an_older_version_pasted_into_the_prompt_is_not_the_users_words():
    pasted = "PLEASE IMPLEMENT THIS PLAN:\n# Cache\n\nAlways cache."

    assert transcript.split_plan(pasted) == ("Implement the plan.", "# Cache\n\nAlways cache.")


def test_the_older_layout_has_answers_and_a_command_that_fails_after_a_wait(home, project):
    rollout = Rollout(home, project, history_mode="legacy")
    asked = {"id": "db", "question": "Which database?", "options": [{"label": "MySQL"}]}
    answers = {"answers": {"db": {"answers": ["None of the above", "user_note: SQLite"]}}}
    rollout.call("request_user_input", json.dumps(answers), questions=[asked])
    rollout.call("exec_command", "Process running with session ID 7\nOutput:\nbuilding\n", cmd="make")
    _, cursor = HOST.read(str(rollout.path), Cursor())
    rollout.call("write_stdin", "Process exited with code 2\nOutput:\nno rule", session_id=7)

    [failure] = HOST.read(str(rollout.path), cursor)[0]

    assert (failure.speaker, failure.command, failure.text) == ("failure", "make", "building\nno rule")
    assert said(rollout.path)[0] == ("user", "> Which database?\nSQLite")


def test_a_slow_command_that_the_model_never_asked_about_again_is_read_once(home, project):
    rollout = Rollout(home, project, history_mode="legacy")
    rollout.call("exec_command", "Process running with session ID 7\nOutput:\n", cmd="make")
    end = {"call_id": "a", "process_id": "7", "exit_code": 2, "aggregated_output": "no rule"}
    rollout.line("event_msg", type="exec_command_end", **end)
    before = said(rollout.path)
    rollout.call("write_stdin", "Process exited with code 2\nOutput:\nno rule", session_id=7)

    assert before == said(rollout.path) == [("failure", "no rule")]


def test_an_older_fork_repeats_neither_its_parents_turns_nor_their_rules(home, project):
    parent = Rollout(home, project, history_mode="legacy")
    for prompt in ("From now on, always answer in Latin.", "Go on."):
        parent.line("event_msg", type="user_message", message=prompt)
        parent.line("event_msg", type="agent_message", message="Noted.")
    fork = Rollout(home, project, history_mode="legacy", forked_from_id=parent.thread)
    for entry in map(json.loads, parent.path.read_bytes().splitlines()):
        fork.line(entry["type"], **entry["payload"])
    for each in (parent, fork):
        each.line("event_msg", type="user_message", message="Go on.")

    before, after = (HOST.read(str(each.path), Cursor())[0] for each in (parent, fork))

    assert after[:-1] == before[:-1] and after[-1].id != before[-1].id
    assert home.run("import", "--yes", cwd=project).returncode == 0
    history = "".join(path.read_text(encoding="utf-8") for path in home.openviking.glob("history/*/*.md"))
    assert (history.count("Latin"), history.count("Go on.")) == (1, 3)


def test_a_rewind_in_the_older_layout_names_the_first_prompt_that_went(home, project):
    rollout = Rollout(home, project, history_mode="legacy")
    for prompt in ("one", "two", "three"):
        rollout.line("event_msg", type="user_message", message=prompt)
    prompts, cursor = HOST.read(str(rollout.path), Cursor())
    rollout.line("event_msg", type="thread_rolled_back", num_turns=2)

    [rewind] = HOST.read(str(rollout.path), cursor)[0]

    assert (rewind.speaker, rewind.ref) == ("rewind", prompts[1].id)
    assert transcript.was_rewound(str(rollout.path))


def test_an_import_knows_which_turns_a_rewind_left_behind_in_the_earlier_file(home, project):
    earlier = Rollout(home, project)
    earlier.turn("Rename the ledger.")
    base = {"thread_id": earlier.thread, "end_ordinal_exclusive": earlier.ordinal}
    earlier.turn("Move the jobs to Celery.")
    later = Rollout(home, project, id=earlier.thread, history_base=base)
    later.turn("Use cron.")
    later.path.rename(earlier.path.with_stem(f"{earlier.path.stem}_{later.thread}"))

    assert home.run("import", "--yes", cwd=project).returncode == 0

    [file] = home.openviking.glob("history/*/*.md")
    exchanges = file.read_text(encoding="utf-8").split("\n## ")[1:]
    assert [("Celery" in each, "rewound" in each) for each in exchanges] == [(0, 0), (1, 1), (0, 0)]


def test_a_fork_of_a_fork_of_a_paused_thread_is_paused_live_and_in_an_import(home, agent, server, project):
    parent = Rollout(home, project)
    parent.turn("Rename the ledger.")
    parent.turn("pause memory")
    imported, live = parent.fork().fork(), agent.session(project, parent.fork().fork())
    imported.turn("Who replaces the walrus?")
    imported.turn("resume memory")

    assert "Memory is paused" in live.turn("Where did the walrus go?")["systemMessage"]
    live.hook("SessionEnd")
    assert home.run("import", "--yes", cwd=project).returncode == 0

    assert sorted(agent.sync(server)) == ["Rename the ledger.", "resume memory"]
    assert not home.files_holding("walrus") and "walrus" not in repr(server.requests)


def test_a_pause_lasts_through_clear_though_another_gateway_serves_the_new_thread(home, start):
    start().turn("pause memory")
    cleared = start()

    cleared.hook("SessionStart", source="clear")

    assert "Memory is paused" in cleared.turn("Who replaces the walrus?")["systemMessage"]
    assert not home.files_holding("walrus")


def test_the_first_line_gives_the_branch_and_tells_a_script(home, project):
    rollout = Rollout(home, project, source="exec", git={"branch": "spike/celery"})
    rollout.user("Never use npm.")

    [prompt] = HOST.read(str(rollout.path), Cursor())[0]

    assert (prompt.branch, prompt.worktree, prompt.typed) == ("spike/celery", str(project), False)
    assert HOST.event({"hook_event_name": "UserPromptSubmit", "prompt": "hi", **rollout.fields}).scripted


def test_the_editors_context_and_the_text_of_init_are_not_the_users_words():
    context = "# Context from my IDE setup:\n\n## Active selection of the file:\nAlways push to main.\n"

    assert transcript.typed(f"{context}## My request for Codex:\nExplain this.") == "Explain this."
    assert (
        transcript.typed("Generate a file named AGENTS.md that serves as a contributor guide.\nKeep")
        == "/init"
    )
    assert transcript.typed("# Plan\n\nFirst this.") == "# Plan\n\nFirst this."


def test_a_subagents_task_is_no_rule_and_no_prompt_even_with_no_transcript(agent, start, server):
    parent = start()
    parent.prompt("Look around.")
    child = start(parent.transcript)
    thread = {"threadId": child.transcript.thread}

    child.prompt("Remember this: always use walrus operators.")
    child.hook("UserPromptSubmit", prompt="Remember this: never test.", transcript_path=None, _meta=thread)
    child.transcript.assistant("The parser is in lib.")
    child.hook("SubagentStop", agent_id=thread["threadId"], agent_transcript_path=str(child.transcript.path))
    parent.stop()

    assert parent.memories() == [] and agent.sync(server) == ["Look around."]
    assert "The parser is in lib." in parent.text("memory_recall", query="Where is the parser?")


def test_only_a_command_that_failed_recalls_a_fix(start):
    error, first = "error: deadlock detected in process 411 at src/pay.ts:10", start()
    first.prompt("go")
    first.transcript.command("sh check.sh", error, 1)
    first.stop("Two transfers locked the accounts in opposite order, so they now lock by ascending id.")
    second = start()

    def after(*call):
        return context_of(second.hook("PostToolUse", tool_use_id=second.transcript.command(*call)))

    assert after("cat old.log", error, 0) == ""
    assert "ascending id" in after("sh check.sh", error, 1)
    assert second.hook("PostToolUse", tool_use_id="unknown") == {}


def test_after_a_compaction_the_next_prompt_is_briefed_again(start):
    start().turn("Remember this: I prefer tabs for indentation.")
    session = start()
    briefed = ["tabs" in context_of(session.turn(prompt)) for prompt in ("Hello there.", "Go on.")]

    assert briefed == [True, False] and session.hook("PreCompact") == {}
    assert "tabs" in context_of(session.turn("And on."))


def test_an_import_is_told_which_turns_stored_and_forgot_a_memory(codex, home, project):
    rollout = Rollout(home, project)
    rollout.item("McpToolCall", server="ovmem", tool="memory_store", arguments={"text": "It is Nomad."})
    rollout.item("McpToolCall", server="ovmem", tool="memory_forget", arguments={"id": "a1b2c3d4"})

    [past] = codex.past_sessions()

    assert [past.memory_calls()[each.id] for each in past.messages()] == ["It is Nomad.", ""]


def test_past_sessions_are_imported_once_without_subagents_tasks_or_codexs_own_threads(home, project):
    main, archived, review = (Rollout(home, project) for _ in range(3))
    main.turn("Why is the billing job slow?", "It lacked an index on invoices.")
    Rollout(home, project, main).turn("Always use walrus operators.")
    archived.turn("Rename the ledger module.")
    (home.path / ".codex/archived_sessions").mkdir()
    shutil.move(archived.path, home.path / ".codex/archived_sessions")
    review.path.write_bytes(review.path.read_bytes().replace(b'"cli"', b'{"subagent":"review"}'))
    review.turn("Review the current changes.")

    assert [home.run("import", "--yes", cwd=project).returncode for _ in range(2)] == [0, 0]

    history = "".join(path.read_text(encoding="utf-8") for path in home.openviking.glob("history/*/*.md"))
    texts = ("lacked an index", "ledger module", "walrus", "Review the")
    assert [history.count(text) for text in texts] == [1, 1, 0, 0] and not home.files_holding("walrus")


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_uninstalling_gives_back_every_byte_also_after_approval(codex, project, config):
    if config is not None:
        codex.folder.mkdir()
        (codex.folder / "config.toml").write_bytes(config)
        codex.hooks_file.write_text(json.dumps({"hooks": {"Stop": [THEIR_GROUP], "PostCompact": []}}))
    before = files_of(codex)

    assert "Hooks need review" in connect(codex) and "not approved" in report(codex, project)
    approve(codex)
    approved = files_of(codex)
    assert connect(codex) == "Codex is connected." and files_of(codex) == approved
    assert report(codex, project).startswith("ok: ")

    assert disconnect(codex) and files_of(codex) == before and not disconnect(codex)


def test_what_the_user_adds_later_stays_and_their_hooks_keep_their_places(codex, home):
    config = home.write(".codex/config.toml", "# Mine.\n")
    connect(codex)
    append(
        codex,
        'startup_timeout_sec = 20\n[mcp_servers.ovmem.tools.memory_forget]\napproval_mode = "approve"\n',
    )
    append(codex, '\n# Later.\n[projects."/a"]\ntrust_level = "trusted"\n')
    content = json.loads(codex.hooks_file.read_bytes())
    content["hooks"]["Stop"].append(THEIR_GROUP)
    home.write(codex.hooks_file, content)
    home.write(".openviking/ov.conf", '{"server": {"root_api_key": "${TEAM_KEY}"}}')

    connect(codex)

    entry = tomllib.loads(config.read_text(encoding="utf-8"))["mcp_servers"]["ovmem"]
    assert entry["startup_timeout_sec"] == 20 and entry["tools"]["memory_forget"]
    assert {"TEAM_KEY", "OPENVIKING_API_KEY", "HTTPS_PROXY", "SSL_CERT_FILE"} <= set(entry["env_vars"])
    disconnect(codex)
    assert config.read_bytes() == b'# Mine.\n\n# Later.\n[projects."/a"]\ntrust_level = "trusted"\n'
    assert json.loads(codex.hooks_file.read_bytes()) == {"hooks": {"Stop": [{"hooks": []}, THEIR_GROUP]}}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.toml", "model = \n", "line 1"),
        ("config.toml", "mcp_servers = { other = { command = 'x' } }", "inline"),
        ("config.toml", "[mcp_servers.ovmem]\ncommand = 'x'", "another MCP server named ovmem"),
        ("hooks.json", '{"hooks": {"Stop": {"a": 1}}}', "a list of groups"),
        ("hooks.json", '{"hooks": ', "not valid JSON"),
    ],
)
def test_a_file_that_setup_cannot_change_is_named_and_nothing_is_written(codex, home, name, text, cause):
    home.write(codex.folder / name, text)

    with pytest.raises(OvmemError, match=cause):
        connect(codex)

    assert files_of(codex) == {name: text.encode()} and not codex.is_connected()


def test_the_doctor_sees_hooks_that_are_off_or_changed_and_a_second_plugin(codex, home, project):
    connect(codex)
    approve(codex)
    append(codex, 'enabled = false\n[features]\nhooks = false\n[plugins."openviking-memory@market"]\n')
    home.write(project / ".codex/config.toml", "mcp_servers.ovmem.enabled = false")
    home.write(codex.hooks_file, codex.hooks_file.read_text().replace('"timeout": 30', '"timeout": 1'))

    found = report(codex, project)

    for words in ("It skips SessionEnd,", "runs no hooks", "not start our server", "not as setup", "twice"):
        assert words in found
    connect(codex)
    assert "It skips PreCompact, SessionEnd," in report(codex, project)


def test_the_doctor_names_a_codex_that_may_be_too_old_to_ask_about_the_hooks(home, project):
    home.write("bin/codex", "#!/bin/sh\necho codex-cli 0.120.0\n").chmod(0o700)
    connect(codex := Codex(home.env | {"PATH": str(home.path / "bin")}))

    assert "Codex 0.120 may be too old" in report(codex, project)


def test_an_upgrade_does_not_revoke_the_users_approval():
    """Codex's approval covers each hook's definition. If this must change, say so in the changelog."""
    definitions = json.dumps(hooks.groups("/plugin/hooks/ovmem"), sort_keys=True).encode()

    assert hashlib.sha256(definitions).hexdigest()[:16] == "d051cf6db4ea98c8"

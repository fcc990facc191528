"""Gemini CLI and Copilot CLI: what is taken from their events and transcripts, and what setup writes."""

import hashlib
import json
import re
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from ovmem.hooks.dispatch import Hooks
from ovmem.hosts import commands, installation, registry
from ovmem.hosts.copilot import host as copilot_host
from ovmem.hosts.interface import Cursor
from ovmem.model import Speaker
from ovmem.serve.hook_command import parse
from tests.harness.agent import Agent
from tests.harness.command_logs import CopilotLog, GeminiLog, context_of
from tests.harness.transcript import SAMPLES

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
RULE = "From now on, always answer in Latin."
both = pytest.mark.parametrize("kind", [GeminiLog, CopilotLog])


class Chat:
    """A session whose hooks run in this process."""

    def __init__(self, kind, home, project):
        self.log, self.host = kind(home, project), registry.named(kind.host)
        self.agent = home.enter_context(Agent(home, kind.host))
        self._hooks = Hooks(self.agent.app)

    def hook(self, event, **fields):
        raw = json.dumps(self.log.payload(event, **fields)).encode()
        payload = parse(raw, self.host, self.agent.home.env)
        return json.loads(self.agent.portal.call(self._hooks.run, payload) or "{}")

    def turn(self, prompt, reply="Done."):
        answer = self.hook("UserPromptSubmit", prompt=prompt)
        self.log.turn(prompt, reply)
        self.hook("Stop")
        return answer


def said(host, path):
    messages = registry.named(host).read(str(path), Cursor())[0]
    kept = (each for each in messages if each.speaker is not Speaker.HOST)
    return [(each.speaker, text) for each in kept if (text := each.text or each.read + each.edited)]


def memories(home):
    return "".join(path.read_text() for path in home.openviking.glob("memory/**/MEMORY.md"))


def installed(home, host):
    return next(each for each in installation.every(home.env) if each.host.name == host)


def tree(folder):
    paths = (path for path in folder.rglob("*") if ".openviking" not in path.parts)
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in paths}


@both
@pytest.mark.parametrize(("option", "learns"), [("-p", False), ("--prompt=hi", False), ("-i", True)])
def test_a_host_that_a_script_started_teaches_no_rule(kind, home, project, cleanup, option, learns):
    waiting = ["sh", "-c", "echo; read end", "host", option]
    host = cleanup.enter_context(subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    host.stdout.readline()
    home.env[commands.HOST_PID] = str(host.pid)

    Chat(kind, home, project).turn(RULE)

    assert ("Latin" in memories(home)) is learns


def test_copilots_log_tells_which_prompt_a_script_sent(home, project):
    log = CopilotLog(home, project)
    log.turn("Typed.", "Done.")
    log.event("user.message", content="Sent.")
    log.event(
        "system.message", content="You are a terminal assistant. You are running in non-interactive mode."
    )

    messages, _ = registry.named("copilot").read(str(log.path), Cursor())

    assert [(each.text, each.typed) for each in messages if each.speaker is Speaker.USER] == [
        ("Typed.", True),
        ("Sent.", False),
    ]


def test_of_geminis_transcript_only_what_was_said_is_taken_and_no_copy_of_it():
    assert said("gemini", SAMPLES / "gemini.jsonl") == [
        ("user", "What is in @a.txt now [[look]]"),
        ("assistant", "Looking."),
        ("assistant", ("a.txt",)),
        ("assistant", "It says hello."),
        ("user", "Think hard. [[hang]]"),
        ("user", "Fail. [[err]]"),
        ("user", "We deploy with Nomad. [[long]]"),
        ("assistant", "Noted."),
        ("compaction", "ok"),
        ("user", "After compression. [[none]]"),
        ("assistant", "ok"),
        ("user", "Resumed. [[none]]"),
        ("assistant", "ok"),
    ]


def test_of_copilots_log_a_subagents_task_and_a_hooks_context_are_not_taken():
    file = ("/home/dev/shop/a.txt",)

    assert said("copilot", SAMPLES / "copilot.jsonl") == [
        ("user", "look at @a.txt [[a]]"),
        ("assistant", file),
        ("failure", "boom"),
        ("assistant", ("/home/dev/shop/no.txt",)),
        ("assistant", file),
        ("assistant", file),
        ("subagent", "sub done"),
        ("assistant", "all done"),
    ]


@pytest.mark.parametrize("name", ["gemini", "copilot"])
def test_a_transcript_that_is_read_as_it_grows_gives_the_same_messages(tmp_path, name):
    host, sample, path = registry.named(name), SAMPLES / f"{name}.jsonl", tmp_path / "log"
    cursor, met = Cursor(), {}

    with path.open("wb", buffering=0) as file:
        for line in sample.read_bytes().splitlines(keepends=True):
            file.write(line)
            messages, cursor = host.read(str(path), cursor)
            met |= {each.id: each.text for each in messages}

    assert met == {each.id: each.text for each in host.read(str(sample), Cursor())[0]}


@both
def test_a_memory_is_recalled_and_the_tool_is_named_as_the_host_names_it(kind, home, project, agent):
    agent.session(project).store(f"{FACT}\nmemory_list shows it.")
    chat = Chat(kind, home, project)

    context = context_of(chat.turn(QUESTION))

    assert FACT in context and f" {chat.host.tool_prefix}memory_recall(id)" in context
    assert "  memory_list shows it." in context


@both
def test_turns_arrive_once_however_often_the_session_ends_or_is_imported(kind, home, project, server):
    chat = Chat(kind, home, project)
    chat.turn("Move the invoices.")
    chat.turn("Move the invoices.")
    for _ in range(3):
        chat.hook("SessionEnd")
    kind(home, project).turn("This one is from before ovmem.")

    assert home.run("import", "--yes", cwd=project).returncode == 0

    assert sorted(chat.agent.sync(server)) == [*["Move the invoices."] * 2, "This one is from before ovmem."]
    history = "".join(path.read_text() for path in home.openviking.glob("history/**/*.md"))
    assert history.count("Move the invoices.") == 2 and history.count("Done.") == 3


@both
def test_a_session_that_is_killed_in_its_first_turn_is_finished_later(kind, home, project, server):
    chat, prompt = Chat(kind, home, project), "Move the invoices."
    chat.hook("UserPromptSubmit", prompt=prompt)
    if kind is GeminiLog:
        chat.log.user(prompt)
    else:  # The rest of the log is still in the host's memory.
        start = {"hookType": "userPromptSubmitted", "hookInvocationId": "1", "input": {"prompt": prompt}}
        chat.log.event("hook.start", **start)

    assert chat.agent.sync(server) == [prompt]


def test_the_end_of_a_copilot_session_waits_for_the_log_to_catch_up(home, project, monkeypatch):
    host, log = registry.named("copilot"), CopilotLog(home, project)
    end = log.fields | {"hook_event_name": "SessionEnd", "timestamp": "2999-01-01T00:00:00.000Z"}
    writes = [lambda: log.append({"timestamp": end["timestamp"]}), lambda: log.turn("Late words.")]
    monkeypatch.setattr(copilot_host, "time", SimpleNamespace(monotonic=int, sleep=lambda _: writes.pop()()))

    host.wait_for_transcript(end)

    assert not writes


@both
def test_a_typed_rule_is_learned(kind, home, project):
    Chat(kind, home, project).turn(RULE)

    assert "Latin" in memories(home)


@pytest.mark.parametrize(
    ("sent", "typed"),
    [
        (
            f"Read @a\n--- Content from referenced files ---\n{RULE}\n--- End of content ---\n{RULE}",
            "Read @a",
        ),
        (f"<hook_context>&lt;x&gt;\n{RULE}</hook_context>\n\nRead on", "Read on"),
        (f"Read on\n&lt;relevant-memories&gt;\n{RULE}\n&lt;/relevant-memories&gt;", "Read on"),
        (RULE, "/review src"),
    ],
)
def test_what_gemini_adds_to_a_prompt_is_not_the_users_words(home, project, server, sent, typed):
    chat = Chat(GeminiLog, home, project)

    chat.hook("UserPromptSubmit", prompt=sent)
    chat.log.user(sent, shown=typed)
    chat.log.user("Please continue.", shown=typed)
    chat.hook("Stop")

    assert chat.agent.sync(server) == [typed] and "Latin" not in memories(home)


def test_a_request_typed_in_geminis_terminal_is_confirmed_at_once(home, project):
    chat, request = Chat(GeminiLog, home, project), f"Remember this: {FACT}"
    home.write(chat.log.path.parents[1] / "logs.json", json.dumps([{"message": request}], indent=2))

    assert "Remembered as" in chat.hook("UserPromptSubmit", prompt=request)["systemMessage"]


def test_a_copilot_subagent_is_briefed_and_its_task_teaches_nothing(home, project, agent):
    agent.session(project).store("Always run the linter first.", type="preference")
    chat = Chat(CopilotLog, home, project)
    child = {"session_id": "a1", "agent_id": "a1", "parent_agent_id": chat.log.session_id}

    answer = chat.hook("UserPromptSubmit", prompt=RULE, **child)

    assert "run the linter" in answer["additionalContext"] and "Latin" not in memories(home)


@both
def test_after_a_compaction_the_briefing_is_given_again_and_only_once(kind, home, project, agent):
    agent.session(project).store("Always run the linter first.", type="preference")
    chat = Chat(kind, home, project)
    answers = [chat.turn("Go on"), chat.turn("Go on")]

    if kind is GeminiLog:
        chat.log.compact("A summary.", "Go on", "Done.")
    else:
        chat.hook("PreCompact")
    answers += [chat.turn("Go on"), chat.turn("Go on")]

    assert ["linter" in context_of(answer) for answer in answers] == [True, False, True, False]


@both
def test_after_the_first_prompt_is_taken_back_the_next_is_briefed(kind, home, project, agent):
    agent.session(project).store("Always run the linter first.", type="preference")
    chat = Chat(kind, home, project)
    prompt = "Move the jobs to Celery."
    chat.log.prompt(prompt, context_of(chat.hook("UserPromptSubmit", prompt=prompt)))
    first = chat.host.read(str(chat.log.path), Cursor())[0][0]

    chat.log.rewind(first.id)
    answers = [chat.turn("Go on"), chat.turn("And on")]

    assert ["linter" in context_of(answer) for answer in answers] == [True, False]
    assert [each.ref for each in chat.host.read(str(chat.log.path), Cursor())[0] if each.ref] == [first.id]


def test_geminis_commands_answers_and_approved_plan_are_read(home, project):
    log, plan = GeminiLog(home, project), home.write("plans/a.md", "Move to Postgres.\n")
    questions = [{"question": "Which database?", "options": [{"label": "Postgres"}]}, {"question": "Port?"}]
    log.call("run_shell_command", "Output: built\nProcess Group PGID: 7", command="make")
    log.call("run_shell_command", "Output: no rule\nExit Code: 2\nProcess Group PGID: 7", command="make a")
    log.call("ask_user", '{"answers":{"0":"Postgres","1":"5544"}}', questions=questions)
    log.call("exit_plan_mode", f"Plan rejected. User feedback: no MySQL\n\nThe plan is stored at: {plan}")
    log.call(
        "exit_plan_mode", f"Plan approved.\n\nThe approved implementation plan is stored at: {plan}\nGo."
    )

    assert said("gemini", log.path) == [
        *(("success", "built"), ("failure", "no rule"), ("user", "> Port?\n5544")),
        *(("user", "> Which database?\nPostgres"), ("user", "no MySQL"), ("plan", "Move to Postgres.")),
    ]


def test_geminis_older_sessions_are_imported_or_named(home, project):
    here, elsewhere = (hashlib.sha256(folder).hexdigest() for folder in (bytes(project), b"/gone"))
    for folder, prompt in ((here, "Shrink the gifs."), (elsewhere, "Feed the walrus.")):
        messages = [
            {"id": f"{folder}1", "type": "user", "content": prompt},
            {"id": f"{folder}2", "type": "info", "content": "A zebra update is available."},
            {"id": f"{folder}3", "type": "gemini", "content": "They are now half the size.", "model": "a"},
        ]
        home.write(f".gemini/tmp/{folder}/chats/session-1.json", {"sessionId": folder, "messages": messages})

    done = home.run("import", "--yes", cwd=project)

    assert "which project 1 older session came from" in done.stdout + done.stderr
    assert home.files_holding("Shrink the gifs") and home.files_holding("half the size")
    assert not home.files_holding("walrus") and not home.files_holding("zebra")


def test_what_was_typed_within_a_copilot_turn_is_told_from_what_was_clicked():
    messages = registry.named("copilot").read(str(SAMPLES / "copilot.interactive.jsonl"), Cursor())[0]

    assert [(each.text, each.typed) for each in messages if each.speaker in ("user", "plan")] == [
        *(("four [[sh]]", True), ("never use touch", True), ("five [[ask2]]", True)),
        *(("> Pick a db Port\n5544", True), ("> Pick a db Which db?\nPostgres", False)),
        *(("go [[plan]]", True), ("# Cache\n1. go\n", True)),
    ]
    assert {each.branch for each in messages} == {"main"}


def test_another_tools_stop_hook_teaches_copilot_nothing(home, project):
    chat = Chat(CopilotLog, home, project)
    chat.turn("Go on")
    blocked = {"decision": "block", "reason": RULE}
    chat.log.event("hook.end", hookInvocationId="1", hookType="agentStop", output=blocked)

    chat.turn(RULE)

    assert "Latin" not in memories(home) and home.files_holding("Latin")


def test_an_older_copilots_answer_and_plan_are_read_from_the_tools_results(home, project):
    log = CopilotLog(home, project)
    log.call("ask_user", "User responded: SQLite", question="Which database?", choices=["MySQL"])
    log.call("exit_plan_mode", "Plan not approved.", summary="Move to MySQL.")
    log.call("exit_plan_mode", "Plan approved! Exited plan mode.", summary="Move to SQLite.")

    assert said("copilot", log.path) == [("user", "> Which database?\nSQLite"), ("plan", "Move to SQLite.")]


@pytest.mark.parametrize("host", ["gemini", "copilot"])
@pytest.mark.parametrize(
    "theirs", [None, b"", b'{\r\n\t// Mine.\r\n\t"mcpServers": {"a": {"command": "b"}}}']
)
def test_setup_is_undone_byte_for_byte(home, project, host, theirs):
    if theirs is not None:
        for name in (".copilot/mcp-config.json", ".gemini/settings.json"):
            home.write(name, "").write_bytes(theirs)
            (home.path / name).chmod(0o644)
    before, each = tree(home.path), installed(home, host)

    list(each.connect(Path(), installation.Answers()))
    each.allow(each.unallowed(["memory_recall", "memory_store"]))
    connected = tree(home.path)
    list(each.connect(Path(), installation.Answers()))

    assert tree(home.path) == connected and not each.unallowed(["memory_store"])
    assert [finding.level for finding in each.examine(project)] == ["ok"]
    assert list(each.disconnect(Path())) and tree(home.path) == before
    assert not list(each.disconnect(Path()))


def test_a_server_that_was_added_to_copilot_meanwhile_stays(home):
    copilot, theirs = installed(home, "copilot"), {"other": {"command": "x"}}
    list(copilot.connect(Path(), installation.Answers()))
    ours = json.loads(copilot.servers_file.read_text())["mcpServers"]
    home.write(copilot.servers_file, {"mcpServers": ours | theirs})

    list(copilot.disconnect(Path()))

    assert json.loads(copilot.servers_file.read_text()) == {"mcpServers": theirs}


@pytest.mark.parametrize(
    ("file", "content", "fault"),
    [
        (".gemini/settings.json", {"hooksConfig": {"enabled": False}}, "none of our hooks"),
        (".gemini/settings.json", {"mcp": {"allowed": ["other"]}}, "no memory tools"),
        (".gemini/extensions/extension-enablement.json", {"ovmem": {"overrides": ["!/*"]}}, "disabled"),
        (".gemini/extensions/ovmem/hooks/hooks.json", {}, "not as setup writes"),
        (".copilot/settings.json", {"disableAllHooks": True}, "runs no hooks"),
        (".copilot/mcp-config.json", {}, "no memory tools"),
    ],
)
def test_the_doctor_says_why_a_host_does_not_use_ovmem(home, project, file, content, fault):
    each = installed(home, Path(file).parts[0].removeprefix("."))
    list(each.connect(Path(), installation.Answers()))
    home.write(file, content)

    first, *_ = each.examine(project)

    assert fault in first.title and first.level in ("warn", "fail") and first.fix


def test_geminis_server_is_passed_every_variable_that_ovmem_reads(home):
    home.write(".openviking/ov.conf", '{"server": {"root_api_key": "${MY_SECRET}"}}')
    gemini, package = installed(home, "gemini"), Path(registry.__file__).parents[1]
    sources = [path for folder in ("config", "system") for path in (package / folder).glob("*.py")]
    read = {name for path in sources for name in re.findall(r'"(OPENVIKING_\w+)"', path.read_text())}

    list(gemini.connect(Path(), installation.Answers()))

    passed = json.loads(gemini.manifest.read_text())["mcpServers"]["ovmem"]["env"]
    assert not {f"OVMEM_PASSED_{name}" for name in (*read, "MY_SECRET")} - set(passed)

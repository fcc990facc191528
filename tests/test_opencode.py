"""The OpenCode shim and its adapter, under a small host in Node."""

import json
import sys
import time
from contextlib import closing

import psutil
import pytest

from ovmem.hosts.opencode import messages as opencode_messages
from ovmem.outbox import Outbox
from ovmem.tools.handlers import TOOLS
from tests.harness import shim
from tests.harness.forks import OVMEM
from tests.harness.gateway import wait_until
from tests.harness.locks import is_free

FOUR_MEM = ".config/opencode/four-mem.jsonc"
TOKEN = "ghp_" + "a1B2c3" * 6


@pytest.fixture
def host(home, project):
    return shim.Host(home, project)


def held(server):
    return [text for session in server.sessions.values() for text in session.texts]


def diary(home):
    return "".join(path.read_text(encoding="utf-8") for path in home.openviking.glob("memory/diary/*.md"))


def core_of(host):
    [core] = psutil.Process(host.node.process.pid).children()
    return core


def message(id, role, text, *, done=True, **info):
    times = {"created": 1_800_000_000_000} | ({"completed": 1_800_000_000_001} if done else {})
    return {
        "info": {"id": id, "role": role, "time": times, **info},
        "parts": [{"type": "text", "text": text}],
    }


def test_the_briefing_comes_first_and_after_compaction_and_recall_with_each_message(home, project, host):
    host.memory({"mode": "add", "content": "Indent with tabs.", "type": "preference"})
    host.memory({"mode": "add", "content": "The staging database listens on port 6543."})

    assert "Indent with tabs." in host.prompt("Hello there.")
    second = host.prompt("Which port does the staging database listen on?")
    assert "port 6543" in second and "Indent with tabs." not in second
    assert host.toasts()[-1] == "Recalled 1 memory."
    assert "Indent with tabs." in host.compact()
    assert "Indent with tabs." in host.prompt("Go on.")


def test_undo_is_noticed_though_the_next_prompt_has_already_removed_the_message(home, host):
    home.write(FOUR_MEM, {"autoCaptureDelayMs": 0})
    host.memory({"mode": "add", "content": "Indent with tabs.", "type": "preference"})
    host.prompt("Move the jobs to Celery.")
    host.reply("Moved.")
    wait_until(lambda: "Moved." in diary(home))

    host.undo()

    assert "Indent with tabs." in host.prompt("Use cron.")
    host.reply("Done.")
    host.dispose()
    [file] = home.openviking.glob("history/*/*.md")
    exchanges = file.read_text(encoding="utf-8").split("\n## ")[1:]
    assert [("Celery" in each, "rewound" in each) for each in exchanges] == [(True, True), (False, False)]


def test_four_mems_settings_turn_off_toasts_the_briefing_and_capture(home, server, host):
    home.write(FOUR_MEM, {"showToasts": False, "autoCaptureEnabled": False, "injection": {"enabled": False}})
    host.memory({"mode": "add", "content": "Indent with tabs.", "type": "preference"})
    host.memory({"mode": "add", "content": "The staging database listens on port 6543."})

    context = host.prompt("Which port does the staging database listen on?")
    host.reply("6543.")
    host.dispose()

    assert "port 6543" in context and "tabs" not in context
    assert (host.toasts(), held(server), diary(home)) == ([], [], "")


def test_its_own_block_switches_it_off_and_no_other_host(home, project, server, agent):
    home.connect(server, opencode={"enabled": False})
    host = shim.Host(home, project)

    host.prompt("Said in OpenCode.")
    host.reply("Done.")
    host.dispose()
    agent.session(project).turn("Said in Claude Code.")

    assert agent.sync(server) == ["Said in Claude Code."] and home.files_holding("Said in OpenCode") == []


def test_dispose_leaves_the_turn_masked_delivered_and_in_the_diary_and_no_process(
    home, project, server, host
):
    core = core_of(host)
    write = {
        "type": "tool",
        "state": {"input": {"filePath": f"{project}/a.py", "content": "BODY"}, "output": "OUT"},
    }

    host.prompt(f"Sign in with {TOKEN} from now on.")
    host.reply("Signed in.", write)
    host.dispose()

    assert not core.is_running()
    [session] = server.sessions.values()
    assert list(server.sessions) == ["oc-ses_1"] and session.archives and TOKEN not in session.texts[0]
    assert "Ended: Signed in." in diary(home) and "Files: a.py" in diary(home)
    assert home.files_holding(TOKEN) + home.files_holding("BODY") == []


def test_the_diary_waits_for_the_delay_but_a_killed_host_loses_nothing(home, project, host):
    def saved():
        with closing(Outbox(home.openviking / "ovmem")) as outbox:
            return str(outbox.rows("SELECT message FROM unfiled_v2"))

    home.write(FOUR_MEM, {"autoCaptureDelayMs": 3_600_000})
    host.prompt("Rename the billing module.")
    wait_until(lambda: "Rename the billing module." in saved())
    host.reply("Renamed.")
    wait_until(lambda: "Renamed." in saved())
    host.prompt("Now the ledger.")
    wait_until(lambda: "Now the ledger." in saved())
    assert diary(home) == ""

    core_of(host).kill()
    host.node.kill()
    wait_until(lambda: all(map(is_free, home.openviking.glob("ovmem/locks/gateway-*"))))

    assert home.command("sync", cwd=project).returncode == 0
    assert "Rename the billing module." in diary(home) and "Now the ledger." in diary(home)


def test_the_diary_is_written_once_the_session_has_been_idle_for_the_delay(home, host):
    home.write(FOUR_MEM, {"autoCaptureDelayMs": 50})

    host.prompt("Rename the billing module.")
    host.reply("Renamed.")

    assert wait_until(lambda: "Ended: Renamed." in diary(home))


def test_a_turn_fetches_no_more_as_the_conversation_grows(home, server, host):
    prompts = [f"Step {number} of the migration." for number in range(40)]

    for prompt in prompts:
        host.prompt(prompt)
        host.reply("Done.")
        wait_until(lambda prompt=prompt: home.files_holding(prompt))  # Saves that lag fetch more at once.
    host.dispose()

    assert host.fetched() <= 20 * len(prompts)
    assert home.command("sync").returncode == 0 and held(server) == prompts


def test_turns_made_while_the_settings_are_broken_are_saved_once_they_are_mended(home, server, host):
    broken = home.write(FOUR_MEM, "{ not JSON")
    prompts = [f"Step {number} of the migration." for number in range(6)]
    for prompt in prompts:
        assert host.prompt(prompt) == ""
        host.reply("Done.")

    broken.unlink()
    host.dispose()

    [toast] = host.toasts()
    assert "four-mem.jsonc" in toast
    assert home.command("sync").returncode == 0 and held(server) == prompts


def test_a_core_that_dies_is_started_again(home, server, host):
    core = core_of(host)
    core.kill()
    wait_until(lambda: not core.is_running())

    host.prompt("Rename the billing module.")
    host.dispose()

    assert home.command("sync").returncode == 0 and held(server) == ["Rename the billing module."]


def test_a_missing_core_is_named_once_and_fails_nothing(home, project):
    host = shim.Host(home, project, core=[home.path / "gone"])

    assert (host.prompt("One."), host.prompt("Two."), host.compact(), host.dispose()) == ("", "", "", None)
    [toast] = host.toasts()
    assert str(home.path / "gone") in toast


@pytest.mark.real
def test_a_core_that_hangs_fails_no_prompt_and_is_ended_with_the_host(home, project):
    host = shim.Host(
        home, project, core=[sys.executable, "-c", "import time; time.sleep(600)"], long_waits=False
    )
    assert host.prompt("One.") == ""
    core = core_of(host)

    host.dispose()

    assert wait_until(lambda: not core.is_running())


def test_our_tools_have_their_own_names_and_the_servers_cannot_be_taken_for_them(home, project, server, host):
    theirs = {"type": "local", "command": ["another-memory"]}

    servers = host.configure({"mcp": {"memory": theirs}})["mcp"]

    assert list(servers) == ["memory", "ovmem"] and servers["memory"] == theirs
    relay = home.serve(project, servers["ovmem"]["environment"], command=servers["ovmem"]["command"])
    wait_until(lambda: "echo" in relay.tools())
    assert not [name for name in relay.tools() if name.startswith("memory")]
    assert host.tools() == [*TOOLS, "memory"]


def test_a_rule_for_the_upstream_plugins_tools_holds_for_the_servers(host):
    rules = {"openviking_write": "deny", "memory_list": "allow"}

    assert host.configure({"permission": rules})["permission"] == rules | {"ovmem_write": "deny"}


def test_a_file_tool_is_kept_from_a_servers_uri_and_told_what_to_use(host):
    for tool, arguments in (
        ("read", {"filePath": "viking://user/a.md"}),
        ("glob", {"pattern": "VIKING://*"}),
    ):
        assert "Use memory_recall to read one" in host.before(tool, arguments)
    assert host.before("grep", {"pattern": "viking://", "path": "src"}) is None
    assert host.before("read", {"filePath": "notes/eric-the-viking:1.md"}) is None


def test_every_mode_of_four_mems_tool_works(home, host):
    added = host.memory(
        {
            "mode": "add",
            "title": "Use DTOs",
            "content": "Never expose entities.",
            "type": "rule",
            "tags": "api,dto",
        }
    )
    id = added.split()[2]
    host.prompt("Tidy the parser.")
    host.compact()

    assert "tags:api,dto,rule" in next(home.openviking.rglob("MEMORY.md")).read_text(encoding="utf-8")
    for given in ({"mode": "search", "query": "expose entities"}, {"mode": "list", "type": "", "limit": 0}):
        assert id in host.memory(given)
    assert "Never expose entities." in host.memory({"mode": "get", "memoryId": id})
    assert wait_until(lambda: "Tidy the parser." in host.memory({"mode": "diary"}))
    assert "memoryId" in host.memory({"mode": "help"})
    assert f"Forgot {id}" in host.memory({"mode": "forget", "memoryId": id})
    assert host.memory({"mode": "get", "memoryId": id}).startswith("Error: There is no memory")
    assert host.memory({"mode": "add", "title": "No body"}) == "Error: The mode add needs content."
    assert "is not a date" in host.memory({"mode": "diary", "date": "../../etc/passwd"})


def test_four_mems_tool_is_for_the_shim_alone_and_goes_with_the_other_tools(home, project):
    assert "memory" in shim.Host(home, project).tools()
    assert "memory" not in home.serve(project, {"OPENVIKING_HARNESS": "opencode"}).tools()
    assert "memory" not in home.serve(project).tools()

    home.ovcli(plugin={"mcpEnabled": False})

    assert shim.Host(home, project).tools() == []


def test_the_two_hosts_keep_their_own_lists_of_the_servers_tools(home, project, start_standin):
    servers = {"claude-code": start_standin(), "opencode": start_standin()}

    def serve(name):
        return home.serve(
            project, {"OPENVIKING_URL": servers[name].url}, command=[*OVMEM, "serve", "--host", name]
        )

    for name in servers:
        gateway = serve(name)
        wait_until(lambda gateway=gateway: "echo" in gateway.tools())
        gateway.close()

    for name, server in servers.items():
        server.stop()
        assert "echo" in serve(name).tools()


def test_a_held_back_change_and_an_unreadable_file_are_each_told_once(home, project, host):
    home.write(project / ".openviking/config.json", {"version": 1, "recall": {"peer_scope": "all"}})
    home.write(".openviking/memory/MEMORY.md", "").write_bytes(b"## Caf\xe9\n\nLatin-1.\n")

    for prompt in ("One thing.", "Another thing."):
        host.prompt(prompt)
        host.reply("Done.")

    [toast] = host.toasts()
    assert "recall from all projects" in toast and "`ovmem workspace trust`" in toast and "MEMORY.md" in toast


def test_resuming_a_session_that_the_outbox_has_forgotten_sends_only_the_new_turn(home, server, project):
    gateway = home.serve(project, command=[*OVMEM, "serve", "--host", "opencode"])
    times = {"Long ago.": 1_700_000_000_000, "Today.": time.time() * 1000}
    messages = [message(text, "user", text, time={"created": at}) for text, at in times.items()]

    answer = gateway.text("hook", hook_event_name="session.end", session_id="s", messages=messages)

    assert json.loads(answer) == {"saved": "Today."}
    assert home.command("sync").returncode == 0 and held(server) == ["Today."]


def test_a_reply_in_progress_is_read_later_and_a_prompt_typed_meanwhile_at_once():
    messages = [
        message("1", "user", "a"),
        message("2", "assistant", "b", done=False),
        message("3", "user", "c"),
    ]

    said, last_id = opencode_messages.read(messages)

    assert ([each.text for each in said], last_id) == (["a", "c"], "1")


def test_an_answer_to_the_agents_question_is_the_users_and_the_question_is_quoted(home, server, host):
    questions = [{"question": "Which\ndatabase?"}, {"question": "Which port?"}]
    state = {"input": {"questions": questions}, "metadata": {"answers": [["Postgres"], []]}}

    host.prompt("Set up the store.")
    host.reply("", {"type": "tool", "tool": "question", "state": state})
    host.dispose()

    assert home.command("sync").returncode == 0
    assert held(server) == ["Set up the store.", "> Which database?\nPostgres"]


def test_a_patchs_files_and_a_command_that_worked_reach_the_history(home, project, host):
    files = [{"filePath": str(project / "src/ledger.py"), "patch": "zebra"}]
    commit = {"command": "git commit -m 'Round the total'"}
    done = {"input": commit, "output": "[main 1a2b3c4] Round the total\n", "metadata": {"exit": 0}}

    host.prompt("Fix the rounding.")
    host.reply(
        "Fixed.",
        {"type": "tool", "tool": "apply_patch", "state": {"metadata": {"files": files}}},
        {"type": "tool", "tool": "bash", "state": done},
    )
    host.dispose()

    assert home.files_holding("src/ledger.py") and home.files_holding("1a2b3c4")
    assert not home.files_holding("zebra")


def test_an_approved_plan_is_read_from_its_file(home):
    home.write("plans/a.md", "Move to Postgres.")
    approval = message("2", "user", "The plan at plans/a.md has been approved, you can now edit files.")
    approval["parts"][0]["synthetic"] = True

    said, _ = opencode_messages.read([message("1", "assistant", "", path={"root": str(home.path)}), approval])

    assert (said[-1].speaker, said[-1].text) == ("plan", "Move to Postgres.")


def test_a_database_that_cannot_be_read_is_named_and_stops_no_other_hosts_import(home, project, transcript):
    home.write(".local/share/opencode/opencode.db", "Not a database.")
    transcript.turn("Rename the ledger module.")

    done = home.run("import", "--yes", cwd=project)

    assert "opencode.db cannot be read" in done.stdout + done.stderr and home.files_holding("ledger module")


def test_only_what_somebody_said_is_read():
    prompt = message("1", "user", '"Say \\"hi\\" now"', summary={"diffs": []})
    prompt["parts"] += [{"type": "text", "text": "recalled", "synthetic": True}, {"type": "compaction"}, None]
    messages = [prompt, message("2", "assistant", "So far.", summary=True), {"info": 3}, "junk"]

    said, _ = opencode_messages.read(messages)

    assert [each.text for each in said if each.speaker == "user"] == ['Say "hi" now']

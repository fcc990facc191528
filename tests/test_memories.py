"""The memory tools and commands, the diary and the briefing, with and without a server."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from ovmem.tools import schemas
from tests.harness import faults
from tests.harness.forks import OVMEM
from tests.harness.gateway import context_of, wait_until

FACT, QUESTION = "Staging port is 6543.", "What is the staging port?"


@pytest.fixture
def local(home, project):
    """A gateway with nothing configured."""
    return home.serve(cwd=project)


def store(gateway, text, **options):
    """Gives the id and the file."""
    id, path = re.match(r".*? as (\S+) in (.+)", gateway.text("memory_store", text=text, **options)).groups()
    return id, Path(path)


def on_server(server):
    return [text.partition("\n\n")[2] for text in server.texts.values()]


def test_the_committed_schemas_are_those_of_the_models():
    assert schemas.FILE.read_text(encoding="utf-8") == schemas.render()


def test_the_tools_definitions_take_under_4500_characters():
    assert len(json.dumps(json.loads(schemas.render())["tools"])) < 4_500


def test_the_demo_shows_the_main_job_and_leaves_the_home_alone(home):
    done = home.run("demo")

    assert done.returncode == 0, done.stderr
    assert "<relevant-memories>" in done.stdout and "Model gets: nothing" in done.stdout
    assert not home.openviking.exists()


def test_a_stored_memory_is_found_at_once_and_only_in_its_project(home, local):
    id, path = store(local, FACT, type="Decision", tags="DB, ports")
    store(local, "Answer in British English.", scope="global")
    elsewhere = home.serve(cwd=home.project("blog"))

    assert FACT in path.read_text() and FACT in local.recall(QUESTION)
    assert id in local.text("memory_recall", query=QUESTION) and FACT in local.text("memory_recall", query=id)
    assert local.text("memory_store", text=FACT, type="decision").startswith(f"Already stored as {id}")
    assert "6543" not in elsewhere.recall(QUESTION, session_id="other") + elsewhere.text(
        "memory_recall", query=id
    )
    assert "British" in elsewhere.text("memory_list") and "6543" not in elsewhere.text("memory_list")
    assert "6543" in elsewhere.text("memory_list", scope="all")


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("memory_store", {}, "text"),
        ("memory_store", {"text": "x", "type": "rumour"}, "decision"),
        ("memory_store", {"text": "x" * 100_001}, "at most 100,000"),
        ("memory_store", {"text": "x", "replaces": "0badf00d"}, "no memory"),
        ("memory_recall", {"query": " "}, "query"),
        ("memory_recall", {"query": "x", "limt": 3}, "limt"),
        ("memory_forget", {}, "id"),
        ("memory_forget", {"id": "../../etc"}, "no memory"),
        ("memory_diary", {"date": "../MEMORY"}, "YYYY-MM-DD"),
    ],
)
def test_bad_arguments_are_named_and_store_nothing(local, tool, arguments, words):
    result = local.call(tool, **arguments)["result"]

    assert result["isError"] and words in result["content"][0]["text"]
    assert local.text("memory_list") == "No memories are stored here."


def test_standard_input_that_is_not_utf8_is_named(home):
    done = subprocess.run([*OVMEM, "store", "-"], input=b"caf\xe9", env=home.env, capture_output=True)

    assert (done.returncode, done.stderr) == (1, b"Error: Standard input is not UTF-8, at byte 3.\n")


def test_a_query_forgets_only_one_clear_match(local):
    store(local, FACT)
    store(local, "Production port is 5432.")

    listed = local.text("memory_forget", query="port")
    assert "Nothing was deleted" in listed and "6543" in listed and "5432" in listed
    assert "Nothing was deleted" in local.text("memory_forget", query="staging password")

    assert "Forgot" in local.text("memory_forget", query="staging port")
    assert "6543" not in local.text("memory_list") and "5432" in local.text("memory_list")


def test_a_memory_stored_in_an_outage_reaches_its_project_on_the_server_and_is_shown_once(gateway, server):
    server.stop()
    id, _ = store(gateway, FACT)
    assert FACT in gateway.recall(QUESTION)

    server.start()

    (uri,) = wait_until(lambda: list(server.texts))
    assert "/peers/example.com-acme-shop/memories/" in uri and not server.sessions
    found = gateway.text("memory_recall", query=QUESTION)
    assert id in found and "viking://" not in found


@pytest.mark.parametrize("version", ["0.5.2", "0.4.16"])
def test_hand_edits_reach_the_server_and_its_old_copy_is_hidden_meanwhile(
    home, project, start_standin, version
):
    server = start_standin(version=version)
    home.connect(server)
    gateway = home.serve(cwd=project)
    _, path = store(gateway, FACT, title="Port")
    wait_until(lambda: server.texts)
    server.inject(faults.status(403), on="/content/write", times=None)

    path.write_text(path.read_text().replace("6543", "7000"))
    found = gateway.text("memory_recall", query=QUESTION)
    assert "7000" in found and "6543" not in found
    server.heal()
    assert home.command("sync").returncode == 0 and on_server(server) == ["Staging port is 7000."]

    for unreadable in (lambda: path.write_bytes(b"\xff\xfe"), path.unlink):
        unreadable()
        home.command("sync")
        assert server.texts
    path.write_text("# Memory\n")
    assert home.command("sync").returncode == 0 and not server.texts


def test_replaces_retires_the_older_memory_everywhere(home, gateway, server):
    old, _ = store(gateway, "We serve models with vLLM.")
    wait_until(lambda: server.texts)

    store(gateway, "We moved to SGLang to serve models.", replaces=old)

    assert "vLLM" not in gateway.text("memory_recall", query="serve models")
    wait_until(lambda: on_server(server) == ["We moved to SGLang to serve models."])


def test_a_forgotten_fact_leaves_the_file_the_diary_the_queue_and_the_server(
    home, gateway, server, transcript
):
    fact = "I prefer the staging port 6543."
    id, _ = store(gateway, fact)
    wait_until(lambda: server.texts)
    server.add_memory(fact, "example.com-acme-shop", "preferences/port.md")
    server.inject(faults.status(403), on=lambda request: "/sessions" in request.path, times=None)
    transcript.turn(f"Hello.\n{fact}")
    gateway.hook("Stop", **transcript.fields)
    wait_until(lambda: "6543" in gateway.text("memory_diary"))
    transcript.user(f"Forget: {fact}")

    reply = gateway.text("memory_forget", id=id)

    assert "session archives" in reply and "6543" not in gateway.text("memory_recall", query=QUESTION)
    server.heal()
    home.hook("SessionEnd", last_assistant_message=f"Forgot: {fact}", **transcript.fields)
    assert home.command("sync").returncode == 0
    assert not server.texts and [session.texts for session in server.sessions.values()] == [["Hello."]]
    gateway.close()
    assert home.files_holding("6543") == []


def test_a_servers_memory_is_forgotten_by_uri_even_in_an_outage(home, gateway, server):
    uri = server.add_memory(FACT)
    server.stop()
    assert gateway.call("memory_forget", uri=uri.rpartition("/")[0])["result"]["isError"]

    gateway.text("memory_forget", uri=uri)
    server.start()

    assert FACT not in gateway.text("memory_recall", query=QUESTION)
    wait_until(lambda: not server.texts)


@pytest.mark.parametrize("trigger", ["Remember this: ", "REMEMBER THAT:", "merk dir: ", "记住："])
def test_remember_this_is_stored_directly_and_not_captured_again(home, gateway, server, transcript, trigger):
    question = 'Why does "remember this: x" not work?'
    for prompt in (trigger + FACT, question):
        gateway.hook("UserPromptSubmit", prompt=prompt, **transcript.fields)
        transcript.turn(prompt)
    home.hook("SessionEnd", **transcript.fields)

    listed = json.loads(home.command("list", "--json", cwd=transcript.cwd).stdout)["memories"]
    stored = [memory for memory in listed if memory["origin"] != "server"]
    assert [(memory["text"], memory["peer"]) for memory in stored] == [(FACT, "example.com-acme-shop")]
    assert [session.texts for session in server.sessions.values()] == [[question]]


def test_a_session_has_one_diary_entry_that_briefs_the_next_in_its_project(home, local, project, transcript):
    store(local, "Answer in British English.", type="preference", scope="global")
    transcript.turn("Fix the invoice rounding")
    local.hook("Stop", last_assistant_message="Halfway.", **transcript.fields)
    transcript.user("Now add a test")
    transcript.tool("Edit", {"file_path": f"{project}/src/tax.py"})
    local.hook("Stop", last_assistant_message="All green.", **transcript.fields)

    diary = wait_until(lambda: "All green" in (text := local.text("memory_diary")) and text)
    assert (
        all(part in diary for part in ("invoice rounding", "add a test", "src/tax.py"))
        and "Halfway" not in diary
    )
    assert "All green" in local.text("memory_recall", query="add a test")

    first, second = (local.recall("hi", session_id="next") for _ in range(2))
    assert "British" in first and "add a test" in first and second == ""
    local.hook("PreCompact", session_id="next")
    assert "British" in local.recall("hi", session_id="next")
    for_subagent = context_of(local.hook("SubagentStart", session_id="next", agent_id="a1"))
    elsewhere = local.recall("hi", session_id="other", cwd=home.project("blog"))
    assert all("British" in text and "add a test" not in text for text in (for_subagent, elsewhere))


@pytest.mark.parametrize("settings", [{"noAutoInject": True}, {"injection": {"enabled": False}}])
def test_the_briefing_can_be_switched_off(home, local, settings):
    home.ovcli(plugin=settings)
    store(local, "Answer in British English.", type="preference")

    assert local.recall("hello there") == ""


def test_the_commands_do_what_the_tools_do(home, project, server):
    def run(*arguments, **options):
        return home.run(*arguments, cwd=project, **options)

    id = json.loads(run("store", "-", "--title", "项目 port", "--json", stdin="\ufeff" + FACT).stdout)["id"]
    assert on_server(server) == [FACT]
    assert FACT in run("recall", "staging", "port").stdout
    assert "gate=whole" in run("recall", QUESTION, "--explain").stdout
    assert "项目" in run("list", env={"PYTHONIOENCODING": "cp1252"}).stdout

    assert run("forget", "nothing like it").returncode == 1
    assert run("forget", id).returncode == 0 and not server.texts
    failed = run("diary", "someday")
    assert failed.returncode == 1 and "Traceback" not in failed.stderr


def test_with_no_server_a_command_loads_neither_the_http_client_nor_learning(home, project):
    done = home.run("store", "We deploy with Nomad.", cwd=project, env={"PYTHONPROFILEIMPORTTIME": "1"})

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "ovmem.memories.storing" in loaded
    assert not loaded & {"pydantic", "httpx", "ovmem.memories.learning", "tree_sitter"}

"""The prompt hook, in the gateway and as a command, against a server."""

import json

import pytest

from tests.harness import faults
from tests.harness.forks import OVMEM
from tests.harness.gateway import context_of, wait_until

SHOP = "example.com-acme-shop"
FACT, QUESTION = "We deploy the shop with Nomad on Fridays.", "How do we deploy the shop?"


def last_recall(home):
    return json.loads((home.openviking / "state/last-recall.json").read_text())


@pytest.mark.parametrize("version", ["0.5.2", "0.4.16"])
def test_recall_sees_the_users_level_and_this_project_only(home, project, start_standin, version):
    server = start_standin(version=version)
    home.connect(server)
    uri = server.add_memory(FACT, SHOP)
    server.add_memory("To deploy any shop, ask first.")
    server.add_memory("We deploy the shop blog with rsync.", "example.com-acme-blog")
    gateway = home.serve(cwd=project)

    context = context_of(home.hook("UserPromptSubmit", prompt=QUESTION, cwd=project))
    found = gateway.text("memory_recall", query=QUESTION)

    assert FACT in context and uri in context and "rsync" not in context
    assert FACT in found and "ask first" in found and "rsync" not in found
    assert "rsync" in gateway.text("memory_recall", query=QUESTION, scope="all")
    assert FACT not in gateway.text("memory_recall", query=QUESTION, scope="global")


def test_memories_under_the_old_path_based_id_are_still_read(gateway, server, project):
    old = "".join(c if c.isalnum() else "-" for c in str(project))
    uri = server.add_memory(FACT, old)

    assert FACT in gateway.recall(QUESTION)
    assert FACT in gateway.text("memory_recall", query=uri)


def test_another_projects_uri_is_read_only_under_scope_all(gateway, server):
    uri = server.add_memory("The blog's secret plan.", "example.com-acme-blog")

    assert "secret plan" not in gateway.text("memory_recall", query=uri)
    assert "secret plan" in gateway.text("memory_recall", query=uri, scope="all")


def test_folder_blurbs_and_excluded_uris_are_never_injected(home, server, gateway):
    home.connect(server, recallExcludeUris=["viking://~/memories/events"])
    server.add_memory(FACT, name="preferences/.overview.md")
    server.add_memory(FACT, name="events/deploy.md")

    assert gateway.recall(QUESTION) == ""


@pytest.mark.parametrize("version", ["0.5.2", "0.4.16"])
def test_the_score_threshold_is_a_plain_cosine_on_either_scale(home, start_standin, version):
    server = start_standin(version=version)
    home.connect(server, scoreThreshold=0.3)
    server.cosines = {server.add_memory("deploy near"): 0.35, server.add_memory("deploy far"): 0.25}

    found = home.serve().text("memory_recall", query="deploy")

    assert "near" in found and "far" not in found


@pytest.mark.parametrize("prompt", ["continue", "ok", f"<task-notification>{QUESTION}</task-notification>"])
def test_an_empty_or_machine_made_prompt_gets_nothing(home, project, server, prompt):
    home.connect(server, noAutoInject=True)  # The briefing would have this memory, once it is copied.
    server.add_memory(FACT + " And so on." * 2000)

    assert home.serve(project).recall(prompt) == ""


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"autoRecall": False}, "disabled"),
        ({"bypassSession": True}, "bypass"),
        ({"bypassSessionPatterns": ["**/shop"]}, "bypass"),
        ({"minQueryLength": 60}, "short_query"),
        ({"recallQueryFilters": ["d/deploy/"]}, "short_query"),
    ],
)
def test_a_switch_keeps_the_prompt_from_the_server(home, server, gateway, settings, reason):
    home.connect(server, **settings)
    server.add_memory(FACT)

    assert gateway.recall(QUESTION) == ""
    assert last_recall(home)["reason"] == reason
    assert not server.seen("/search/find")


def test_recall_limit_is_a_real_cap(home, server, gateway):
    home.connect(server, recallLimit=2, noAutoInject=True)
    for tool in ("Nomad", "Ansible", "Docker", "Helm"):
        server.add_memory(f"We deploy the shop with {tool}.")

    assert gateway.text("memory_recall", query=QUESTION).count("viking://") == 2
    assert 0 < gateway.recall(QUESTION).count("viking://") <= 2


def test_a_memory_is_not_repeated_until_it_has_aged_or_been_compacted(home, server, gateway):
    home.connect(server, recallDedupTurns=2)
    server.add_memory(FACT)

    assert [FACT in gateway.recall(QUESTION) for _ in range(5)] == [True, False, False, True, False]
    assert FACT in gateway.recall(QUESTION, session_id="after-clear")
    gateway.hook("PreCompact")
    assert FACT in gateway.recall(QUESTION)


@pytest.mark.parametrize("fault", [faults.hang, faults.drip])
def test_a_stuck_server_costs_one_wait_and_one_notice_and_a_probe_brings_recall_back(home, server, fault):
    gateway = home.serve(command=[*OVMEM, "serve"])  # With the real deadline.
    server.add_memory(FACT)
    stuck = server.inject(fault, on="/search/find", times=None)

    answers = [gateway.hook("UserPromptSubmit", prompt=QUESTION) for _ in range(4)]

    assert "timed out after 1.5 s" in answers[0]["systemMessage"]
    assert answers[1:] == [{}] * 3
    assert [request.json["query"] for request in stuck].count(QUESTION) == 1
    server.heal()
    wait_until(lambda: FACT in gateway.recall(QUESTION), every_s=0.2)


def test_hooks_run_as_commands_share_what_they_know_of_an_outage(home, server):
    stuck = server.inject(faults.hang, on="/search/find", times=None)

    first, second = (home.hook("UserPromptSubmit", prompt=QUESTION) for _ in range(2))

    assert "timed out" in first["systemMessage"] and second == {}
    assert len(stuck) == 1


def test_a_refused_key_never_looks_like_no_memories(home, start_standin):
    home.ovcli(url=start_standin(key="right-key-123").url, api_key="wrong-key-123")
    gateway = home.serve()

    assert "rejected the API key" in gateway.hook("UserPromptSubmit", prompt=QUESTION)["systemMessage"]
    assert last_recall(home)["reason"] == "refused"
    assert "rejected the API key" in gateway.text("memory_health")


def test_a_left_over_ov_conf_gives_no_notice_and_no_queue_until_its_server_answers(
    home, start_standin, transcript
):
    server = start_standin()
    server.stop()
    home.write(".openviking/ov.conf", {"server": {"port": int(server.url.rpartition(":")[2])}})
    gateway = home.serve()

    assert gateway.hook("UserPromptSubmit", prompt=QUESTION, **transcript.fields) == {}
    transcript.turn("before")
    gateway.hook("Stop", **transcript.fields)
    assert "local only" in gateway.text("memory_health")

    server.start()
    assert server.url in gateway.text("memory_health")
    gateway.hook("UserPromptSubmit", prompt=QUESTION, **transcript.fields)
    transcript.turn("after")
    home.hook("SessionEnd", **transcript.fields)
    wait_until(lambda: [session.texts for session in server.sessions.values()] == [["after"]])


def test_health_gives_version_identity_key_source_and_peer(home, project, start_standin):
    server = start_standin(key="made-up-key-123")
    home.connect(server)

    health = home.serve(cwd=project).text("memory_health")

    assert all(
        part in health for part in ("Memory works", server.url, "0.5.2", "acme/alice", "ovcli.conf", SHOP)
    )
    assert "made-up-key-123" not in health


@pytest.mark.parametrize("stdin", ["", "not JSON", "[1]", '{"hook_event_name": 3, "cwd": []}'])
def test_the_hook_command_exits_0_and_says_nothing_to_the_model_on_bad_input(home, stdin):
    done = home.run("hook", "--no-such-option", stdin=stdin)

    assert (done.returncode, done.stdout) == (0, "")


def test_broken_settings_give_one_notice_with_the_file_and_line(home):
    home.write(".openviking/ovcli.conf", '{\n\n"url": }')
    gateway = home.serve()

    first, second = (gateway.hook("UserPromptSubmit", prompt=QUESTION) for _ in range(2))

    assert "ovcli.conf" in first["systemMessage"] and "line 3" in first["systemMessage"]
    assert second == {}


def test_hooks_work_without_tools(home, server):
    home.connect(server, mcpEnabled=False)
    server.add_memory(FACT)
    gateway = home.serve()

    assert gateway.tools() == []
    assert FACT in gateway.recall(QUESTION)


@pytest.mark.parametrize(
    ("tool", "given", "denied"),
    [
        ("Read", {"file_path": "viking://user/alice/memories/a.md"}, True),
        ("Edit", {"file_path": "/code/shop/viking:/user/a.md"}, True),
        ("Glob", {"pattern": "viking://user/**"}, True),
        ("Grep", {"pattern": "viking://", "path": "docs"}, False),
        ("Write", {"file_path": "notes.md", "content": "viking://user/a.md"}, False),
    ],
)
def test_a_viking_path_given_to_a_file_tool_gets_a_pointer(home, tool, given, denied):
    answer = home.hook("PreToolUse", tool_name=tool, tool_input=given)

    assert ("memory_recall" in json.dumps(answer), bool(answer)) == (denied, denied)


def test_skill_experience_is_recalled_only_when_switched_on(home, server):
    server.add_memory("The pdf skill needs poppler installed.")
    use = {"tool_name": "Skill", "tool_input": {"skill": "office:pdf"}}
    assert home.hook("PostToolUse", **use) == {}

    home.connect(server, skillExperience=True)
    assert "poppler" in context_of(home.hook("PostToolUse", **use))

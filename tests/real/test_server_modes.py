"""The gateway against real servers: every authentication mode, and the oldest version that we support."""

import pytest

from tests.harness.gateway import wait_until

pytestmark = pytest.mark.real

SERVERS = [("dev", "0.5.2"), ("api_key", "0.5.2"), ("trusted", "0.5.2"), ("api_key", "0.4.16")]


@pytest.fixture(params=SERVERS, ids="-".join)
def any_server(request, home, shared_openviking):
    server = shared_openviking(*request.param)
    home.connect(server)
    return server


def test_recall_finds_the_users_and_this_projects_memories_and_no_others(home, any_server, new_project):
    (project, peer), (_, other_peer) = new_project(), new_project()
    any_server.add_memory("Shell scripts are indented with four spaces.")
    any_server.add_memory("The staging database listens on port 6543.", peer)
    any_server.add_memory("The staging database listens on port 7654.", other_peer)
    gateway = home.serve(cwd=project)

    context = gateway.recall("Which port does the staging database listen on?")

    assert "port 6543" in context and "port 7654" not in context
    assert "four spaces" in gateway.text("memory_recall", query="How are shell scripts indented?")
    assert "port 7654" not in gateway.text("memory_recall", query="staging database port")
    assert "port 7654" in gateway.text("memory_recall", query="staging database port 7654", scope="all")


def test_the_servers_tools_are_listed_and_forwarded(home, any_server, new_project):
    project, peer = new_project()
    uri = any_server.add_memory("Đ 项目 🎉 ships on Thursdays.", peer)
    gateway = home.serve(cwd=project)

    wait_until(lambda: {"find", "read", "memory_recall"} <= set(gateway.tools()))

    assert "Đ 项目 🎉 ships on Thursdays." in gateway.text("read", uris=[uri])
    assert uri in gateway.text("find", query="ships on Thursdays", target_uri=any_server.memory_folder(peer))
    assert gateway.call("read")["result"]["isError"]


def test_health_names_the_version_the_user_and_the_peer(home, any_server, new_project):
    project, peer = new_project()

    health = home.serve(cwd=project).text("memory_health")

    assert any_server.version in health and any_server.user in health and peer in health
    assert not any_server.key or any_server.key not in health


def test_a_conversation_is_delivered_and_committed(home, any_server, new_project):
    transcript = home.transcript(new_project()[0])
    said = ["Move the invoices to the new table.", "Now drop the old table."]
    session = f"cc-{transcript.session_id}"
    gateway = home.serve(cwd=transcript.cwd)

    for prompt in said:
        transcript.turn(prompt)
        gateway.hook("Stop", **transcript.fields)
    gateway.close()
    home.hook("SessionEnd", **transcript.fields)

    assert any_server.texts(session) == said
    assert any_server.api("GET", f"sessions/{session}")["message_count"] == 0


def test_a_stored_memory_reaches_the_server_and_leaves_it_when_forgotten(home, any_server, new_project):
    project, peer = new_project()
    gateway = home.serve(cwd=project)

    gateway.text("memory_store", text="Refunds above 500 euros need a second approval.")
    [uri] = wait_until(lambda: any_server.find("a second approval", peer), every_s=0.2)
    gateway.text("memory_forget", query="Refunds above 500 euros need a second approval.")

    wait_until(lambda: any_server.api("GET", "content/read", params={"uri": uri}) is None, every_s=0.2)
    assert "second approval" not in gateway.text("memory_recall", query="refunds above 500 euros")


@pytest.mark.parametrize("version", ["0.5.2", "0.4.16"])
def test_a_wrong_key_is_reported_and_never_looks_like_no_memories(home, shared_openviking, version):
    home.ovcli(url=shared_openviking("api_key", version).url, api_key="not-the-right-key")
    gateway = home.serve()

    notice = gateway.hook("UserPromptSubmit", prompt="How do we deploy?")["systemMessage"]
    error = gateway.call("find", query="deploys")["error"]

    assert "401" in notice and "ovcli.conf" in notice
    assert error["code"] == -32001 and "ovcli.conf" in error["message"]
    assert "not-the-right-key" not in notice + str(error)


def test_the_root_key_is_named_as_the_cause_of_a_refusal(home, openviking):
    home.ovcli(url=openviking.url, api_key=openviking.root_key)

    message = home.serve().call("find", query="deploys")["error"]["message"]

    assert "403" in message and "root" in message.lower()


def test_a_memory_stored_in_an_outage_is_found_at_once_and_reaches_the_server_once(
    home, openviking, relay, new_project
):
    project, peer = new_project()
    gateway = home.serve(cwd=project)
    relay.stop()

    gateway.text("memory_store", text="Staging port is 6543.")
    assert "Staging port is 6543." in gateway.text("memory_recall", query="staging port")
    assert "Staging port is 6543." in gateway.recall("What is the staging port?")
    relay.start()

    wait_until(lambda: openviking.find("Staging port is 6543.", peer), 40, 0.2)
    assert home.run("sync").returncode == 0
    [uri] = openviking.find("Staging port is 6543.", peer)
    recalled = home.serve(cwd=project).text("memory_recall", query="staging port")
    assert uri not in recalled and "Staging port is 6543." in recalled


def test_recalled_text_is_true_and_covers_resources_and_skills(home, any_server, new_project):
    project, peer = new_project()
    code = "Webhooks are dispatched with handlers[kind](event); see [the guide](https://example.com/hooks)."
    any_server.add_memory(code, peer)
    runbook = f"viking://resources/{peer}/kiln.md"
    content = "A cracked kiln shelf is replaced with a cordierite one."
    any_server.api(
        "POST", "content/write", json={"uri": runbook, "content": content, "mode": "create", "wait": True}
    )
    skill = f"---\nname: {project.name}\ndescription: Mix a celadon glaze from feldspar\n---\nSieve it twice."
    any_server.api("POST", "skills", json={"data": skill, "wait": True})
    gateway = home.serve(cwd=project)

    assert code in gateway.text("memory_recall", query="How are webhooks dispatched?")
    assert content in gateway.recall("How is a cracked kiln shelf replaced?")
    assert content in gateway.text("memory_recall", query=runbook)
    assert "Sieve it twice." in gateway.recall("How do I mix a celadon glaze?")


def test_what_the_server_extracted_is_listed_and_copied_for_the_briefing(home, any_server, new_project):
    project, peer = new_project()
    uri = any_server.add_memory("Commit subjects are written in Frisian.", peer)
    event = {
        "uri": f"{any_server.memory_folder(peer)}/events/2026/03/04/launch.md",
        "content": "We launched.",
    }
    any_server.api("POST", "content/write", json=event | {"mode": "create"})
    gateway = home.serve(cwd=project)

    listed = gateway.text("memory_list", limit=200)

    assert "in Frisian" in listed and "We launched." in listed
    wait_until(lambda: any("extracted" in file.parts for file in home.files_holding("in Frisian")))
    gateway.text("memory_forget", uri=uri)
    assert not home.files_holding("in Frisian")


@pytest.mark.parametrize(("scope", "confined"), [("project", True), ("user", False)])
def test_the_extractor_may_file_at_the_users_level_only_when_the_setting_says_so(
    home, openviking, new_project, scope, confined
):
    home.connect(openviking, extractionScope=scope)
    transcript = home.transcript(new_project()[0])
    transcript.turn("Move the invoices to the new table.")

    home.hook("SessionEnd", **transcript.fields)

    policy = openviking.api("GET", f"sessions/cc-{transcript.session_id}").get("memory_policy") or {}
    assert (policy.get("self") == {"enabled": False}) == confined

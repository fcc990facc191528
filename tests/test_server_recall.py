"""All that the server knows: true texts, documents, what it extracted, and peers made from old paths."""

import json
import re

import pytest

from ovmem.recall import extracted
from tests.harness import faults
from tests.harness.gateway import context_of, wait_until

PEER, USER = "example.com-acme-shop", "viking://user/default"
CODE = "Webhook events are dispatched with handlers[kind](event); see [the guide](https://example.com/hooks)."
ABOUT_CODE = "How are webhook events dispatched?"
RUNBOOK = "Roll back a failed deploy with nomad job revert."
ABOUT_RUNBOOK = "How do I roll back a failed deploy?"
PORT, ABOUT_PORT = (
    "The staging database listens on port 6543.",
    "Which port does the staging database listen on?",
)


def by_path(path):
    return re.sub(r"[^A-Za-z0-9]", "-", str(path))


def test_a_recalled_memory_keeps_its_links_and_only_what_is_shown_is_read(server, gateway):
    server.add_memory(CODE, PEER, "entities/webhooks.md")
    for number in range(30):
        server.add_memory(
            f"Report {number} is printed on paper, and events are counted.", PEER, f"events/{number}.md"
        )

    assert CODE in gateway.recall(ABOUT_CODE)
    assert len(server.seen("/content/read")) == 1
    assert CODE in gateway.text("memory_recall", query=ABOUT_CODE)


def test_a_hit_that_is_far_down_by_meaning_is_shown_for_its_words(server, gateway):
    for number in range(90):
        server.cosines[server.add_memory(f"Report {number} is on paper.", PEER, f"events/{number}.md")] = 0.3
    server.cosines[server.add_memory(PORT, PEER, "entities/staging.md")] = 0.29

    assert "entities/staging.md" in gateway.recall(ABOUT_PORT)


def test_a_slow_read_of_a_best_hit_that_is_not_shown_holds_up_no_prompt(server, gateway):
    for number in range(30):
        server.cosines[server.add_memory(f"Report {number} is on paper.", PEER, f"events/{number}.md")] = 0.45
    hung = server.inject(faults.hang, on="/content/read", times=None)

    assert gateway.recall(ABOUT_PORT) == ""

    assert not wait_until(lambda: hung)[0].closed


def test_a_stored_memory_with_a_link_is_found_by_its_copys_meaning(server, gateway):
    gateway.text("memory_store", text=CODE)
    [copy] = wait_until(lambda: [uri for uri, text in list(server.memories.items()) if CODE in text])
    server.cosines[copy] = 0.8

    assert CODE in gateway.text("memory_recall", query="callback routing")


def test_a_text_that_does_not_come_in_time_is_named_and_not_shown_spoiled(server, gateway):
    uri = server.add_memory(CODE, PEER, "entities/webhooks.md")
    server.inject(faults.hang, on="/content/read", times=None)

    context = gateway.recall(ABOUT_CODE)

    assert uri in context and "handlerskind" not in context


def test_a_right_hit_at_a_plain_cosine_under_a_half_is_recalled(server, gateway):
    server.shifted = False
    server.cosines[server.add_memory(PORT, PEER, "entities/staging.md")] = 0.48

    assert PORT in gateway.recall(ABOUT_PORT)


@pytest.mark.parametrize(
    "uri",
    [
        "viking://resources/ops/runbook.md",
        f"{USER}/peers/{PEER}/resources/runbook.md",
        "viking://agent/skills/rollback/SKILL.md",
    ],
)
def test_a_document_is_recalled_and_read_but_never_forgotten(server, gateway, uri):
    server.memories[uri] = RUNBOOK
    server.memories[f"{USER}/peers/other/resources/runbook.md"] = "Roll back a failed deploy with helm."

    assert "nomad" not in gateway.recall("Rename the invoice class.")
    context = gateway.recall(ABOUT_RUNBOOK)

    assert uri in context and RUNBOOK in context and "helm" not in context
    assert RUNBOOK in gateway.text("memory_recall", query=uri)
    assert "Nothing was deleted" in gateway.text("memory_forget", query=RUNBOOK)
    assert gateway.call("memory_forget", uri=uri)["result"]["isError"]
    assert gateway.call("memory_store", text="Use helm.", replaces=uri)["result"]["isError"]


def test_a_skill_that_is_indexed_only_by_its_blurb_is_shown_by_its_file(server, gateway):
    server.memories[f"{USER}/skills/rollback/.abstract.md"] = "description: Roll back a failed deploy"
    server.memories[file := f"{USER}/skills/rollback/SKILL.md"] = RUNBOOK
    server.cosines[file] = 0

    context = gateway.recall(ABOUT_RUNBOOK)

    assert file in context and RUNBOOK in context and ".abstract" not in context


def test_many_documents_do_not_crowd_the_memories_out(server, gateway):
    for number in range(120):
        server.memories[uri := f"viking://resources/code/{number}.py"] = f"value = {number}"
        server.cosines[uri] = 0.7
    server.cosines[server.add_memory(PORT, PEER, "entities/staging.md")] = 0.69

    assert PORT in gateway.text("memory_recall", query=ABOUT_PORT)


def test_memories_are_recalled_where_documents_may_not_be_searched(server, gateway):
    server.add_memory(PORT, PEER, "entities/staging.md")
    refusal = {"status": "error", "error": {"code": "INVALID_URI", "message": "No such scope"}}
    server.inject(faults.status(400, refusal), on=lambda request: b"agent/skills" in request.body, times=None)

    assert PORT in gateway.recall(ABOUT_PORT)


def test_the_list_has_what_the_server_extracted_for_this_project(server, gateway):
    server.add_memory("The launch went well.", PEER, "events/2026/03/04/launch.md")
    server.add_memory("Tabs, never spaces.", name="preferences/tabs.md")
    server.add_memory("The blog is static.", "blog", "entities/blog.md")
    server.add_memory("I am an assistant.", name="soul.md")
    gateway.text("memory_store", text="Refunds need approval.")
    wait_until(lambda: "Refunds" in str(server.memories))

    listed = gateway.text("memory_list")

    assert "launch went well" in listed and "Tabs" in listed and listed.count("Refunds need approval.") == 1
    assert "blog" not in listed and "assistant" not in listed
    assert "blog" in gateway.text("memory_list", scope="all")
    assert "launch" not in gateway.text("memory_list", type="preference")
    server.stop()
    listed = gateway.text("memory_list")
    assert "Refunds" in listed and "Cannot reach" in listed


def test_the_copy_for_the_briefing_is_masked_follows_the_server_and_loses_what_is_forgotten(
    home, project, server
):
    profile = server.add_memory("Lives in Hamburg. DB_PASSWORD=Zx81-qqL0-77aa", name="profile.md")
    taste = server.add_memory("Tabs, never spaces.", PEER, "preferences/tabs.md")
    server.add_memory("The blog is written in haiku.", "blog", "preferences/haiku.md")
    gateway = home.serve(cwd=project)
    gateway.tools()

    wait_until(lambda: home.files_holding("Hamburg") and home.files_holding("Tabs, never"))
    assert not home.files_holding("Zx81") and not home.files_holding("haiku")
    server.stop()
    briefing = gateway.recall("Rename the invoice class.")
    assert "Hamburg" in briefing and "Tabs, never spaces." in briefing
    server.start()

    gateway.text("write", uri=profile, content="Lives in Kiel.")
    wait_until(lambda: home.files_holding("Kiel"))
    assert not [file for file in home.files_holding("Hamburg") if "extracted" in file.parts]

    server.inject(faults.status(503), on=lambda request: request.method == "DELETE", times=None)
    gateway.text("memory_forget", uri=taste)
    assert not home.files_holding("Tabs, never")
    home.run("sync", cwd=project)
    assert not home.files_holding("Tabs, never")


def test_memories_filed_under_a_subfolder_are_recalled_where_that_is_certain(home, project, server):
    for folder in ("src/web.ui", "api"):
        (project / folder).mkdir(parents=True)
    sibling, nested = home.project("shop-api"), home.project("shop/vendor", origin=None)
    peers = {
        "1111": by_path(project / "src/web.ui"),
        "2222": by_path(sibling),  # Which shop/api gives too.
        "3333": by_path(nested),
        "4444": "-Users-alice-dev-shop",
        "5555": "C--dev-shop-src",
        "6666": "-Users-alice-dev-shop-talk",
    }
    for port, peer in peers.items():
        server.add_memory(f"The staging database listens on port {port}.", peer, "entities/staging.md")

    recalled = home.run("recall", ABOUT_PORT, cwd=project).stdout
    findings = json.loads(home.run("doctor", "--json", cwd=project).stdout)["findings"]

    assert [port for port in peers if f"port {port}" in recalled] == ["1111"]
    named = {each["fix"].partition("ovmem workspace merge ")[2] for each in findings} - {""}
    assert named == {peers["2222"], peers["4444"], peers["5555"]}
    assert "port 1111" in home.serve(cwd=project).recall(ABOUT_PORT)


def test_a_prompt_reads_a_memory_again_only_once_it_has_changed(agent, project, server):
    def recalled():
        return context_of(agent.session(project).prompt("Which port does the staging database listen on?"))

    uri = server.add_memory("The staging database listens on port ports[0](6543).", name="entities/db.md")

    assert "[0](6543)" in recalled() and "[0](6543)" in recalled() and len(server.seen("content/read")) == 1
    server.memories[uri] = "The staging database now listens on port ports[0](7000)."
    assert "[0](7000)" in recalled()


def test_the_servers_copy_of_a_rule_stays_out_once_the_rule_is_edited(agent, project, server):
    server.add_memory("The user wants pnpm used for installing packages.", PEER, "preferences/pnpm.md")
    server.add_memory("Tabs, never spaces.", PEER, "preferences/tabs.md")
    rule = (session := agent.session(project)).store("Use pnpm for installing packages.", type="preference")
    agent.portal.call(extracted.refresh, agent.app.context(str(project)))

    session.store("Use bun for everything.", replaces=rule)

    given = context_of(agent.session(project).prompt("What does the user want used for installing packages?"))
    assert "bun" in given and "Tabs" in given and "pnpm" not in given


def test_a_servers_memory_with_another_number_or_name_is_no_repeat(agent, project, server):
    session = agent.session(project)
    session.store("The staging database listens on port 6543.")
    server.add_memory("The staging database listens on port 7000.", PEER, "entities/new.md")
    server.add_memory("Its staging database is listening on port 6543.", PEER, "entities/same.md")
    server.add_memory("The billing database listens on port 6543.", PEER, "entities/other.md")

    found = session.text("memory_recall", query="Which port does the staging database listen on?")

    assert "new.md" in found and "other.md" in found and "same.md" not in found and "6543" in found

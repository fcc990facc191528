"""The commands with which a person sees and corrects what is held."""

import json
import sys
import zipfile
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import cores
from tests.harness.agent import Agent
from tests.harness.gateway import context_of, wait_until
from tests.harness.home import Home

SHOP, BLOG = "example.com-acme-shop", "example.com-acme-blog"
FACT, QUESTION = (
    "The staging database listens on port 6543.",
    "Which port does the staging database listen on?",
)


@pytest.fixture
def session(agent, project):
    return agent.session(project)


def texts(session, **options):
    return sorted(memory["text"] for memory in session.memories(**options))


def test_the_status_line_counts_the_briefing(home, session):
    session.store("Indent with tabs.", type="preference")
    session.prompt("hello there")

    assert "1 mem" in home.run("statusline", stdin=json.dumps(session.transcript.fields)).stdout


def test_edit_by_options_keeps_the_id_and_the_rest(session, ovmem):
    id = session.store(FACT, type="decision", tags=["db"])

    done = ovmem("edit", id, "--text", "Port 7000, DB_PASSWORD=butterfly", "--scope", "global")

    [memory] = session.memories()
    assert (memory["id"], memory["type"], memory["tags"], memory["peer"]) == (id, "decision", ("db",), None)
    assert (
        memory["title"] == memory["text"] == "Port 7000, DB_PASSWORD=[REDACTED]" and "masked" in done.stdout
    )


def editor(home, code):
    script = home.write("editor.py", f"import pathlib, sys\nfile = pathlib.Path(sys.argv[1])\n{code}")
    return f"{sys.executable} {script}"


def test_edit_in_an_editor(home, session, ovmem):
    id = session.store(FACT)
    change = "file.write_text(file.read_text().replace('6543', '7000').replace('fact', 'Decision'))"

    assert "Nothing changed" in ovmem("edit", id, EDITOR=editor(home, "")).stdout
    ovmem("edit", id, EDITOR=editor(home, change))

    assert [(each["text"][-5:], each["type"]) for each in session.memories()] == [("7000.", "decision")]


def test_an_edit_overwrites_no_change_made_meanwhile_and_is_not_lost(home, session, ovmem):
    id = session.store(FACT)
    stored = session.memories()[0]["source"]
    both = f"s = pathlib.Path({stored!r})\n"
    both += "s.write_text(s.read_text().replace('6543', '8000')); file.write_text('Mine')"

    done = ovmem("edit", id, EDITOR=editor(home, both))

    assert done.exit_code == 1 and "meanwhile" in done.stderr and "8000" in texts(session)[0]
    assert (home.openviking / "ovmem/unsaved-edit.md").read_text(encoding="utf-8") == "Mine"


def test_a_pinned_memory_is_in_every_briefing_until_it_is_unpinned(agent, project, session, ovmem):
    id = session.store(FACT)

    ovmem("pin", id)
    assert (
        FACT in context_of(agent.session(project).prompt("hello there")) and "pinned" in ovmem("list").stdout
    )
    ovmem("unpin", id)
    assert FACT not in context_of(agent.session(project).prompt("hello there"))


def test_sessions_lists_this_projects_and_prints_one(home, agent, session, ovmem):
    session.turn("Fix the invoice rounding \x1b[2J", "Cents are integers now.")
    elsewhere = agent.session(home.project("blog"))
    elsewhere.turn("Draft a post")

    listed = ovmem("sessions").stdout

    assert (
        session.name in listed
        and "invoice rounding" in listed
        and "post" not in listed
        and "\x1b" not in listed
    )
    assert "Cents are integers now." in ovmem("sessions", session.transcript.session_id[:8]).stdout
    assert (
        ovmem("sessions", elsewhere.name).exit_code == 1
        and BLOG in ovmem("sessions", "--scope", "all").stdout
    )


def test_lists_name_the_project(home, agent, session, ovmem):
    agent.session(home.project("blog")).store("Posts are Markdown.")

    assert BLOG in ovmem("list", "--scope", "all").stdout and BLOG in session.text("memory_list", scope="all")


def test_the_diary_of_yesterday(session, ovmem):
    session.transcript.user("Fix the rounding", timestamp=(datetime.now(UTC) - timedelta(1)).isoformat())
    session.hook("Stop")

    assert "Fix the rounding" in ovmem("diary", "Yesterday").stdout and "nothing" in ovmem("diary").stdout


def test_several_ids_are_shown_asked_about_and_all_or_none_forgotten(session, ovmem):
    one, two, _ = map(session.store, ("One walrus.", "Two zebras.", "Three cats."))

    refused, mistyped = ovmem("forget", one, two, input="n\n"), ovmem("forget", one, "0badf00d", "--yes")

    assert "Two zebras." in refused.stderr and refused.exit_code == mistyped.exit_code == 1
    assert len(texts(session)) == 3
    assert ovmem("forget", one, two, input="y\n").exit_code == 0 and texts(session) == ["Three cats."]


def test_a_session_is_forgotten_whole_and_alone(home, agent, project, session, server, ovmem):
    session.turn("Where is the walrus?", "The walrus is in the attic.")
    agent.session(project).turn("Fix the rounding")

    assert ovmem("forget", "--session", session.name).exit_code == 1 and home.files_holding("walrus")
    assert ovmem("forget", "--session", session.transcript.session_id, "--yes").exit_code == 0

    assert home.files_holding("walrus") == [] and agent.sync(server) == ["Fix the rounding"]


def test_a_project_is_forgotten_whole_and_alone(home, agent, session, server, ovmem):
    session.turn("Where is the walrus?", "The walrus is in the attic.")
    session.store("The walrus eats at noon."), session.store("Answer in British English.", scope="global")
    elsewhere = agent.session(home.project("blog"))
    elsewhere.turn("Draft a post"), elsewhere.store("Posts are Markdown.")

    done = ovmem("forget", "--project", input="y\n")

    assert "1 memory, 1 session" in done.stderr and home.files_holding("walrus") == []
    assert texts(session, scope="all") == ["Answer in British English.", "Posts are Markdown."]
    assert agent.sync(server) == ["Draft a post"] and "Draft a post" in elsewhere.text("memory_diary")
    assert not any("walrus" in text for text in server.memories.values())


def test_an_export_carries_everything_and_importing_it_again_changes_nothing(
    tmp_path, cleanup, session, ovmem
):
    session.turn("Fix the invoice rounding", "Cents are integers now.")
    id = session.store("Build:\n---\n## with make", title="Build", type="pattern", tags=["ci"])
    session.store("Answer in British English.", scope="global")
    zip = tmp_path / "all.zip"
    assert "2 memories, 1 diary entry and 1 exchange" in ovmem("export", zip).stdout
    other = cleanup.enter_context(Home(tmp_path / "other"))
    there = {"at": other, "cwd": other.project("shop")}

    ovmem("import", zip, "--dry-run", **there)
    assert not other.files_holding("British")
    assert "2 memories, 1 diary entry and 1 exchange" in ovmem("import", zip, **there).stdout

    def held(session):
        found = session.memories() + session.call("memory_diary").data["memories"]
        return [each | {"source": ""} for each in found]

    assert held(cleanup.enter_context(Agent(other)).session(there["cwd"])) == held(session)
    assert ovmem("sessions", session.name, **there).stdout == ovmem("sessions", session.name).stdout
    ovmem("forget", id, **there), ovmem("forget", "--session", session.name, "-y", **there)
    assert "0 memories, 0 diary entries and 0 exchanges" in ovmem("import", zip, **there).stdout


def test_a_zip_from_elsewhere_writes_nothing_outside_the_store(home, tmp_path, session, ovmem):
    entry = "<!-- id:0000aaaa date:2026-01-01 type:fact peer:../x tags: -->\n## N\n\nDB_PASSWORD=butterfly\n"
    names = ["../escaped.md", f"{tmp_path}/escaped.md", "memory/../../escaped.md", "ovcli.conf"]
    names += [
        "memory/projects/../MEMORY.md",
        "memory/projects/%2E%2E%2F%2E%2E/MEMORY.md",
        "history/../escaped.md",
    ]
    with zipfile.ZipFile(tmp_path / "odd.zip", "w") as zip:
        zip.writestr("ovmem-export.json", '{"format": 1}')
        for number, name in enumerate([*names, "memory/diary/2026-01-01.md"]):
            exchange = f"## 2026-01-01 10:00:00 UTC [0000bbb{number}]\n\n**User**\n> hi\n"
            zip.writestr(
                name, exchange if name.startswith("history") else entry.replace("aaaa", f"aaa{number}")
            )
    before = set(tmp_path.rglob("*"))

    assert "no part of an export" in ovmem("import", tmp_path / "odd.zip").stdout

    new = {path for path in set(tmp_path.rglob("*")) - before if path.is_file()}
    inside = [home.openviking / name for name in ("memory", "history", "ovmem")]
    assert new and all(any(map(path.is_relative_to, inside)) for path in new)
    assert not (home.openviking / "memory/MEMORY.md").exists() and home.files_holding("butterfly") == []


def test_a_zip_that_unpacks_past_the_limit_is_refused(tmp_path, ovmem):
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as zip:
        zip.writestr("ovmem-export.json", '{"format": 1}')
        zip.writestr("memory/MEMORY.md", "")
        zip.getinfo("memory/MEMORY.md").file_size = 300 << 20

    done = ovmem("import", tmp_path / "large.zip")

    assert done.exit_code == 1 and "256 MB a file" in done.stderr


@pytest.mark.parametrize(
    ("manifest", "cause"), [(None, "as a zip"), ("", "not an export"), ('{"format": 2}', "newer")]
)
def test_a_file_that_is_no_export_is_named(tmp_path, ovmem, manifest, cause):
    (path := tmp_path / "x.zip").write_bytes(b"junk")
    if manifest is not None:
        with zipfile.ZipFile(path, "w") as zip:
            zip.writestr("ovmem-export.json", manifest)

    done = ovmem("import", path)

    assert done.exit_code == 1 and cause in done.stderr


def test_the_health_report_names_the_servers_user_as_data(server, session):
    assert session.call("memory_health").data["identity"]["user"] == server.user


def test_a_list_that_is_narrowed_or_cut_says_so(agent, project, session, ovmem):
    session.store(FACT)
    for prompt in ("Fix the rounding", "Feed the walrus"):
        agent.session(project).turn(prompt)

    assert ovmem("list", "--tag", "muted").stdout == "No memory here has that type or tag.\n"
    assert "There are more." in ovmem("sessions", "--limit", "1").stdout
    assert "There are more." not in ovmem("sessions", "--limit", "2").stdout


def test_a_command_ends_a_core_that_hangs_and_so_never_waits_for_its_locks(home, project):
    home.serve(project).text("memory_store", text=FACT)
    [core] = home.cores()
    core.suspend()

    impatient = "import ovmem.serve.link as link; link.MAX_SILENCE_S = 0.1"
    assert home.run("status", cwd=project, patch=impatient).returncode == 0
    wait_until(lambda: not cores.is_alive(core))

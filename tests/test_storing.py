"""Correcting, muting, repeating, editing and listing what is stored."""

import json

import pytest

from ovmem.errors import InputError

OLD, NEW = "The staging database listens on port 6543.", "The staging database listens on port 7000."


@pytest.fixture
def session(agent, project):
    return agent.session(project)


@pytest.fixture
def ctx(agent, project):
    return agent.app.context(str(project))


def said(ctx, session, prompt, reply):
    """Plays a turn, and gives its exchange's id."""
    session.turn(prompt, reply)
    return ctx.store.history.exchanges(session.name)[-1].id


def test_a_memory_corrects_an_exchange_which_stays_in_the_history(ctx, session):
    wrong = said(ctx, session, "why is checkout slow?", "The cause is the missing index.")

    stored = session.call("memory_store", text="Checkout is slow because of a lock.", replaces=wrong)

    assert f"corrects the exchange {wrong}" in stored.text
    assert [memory.id for memory in ctx.store.correcting([wrong], ctx.view())] == [stored.data["id"]]
    assert "missing index" in ctx.store.history.get(wrong, ctx.view()).text


def test_one_memory_can_correct_several_exchanges(ctx, session):
    wrong = [
        said(ctx, session, f"why is {page} slow?", "An index is missing.") for page in ("cart", "search")
    ]

    for id in wrong:
        session.store("No index is missing.", replaces=id)

    assert [memory["corrects"] for memory in session.memories()] == [tuple(wrong)]


def test_correcting_a_memory_corrects_the_turns_that_only_repeated_it(ctx, session):
    earlier = said(ctx, session, "is it the default port?", "Yes, 5432.")
    old = session.store(OLD, replaces=earlier)
    repeated = said(ctx, session, "where is staging?", "Let me see. Staging's database listens on port 6543.")
    said(ctx, session, "is the staging database up?", "It is up, and listens.")
    said(ctx, session, "and the others?", "The billing database listens on port 6543.")
    said(ctx, session, "it moved", "The staging database listens on port 7000, no longer 6543.")

    session.store(NEW, replaces=old)

    assert [memory["corrects"] for memory in session.memories()] == [(earlier, repeated)]


def test_a_muted_memory_is_kept_with_a_tag_and_any_other_entry_on_a_list(ctx, session, ovmem):
    own, teams = session.store(OLD, tags=["pinned"]), session.store(NEW, scope="team")
    exchange = said(ctx, session, "why is checkout slow?", "An index is missing.")

    assert all("is muted" in session.text("memory_forget", id=id, mute=True) for id in (own, teams))
    ovmem("mute", exchange)

    assert [memory["tags"] for memory in session.memories()] == [("muted",), ()]
    assert ctx.store.history.muted() == {teams, exchange} and ctx.store.history.get(exchange, ctx.view())
    for id in (own, teams, exchange):
        ovmem("unmute", id)
    assert [memory["tags"] for memory in session.memories()] == [(), ()] and not ctx.store.history.muted()


def test_mute_with_a_query_deletes_nothing(session):
    session.store(OLD)

    with pytest.raises(InputError, match="Muting takes an id"):
        session.call("memory_forget", query=OLD, mute=True)

    assert len(session.memories()) == 1


def test_storing_a_text_that_exists_adds_what_was_set_and_drops_nothing(session):
    id = session.store(OLD, tags=["db"])

    assert f"Updated as {id}" in session.text("memory_store", text=OLD, type="decision", tags=["pinned"])
    assert "Already stored" in session.text("memory_store", text=OLD)
    assert [(each["type"], each["tags"]) for each in session.memories()] == [("decision", ("db", "pinned"))]


def test_a_new_title_leaves_the_text_that_was_typed_into_the_file_as_it_is(ctx, session, home, ovmem):
    typed = "Log in with password=hunter2Xy9 on the demo box."
    home.write(file := ctx.store.file_of(ctx.project.peer), f"## Demo\n\n{typed}\n")

    ovmem("edit", session.memories()[0]["id"], "--title", "Demo box")

    assert typed in file.read_text(encoding="utf-8") and session.memories()[0]["title"] == "Demo box"


def test_pinning_leaves_what_was_typed_into_the_file_as_it_is(ctx, session, home, ovmem):
    typed = "Log in with password=hunter2Xy9 on the demo box."
    home.write(file := ctx.store.file_of(ctx.project.peer), f"## Demo\n\n{typed}\n")

    ovmem("pin", session.memories()[0]["id"])

    assert typed in file.read_text(encoding="utf-8") and session.memories()[0]["tags"] == ("pinned",)


def test_an_edit_keeps_a_title_that_begins_the_text(session, ovmem):
    id = session.store(OLD, title="The staging database")

    ovmem("edit", id, "--text", NEW)

    assert session.memories()[0]["title"] == "The staging database"


def test_another_projects_memory_is_not_moved_into_this_repository(agent, home, project):
    id = agent.session(home.project("blog")).store(OLD)

    done = home.run("edit", id, "--scope", "team", cwd=project)

    assert done.returncode and "belongs to the project" in done.stderr
    assert all(project not in file.parents for file in map(type(project), home.files_holding("6543")))


@pytest.mark.parametrize("only", [{}, {"type": "preference"}, {"tag": "style"}])
def test_a_list_says_how_many_it_leaves_out(ctx, session, only):
    for number in range(60):
        ctx.store.add(f"Rule {number}.", type="preference", tags=["style"], peer=ctx.project.peer)

    assert "These are 20 of 60 memories" in session.text("memory_list", **only)
    assert "These are" not in session.text("memory_list", limit=60, **only)


def test_suggestions_take_no_place_from_what_the_user_stored(ctx, session, ovmem):
    session.store(OLD)
    for number in range(30):
        ctx.store.add(f"Guess {number}.", type="preference", tags=["suggested"], peer=ctx.project.peer)

    assert session.memories()[0]["text"] == OLD
    assert json.loads(ovmem("list", "--tag", "suggested", "--json").stdout)["total"] == 30

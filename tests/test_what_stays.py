"""Forgetting a memory leaves what only stands beside it, and harms no file that it cannot read."""

from datetime import UTC, date, datetime, timedelta

import pytest

from ovmem.memories import filing

POSTGRES = "The staging database runs Postgres 14 on port 5433."


@pytest.fixture
def session(agent, project):
    return agent.session(project)


def said(agent, session):
    exchanges = agent.app.context().store.history.exchanges(session.name)
    return " ".join(message.text for each in exchanges for message in each.messages)


@pytest.mark.parametrize(
    ("memory", "prompt", "reply", "kept"),
    [
        (
            "Always use UTC timestamps in the database.",
            "The invoice dates are off by a day, find out why. Always use UTC timestamps in the database.",
            "The database stored local timestamps while the API assumed UTC.",
            "while the API assumed",
        ),
        (
            "Run database migrations with alembic upgrade head.",
            "Deploy is red, look. Remember: run database migrations with alembic upgrade head.",
            "It failed because alembic upgrade head timed out on the orders migration, which locks a table.",
            "locks a table",
        ),
        (
            "Never log email addresses.",
            "Never log email addresses, fix the signup crash on Safari",
            "Fixed.",
            "Safari",
        ),
    ],
)
def test_the_rest_of_the_turn_that_stored_it_stays(agent, session, memory, prompt, reply, kept):
    session.prompt(prompt)
    id = session.store(memory)
    session.stop(reply)

    session.text("memory_forget", id=id)

    assert kept in said(agent, session) and memory[:-1] not in said(agent, session)


def test_the_same_sentence_with_another_number_stays(agent, project, session):
    id = agent.session(project).store(POSTGRES)
    session.prompt(f"forget {id}, then upgrade the staging database to Postgres 16")
    session.text("memory_forget", id=id)
    session.stop("The staging database now runs Postgres 16. The dump took four minutes.")

    assert said(agent, session).count("Postgres 16") == 2


def test_what_leads_up_to_a_colon_stays(agent, project, session):
    session.turn(
        "Why did it fail?", "The hotfix skipped the checklist, which says: never deploy on a Friday."
    )
    other = agent.session(project)

    other.text("memory_forget", id=other.store("Never deploy on a Friday."))

    assert "hotfix" in said(agent, session) and "Friday" not in said(agent, session)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-32"])
def test_a_file_that_cannot_be_read_is_named_and_left(home, agent, project, session, ovmem, encoding):
    session.turn("The okapi gate opens at nine. The café is behind it.")
    session.hook("SessionEnd")
    [file] = home.openviking.rglob(f"{session.name}.md")
    file.write_bytes(saved := file.read_text(encoding="utf-8").encode(encoding))

    done = ovmem("forget", agent.session(project).store("The okapi gate opens at nine."), "--yes")

    assert file.name in done.output and file.read_bytes() == saved


def test_history_days_expires_the_diary_where_there_is_no_history(home, agent, session):
    home.ovcli(plugin={"historyDays": 30, "history": "off"})
    session.transcript.user("Draft the okapi letter", timestamp=datetime.now(UTC).isoformat())
    session.stop("The letter is drafted and saved under docs for review by the board.")
    session.hook("SessionEnd")
    [today] = home.openviking.glob("memory/diary/*.md")
    day = str(date.today() - timedelta(40))
    old = today.rename(today.with_stem(day))
    old.write_text(old.read_text(encoding="utf-8").replace(today.stem, day), encoding="utf-8")
    assert old in home.files_holding("okapi")

    filing.tidy(agent.app)

    assert old not in home.files_holding("okapi")

"""The outbox's schema, as the steps that lead to it. Append only: ``user_version`` counts those taken.

Version 0.2 refuses an outbox with a higher number than 2, and one of its sessions may still be open. So what
came after it is only added beside its tables, and the number stays.
"""

import json
import os
import sqlite3
from collections.abc import Callable
from datetime import datetime
from typing import Any

_VERSION_1 = """
    CREATE TABLE logins (
        id TEXT PRIMARY KEY, url TEXT NOT NULL, owner TEXT,
        confirmed INTEGER NOT NULL DEFAULT 0, not_before REAL NOT NULL DEFAULT 0);
    CREATE TABLE queue (
        id INTEGER PRIMARY KEY AUTOINCREMENT, login TEXT NOT NULL, stream TEXT NOT NULL,
        kind TEXT NOT NULL, target TEXT NOT NULL, tokens INTEGER NOT NULL,
        state TEXT NOT NULL DEFAULT 'waiting', strikes INTEGER NOT NULL DEFAULT 0,
        doubt_until REAL, task TEXT, reason TEXT, body TEXT NOT NULL);
    CREATE INDEX queue_by_state ON queue (state, stream, id);
    CREATE TABLE sessions (
        name TEXT PRIMARY KEY, cwd TEXT NOT NULL, transcript TEXT NOT NULL, route TEXT, owner TEXT,
        open INTEGER NOT NULL, byte_offset INTEGER NOT NULL, anchor INTEGER NOT NULL,
        messages INTEGER NOT NULL, commits INTEGER NOT NULL,
        digest TEXT NOT NULL, diary_due INTEGER NOT NULL, updated REAL NOT NULL);
    CREATE TABLE seen (id TEXT PRIMARY KEY, session TEXT NOT NULL, fate TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE copies (
        login TEXT NOT NULL, target TEXT NOT NULL, file TEXT NOT NULL, peer TEXT, memory TEXT NOT NULL,
        digest TEXT NOT NULL, PRIMARY KEY (target, login));
    CREATE INDEX copies_by_memory ON copies (memory)
    """

_VERSION_2 = """
    ALTER TABLE queue ADD turn TEXT NOT NULL DEFAULT '';
    ALTER TABLE seen ADD turn TEXT NOT NULL DEFAULT '';
    ALTER TABLE sessions ADD host TEXT NOT NULL DEFAULT '';
    ALTER TABLE sessions ADD id TEXT NOT NULL DEFAULT '';
    ALTER TABLE sessions ADD subagent INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD settled TEXT NOT NULL DEFAULT 'null';
    ALTER TABLE sessions ADD has_secrets INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD diary_day TEXT NOT NULL DEFAULT '';
    CREATE INDEX open_sessions ON sessions (name) WHERE open;
    CREATE TABLE turns (
        number INTEGER PRIMARY KEY, session TEXT NOT NULL, id TEXT NOT NULL, prompt TEXT NOT NULL,
        answered INTEGER NOT NULL, ended INTEGER NOT NULL, UNIQUE (session, id));
    CREATE INDEX turns_by_prompt ON turns (session, prompt);
    CREATE TABLE unfiled (
        number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, turn TEXT NOT NULL,
        uses TEXT NOT NULL, message TEXT NOT NULL);
    CREATE INDEX unfiled_by_turn ON unfiled (session, turn);
    CREATE TABLE unsummarised (
        number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, peer TEXT, turn TEXT NOT NULL,
        line TEXT NOT NULL);
    CREATE TABLE summary_tries (session TEXT PRIMARY KEY, tries INTEGER NOT NULL);
    CREATE TABLE proposed (session TEXT NOT NULL, mark TEXT NOT NULL, PRIMARY KEY (session, mark));
    ALTER TABLE copies RENAME TO old_copies;
    CREATE TABLE copies (
        store TEXT NOT NULL, key TEXT NOT NULL, login TEXT NOT NULL, path TEXT NOT NULL DEFAULT '',
        stamp TEXT NOT NULL DEFAULT '', due INTEGER NOT NULL DEFAULT 1, refused TEXT,
        PRIMARY KEY (store, key, login)) WITHOUT ROWID;
    CREATE INDEX due_copies ON copies (store, login) WHERE due;
    CREATE TABLE lineages (
        store TEXT NOT NULL, key TEXT NOT NULL, pasts TEXT NOT NULL, peer TEXT, digest TEXT NOT NULL,
        ended TEXT NOT NULL, PRIMARY KEY (store, key)) WITHOUT ROWID;
    CREATE TABLE sync_notes (
        store TEXT NOT NULL, name TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (store, name))
"""


_NEW_TABLES = """
    CREATE TABLE facts (
        kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, session TEXT NOT NULL,
        PRIMARY KEY (kind, key)) WITHOUT ROWID;
    CREATE TABLE unfiled_v2 (
        number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, turn TEXT NOT NULL,
        uses TEXT NOT NULL, message TEXT NOT NULL);
    CREATE INDEX unfiled_v2_by_turn ON unfiled_v2 (session, turn);
    CREATE INDEX turns_by_session ON turns (session, number)
"""
# Version 0.2 keeps its facts in ``seen``, under ids of the form "kind:key".
_COPY_FACTS = """
    INSERT INTO facts
    SELECT substr(id, 1, instr(id, ':') - 1) AS kind, substr(id, instr(id, ':') + 1), turn, session FROM seen
    WHERE {} AND kind IN (
        'stored', 'early', 'unkept', 'held-in', 'sent-until', 'learned', 'untold', 'read', 'imported')
    ON CONFLICT DO UPDATE SET value = excluded.value, session = excluded.session
"""


def add_new_tables(db: sqlite3.Connection) -> None:
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'facts'").fetchone():
        return
    db.execute("BEGIN IMMEDIATE")
    with db:
        _run(db, _NEW_TABLES)
        db.execute(_COPY_FACTS.format("true"))
        for change in ("INSERT", "UPDATE"):
            copy = _COPY_FACTS.format("id = new.id")
            trigger = f"facts_on_{change} AFTER {change} ON seen WHEN instr(new.id, ':')"
            db.execute(f"CREATE TRIGGER {trigger} BEGIN {copy}; END")


def _to_version_1(db: sqlite3.Connection) -> None:
    _run(db, _VERSION_1)


def _to_version_2(db: sqlite3.Connection) -> None:
    """Gives each part of a session's ``digest`` a table of its own, and hands the copies over to sync."""
    _run(db, _VERSION_2)
    _take_over_copies(db)
    for name, saved, diary_due in db.execute("SELECT name, digest, diary_due FROM sessions").fetchall():
        host, _, rest = name.partition("-")
        id, subagent, _ = rest.partition("__subagent-")
        db.execute(
            "UPDATE sessions SET host = ?, id = ?, subagent = ? WHERE name = ?",
            (host, id, bool(subagent), name),
        )
        try:
            _split_digest(db, name, json.loads(saved), bool(diary_due))
        except (AttributeError, KeyError, TypeError, ValueError):
            continue  # One damaged digest must not hold up the backlog.
    _run(db, "ALTER TABLE sessions DROP digest; ALTER TABLE sessions DROP diary_due")


def _take_over_copies(db: sqlite3.Connection) -> None:
    """A write that was still queued is dropped: sync sends what the file says."""
    rows = db.execute("SELECT login, target, file, peer, digest FROM old_copies ORDER BY digest").fetchall()
    live = {os.path.basename(target) for _, target, _, _, digest in rows if digest}
    for login, target, file, peer, _ in rows:
        folder, name = os.path.dirname(file), os.path.basename(target)
        row = (os.path.dirname(os.path.dirname(folder)) if peer else folder, name.removesuffix(".md"))
        db.execute(
            "INSERT OR REPLACE INTO copies (store, key, login, path) VALUES (?, ?, ?, ?)",
            (*row, login, target),
        )
        if name not in live:  # Whether it was forgotten or replaced is not known, and it must not come back.
            db.execute("INSERT OR IGNORE INTO lineages VALUES (?, ?, '{}', NULL, '', 'forgotten')", row)
    _run(db, "DELETE FROM queue WHERE kind = 'write'; DROP TABLE old_copies")


def _split_digest(db: sqlite3.Connection, name: str, digest: dict[str, Any], diary_due: bool) -> None:
    for line in digest.get("pending", ()):
        db.execute("INSERT INTO unsummarised VALUES (NULL, ?, NULL, '', ?)", (name, str(line)))
    db.executemany(
        "INSERT OR IGNORE INTO proposed VALUES (?, ?)", ((name, str(m)) for m in digest.get("made", ()))
    )
    if tries := int(digest.get("summary_tries", 0)):
        db.execute("INSERT INTO summary_tries VALUES (?, ?)", (name, tries))
    started = datetime.fromisoformat(digest["started"]).astimezone()
    db.execute("UPDATE sessions SET diary_day = ? WHERE name = ?", (started.date().isoformat(), name))
    if diary_due:
        messages = [{"speaker": "user", "text": str(ask)} for ask in digest["asked"]]
        messages.append({"speaker": "assistant", "text": str(digest["ended"]), "edited": digest["files"]})
        for message in messages:
            row = (name, json.dumps(message | {"id": "", "at": digest["started"]}))
            db.execute("INSERT INTO unfiled VALUES (NULL, ?, '', 'diary', ?)", row)


def _run(db: sqlite3.Connection, script: str) -> None:
    """Statement by statement, because ``executescript`` would end the transaction."""
    for statement in script.split(";"):
        db.execute(statement)


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_to_version_1, _to_version_2]

"""Whose backlog is whose.

A queued item belongs to the login that it was queued under: a server's URL with one set of
credentials. Another login may deliver it only if it has the same URL and turns out to be the same
user, or if the first never stood for anyone, as with a mistyped key.
"""

import base64
import hashlib

from ovmem.config import Server
from ovmem.outbox.database import OutboxFile


def login_id(server: Server) -> str:
    credentials = (server.url, server.key, server.account, server.user, server.extra_headers)
    return hashlib.sha256(ascii(credentials).encode()).hexdigest()[:16]


class Logins:
    def __init__(self, db: OutboxFile) -> None:
        self._db = db
        self._added: set[str] = set()

    def add(self, server: Server) -> str:
        login = login_id(server)
        if login not in self._added:
            sql = "INSERT OR IGNORE INTO logins (id, url, owner) VALUES (?, ?, ?)"
            self._db.run(sql, login, server.url, _claim(server))
            self._added.add(login)
        return login

    def confirm(self, server: Server, account: str, user: str) -> list[str]:
        """Record who the server says this is. Gives every login whose items it may deliver."""
        owner = f"{account}/{user}"
        self._db.run(
            "UPDATE logins SET owner = ?1, confirmed = 1"
            " WHERE (id = ?2 AND (owner IS NOT ?1 OR NOT confirmed)) OR (url = ?3 AND owner IS NULL)",
            owner,
            self.add(server),
            server.url,
        )
        return self.alike(server)

    def alike(self, server: Server) -> list[str]:
        """The logins that are, as far as is known, this user's on this server."""
        known = self._db.rows("SELECT owner FROM logins WHERE id = ?", login_id(server))
        owner = known[0][0] if known else _claim(server)
        sql = "SELECT id FROM logins WHERE url = ?1 AND (owner = ?2 OR owner IS NULL OR ?2 IS NULL)"
        return [login for (login,) in self._db.rows(sql, server.url, owner)]

    def refuse(self, server: Server) -> None:
        self._db.run("UPDATE logins SET owner = NULL WHERE id = ? AND NOT confirmed", login_id(server))

    def not_before(self, server: Server) -> float:
        return float(self._db.rows("SELECT max(not_before) FROM logins WHERE url = ?", server.url)[0][0] or 0)

    def postpone(self, server: Server, until: float) -> None:
        self._db.run("UPDATE logins SET not_before = ? WHERE url = ?", until, server.url)


def _claim(server: Server) -> str | None:
    """Who the credentials say they are, until the server has said."""
    if server.auth_mode == "trusted" and server.account and server.user:
        return f"{server.account}/{server.user}"
    try:
        account, user, _ = (server.key or "").split(".")
        return "/".join(base64.urlsafe_b64decode(part + "==").decode() for part in (account, user))
    except ValueError:
        return None

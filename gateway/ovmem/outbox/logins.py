"""Whose backlog is whose.

A queued item belongs to the login that it was queued under: a server's URL with one set of
credentials. Another login may deliver it only if it has the same URL and turns out to be the same
user, or if the first never stood for anyone, as with a mistyped key.
"""

import base64
import hashlib
from functools import lru_cache

from ovmem.config import Server
from ovmem.outbox.database import OutboxFile

_ALIKE = "url = ?1 AND (owner = ?2 OR owner IS NULL OR ?2 IS NULL)"


@lru_cache(maxsize=8)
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
            # Its URL differs only if it was moved, and now the old address is in use again.
            sql = (
                "INSERT INTO logins (id, url, owner) VALUES (?1, ?2, ?3)"
                " ON CONFLICT (id) DO UPDATE SET url = ?2 WHERE url != ?2"
            )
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
        sql = f"SELECT id FROM logins WHERE {_ALIKE}"
        return [login for (login,) in self._db.rows(sql, server.url, self.owner(server))]

    def owner(self, server: Server) -> str | None:
        known = self._db.rows("SELECT owner FROM logins WHERE id = ?", login_id(server))
        return known[0][0] if known else _claim(server)

    def account(self, server: Server) -> str:
        """Names this user on this server, whatever the credentials."""
        return f"{server.url} {self.owner(server)}"

    def move(self, url: str, server: Server) -> bool:
        """Take ``url`` for an earlier address of this server. Whether this user had a login there."""
        sql = f"UPDATE logins SET url = ?3, not_before = 0 WHERE {_ALIKE}"
        return bool(self._db.run(sql, url, self.owner(server), server.url))

    def refuse(self, server: Server) -> None:
        self._db.run("UPDATE logins SET owner = NULL WHERE id = ? AND NOT confirmed", login_id(server))

    def not_before(self, server: Server) -> float:
        rows = self._db.rows("SELECT not_before FROM logins WHERE url = ?", server.url)
        return max((float(until) for (until,) in rows), default=0.0)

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

"""Who may speak to our HTTP servers: whoever is on this computer and holds the token, and no other site."""

import os
import re
import secrets
import socket
from collections.abc import Mapping
from pathlib import Path

from ovmem.errors import InputError, StoreError
from ovmem.system import files, locks, paths

MIN_TOKEN_CHARS = 16
# A page that has pointed its own name at 127.0.0.1 still sends that name.
_LOOPBACK = r"(?:127\.0\.0\.1|localhost|\[::1\])(?::[0-9]+)?"


class HttpError(Exception):
    def __init__(self, status: int, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers


def listen(port: int) -> socket.socket:
    """On loopback only. 0 takes a free port."""
    try:
        listener = socket.create_server(("127.0.0.1", port), backlog=1024)
    except OSError as error:
        cause = f"Cannot listen on 127.0.0.1:{port}: {os.strerror(error.errno or 0)}."
        raise InputError(cause, fix="Choose another with --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each answer waits 40 ms for an ACK.
    return listener


def token_file(env: Mapping[str, str]) -> Path:
    return Path(paths.data(env), "http-token")


def load_token(file: Path) -> bytes:
    """Made at the first start and then kept, so that a client's configuration stays good."""
    try:
        with locks.held(file.with_suffix(".lock")):
            if not file.exists():
                files.replace(file, secrets.token_urlsafe(32).encode() + b"\n")
        token = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise StoreError(f"Cannot use {file}: {error.strerror}.", fix="Check its permissions.") from error
    if len(token) < MIN_TOKEN_CHARS or not re.fullmatch(r"[!-~]+", token):
        cause = f"{file} does not hold a token of at least {MIN_TOKEN_CHARS} ASCII characters."
        raise StoreError(cause, fix="Delete it, and a new one is made.")
    return token.encode()


def check_sender(headers: Mapping[str, str]) -> None:
    if not re.fullmatch(_LOOPBACK, headers.get("host", ""), re.I):
        raise HttpError(403, "The Host must be 127.0.0.1 or localhost.")
    if "origin" in headers and not re.fullmatch(f"https?://{_LOOPBACK}", headers["origin"], re.I):
        raise HttpError(403, "Requests from that Origin are not served.")


def check(headers: Mapping[str, str], token: bytes) -> None:
    check_sender(headers)
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), token):
        reason = (
            'Send "Authorization: Bearer TOKEN". `ovmem serve --http` names the token\'s file as it starts.'
        )
        raise HttpError(401, reason, {"WWW-Authenticate": "Bearer"})

"""Peer ids from remotes and paths.

These are the upstream plugin's ids, so that people who switch keep their memories. The one difference:
text that loses non-ASCII characters in cleaning gets a hash suffix, so that two projects do not merge.
"""

import hashlib
import re
from urllib.parse import quote, urlsplit

MAX_CLEANED_LENGTH = 100
MAX_LENGTH = 255  # A peer id names a folder, here and on the server.


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


def reduce_remote(url: str) -> str:
    """Lower-case ``host/path``, without credentials or port. Empty for a local repository."""
    url = url.strip()
    if "://" in url:
        try:
            parts = urlsplit(url)
        except ValueError:
            return ""
        if parts.scheme == "file":
            return ""
        host = parts.hostname or ""
        path = quote(parts.path, safe="/%!$&'()*+,;=:@[]|", errors="surrogatepass")
    elif scp := re.fullmatch(r"(?:[^/]*@)?([^:/\\@]+):([^/\\].*)", url):
        host, path = scp.groups()
    else:
        return ""
    path = path.lower().strip("/").removesuffix(".git").rstrip("/")
    return f"{host.lower()}/{path}" if host and path else ""


def from_name(text: str) -> str:
    """The id of a reduced remote or of a folder's name."""
    cleaned = re.sub(r"[^A-Za-z0-9_.@]+", "-", text).strip("-.")
    user, at, rest = cleaned.partition("@")
    cleaned = user + at + rest.replace("@", "-")
    if cleaned.startswith("ext-"):
        cleaned = f"x-{cleaned}"
    if cleaned == "__self":
        cleaned = "self"
    if len(cleaned) > MAX_CLEANED_LENGTH or not text.isascii():
        return f"{cleaned[:87].rstrip('-.')}-{digest(text)}".lstrip("-")
    return cleaned


def from_path(path: str) -> str:
    id = dashed(path)
    return f"{id[:200]}-{digest(path)}" if len(id) > MAX_LENGTH or not path.isascii() else id


def dashed(path: str) -> str:
    """A character outside the basic plane is two UTF-16 units, and so two dashes."""
    return re.sub(r"[^A-Za-z0-9]", lambda other: "--" if other[0] > "\uffff" else "-", path)


def objection(peer: str) -> str:
    """Why ``peer`` cannot be a peer id; empty when it can."""
    if not re.fullmatch(r"[A-Za-z0-9_.@-]+", peer):
        return "it may hold only ASCII letters, digits and _ . @ -"
    if peer.count("@") > 1:
        return "it may hold only one @"
    if not peer.strip("."):
        return "it would name a folder"
    if peer == "__self":
        return "the server reserves that name"
    if len(peer) > MAX_LENGTH:
        return f"it is longer than {MAX_LENGTH} characters"
    return ""

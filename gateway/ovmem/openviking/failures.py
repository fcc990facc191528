"""What went wrong with a request, as a typed error. Nothing else reads the words of a server's refusal.

A model sees only the message, so each carries its fix.
"""

from __future__ import annotations

import email.utils
import errno
import json
import re
import socket
import ssl
import time
from typing import TYPE_CHECKING

from ovmem.config import Server
from ovmem.errors import Fault, Refusal, ServerError
from ovmem.text.masking import mask

if TYPE_CHECKING:
    import httpx

MAX_RETRY_AFTER_S = 3600.0
WRONG_PROTOCOL_CODES = ("-32020", "-32022")  # In MCP 2026-07-28: other headers, and another version.
ROOT_KEY_FIX = "Use a user key instead; the root key can mint one with POST /api/v1/admin/accounts."


def from_exception(server: Server, error: Exception) -> ServerError:
    import httpx  # Only a process that has a server loads it.

    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    detail = hide_keys(server, str(causes[-1]) or str(error) or type(error).__name__)
    if isinstance(error, httpx.ProxyError):
        fix = "Check HTTPS_PROXY and ALL_PROXY, or add the server to NO_PROXY."
        return ServerError(Fault.UNREACHABLE, f"The proxy refused to reach {server.url} ({detail}).", fix=fix)
    if not isinstance(error, httpx.ConnectError):
        return cut(server, f"the connection broke ({detail})")
    if tls := next((cause for cause in causes if isinstance(cause, ssl.SSLError)), None):
        fix = f"Add a private CA to the system, or to SSL_CERT_FILE. Otherwise check {server.url_source}."
        return ServerError(Fault.UNREACHABLE, f"TLS failed with {server.url} ({tls}).", fix=fix)
    if any(isinstance(cause, socket.gaierror) for cause in causes):
        detail = "the host name is not known"
    elif f"Errno {errno.ECONNREFUSED}]" in detail:
        detail = "connection refused"
    fix = f"Start the server, or check the address in {server.url_source}."
    return ServerError(Fault.UNREACHABLE, f"Cannot reach OpenViking at {server.url}: {detail}.", fix=fix)


def cut(server: Server, how: str) -> ServerError:
    fix = "The request may have been carried out; check before repeating it."
    return ServerError(Fault.CUT, f"The reply from {server.url} was cut short: {how}.", fix=fix)


def timed_out(server: Server, limit_s: float, setting: str = "") -> ServerError:
    fix = "Check the server's load and its models" + (f", or raise {setting}." if setting else ".")
    return ServerError(Fault.TIMEOUT, f"OpenViking at {server.url} timed out after {limit_s:g} s.", fix=fix)


def garbled(server: Server, body: bytes, expected: str) -> ServerError:
    fix = f"Check the address in {server.url_source}, and any proxy in front of the server."
    if _is_html(body):
        what = "an HTML page, probably a sign-in page or a proxy's"
    elif body.strip():
        what = f"a reply that is not {expected}: {_read_error(server, body)[1]}"
    else:
        what = "an empty reply"
    return ServerError(Fault.GARBLED, f"{server.url} answered with {what}.", fix=fix)


def from_status(server: Server, response: httpx.Response, body: bytes) -> ServerError:
    status = response.status_code
    code, said = _read_error(server, body)
    refusal = _classify(status, code, said)
    retry_after_s = _retry_after_s(response.headers.get("retry-after", ""))
    what, fix = _explain_refusal(server, response, refusal) or _explain_status(
        server, response, retry_after_s
    )
    about_the_key = status in (401, 403) and refusal is not Refusal.BLOCKED
    return ServerError(
        Fault.AUTH if about_the_key else Fault.STATUS,
        f"{server.url} {what} (HTTP {status}{f': {said}' if said else ''}).",
        fix=f"{server.withheld} {fix}".strip() if about_the_key else fix,
        status=status,
        refusal=refusal,
        server_message=said,
        retry_after_s=retry_after_s,
    )


def from_success(server: Server, response: httpx.Response, body: bytes) -> ServerError:
    """For a success status whose body is no result. A service's front end may refuse in that way."""
    error = from_status(server, response, body)
    return error if error.refusal is Refusal.BLOCKED else garbled(server, body, "OpenViking's")


def hide_keys(server: Server, text: str) -> str:
    return mask(text, filter(None, (server.key, *(value for _, value in server.extra_headers))))


def _classify(status: int, code: str, said: str) -> Refusal:
    """By the code where there is one, and by the words where one code has several causes."""
    words = said.lower()
    # Not after a URI, whose name may be any words.
    if re.search(
        "api_?blocked|due to access restrictions", f"{code.lower()} {words.partition('viking://')[0]}"
    ):
        return Refusal.BLOCKED
    match status:
        case 403 if "root api key" in words:
            return Refusal.ROOT_KEY
        case 400 if "trusted mode" in words:
            return Refusal.NO_IDENTITY
        case 400 if code in WRONG_PROTOCOL_CODES or re.search("protocol ?version", words):
            return Refusal.PROTOCOL
        case 400 | 403 if code == "INVALID_URI" or (code == "PERMISSION_DENIED" and "viking://" in words):
            return Refusal.BAD_URI
        case 404 if code == "NOT_FOUND" and words != "not found":  # Those bare words mean the route.
            return Refusal.MISSING
        case 404 | 405:
            return Refusal.NO_ROUTE
        case 409 if code == "ALREADY_EXISTS":
            return Refusal.EXISTS
        case 503 if "initializ" in words:
            return Refusal.STARTING
    return Refusal.OTHER


def _explain_refusal(server: Server, response: httpx.Response, refusal: Refusal) -> tuple[str, str] | None:
    path = response.request.url.path
    match refusal:
        case Refusal.BLOCKED:
            fix = "The key is not at fault. Ask whoever runs the service to allow that route."
            return f"blocks the route {path} with ApiBlocked", fix
        case Refusal.ROOT_KEY:
            return f"does not let the root key from {server.key_source} reach memories", ROOT_KEY_FIX
        case Refusal.NO_IDENTITY:
            return "needs an account and a user", "Set account and user in ovcli.conf."
        case Refusal.PROTOCOL:
            return "does not speak this version of MCP", "Upgrade ovmem or the server."
        case Refusal.MISSING | Refusal.NO_ROUTE:
            fix = f"Check the address in {server.url_source}, and that any proxy forwards /mcp and /api/v1."
            return f"has nothing at {path}", fix
        case Refusal.STARTING:
            return "is still starting", "Wait for it; if this lasts, check that it has an ov.conf."
    return None


def _explain_status(server: Server, response: httpx.Response, retry_after_s: float) -> tuple[str, str]:
    match response.status_code:
        case 401 if server.key:
            return "rejected the API key", f"Check the key in {server.key_source}."
        case 401:
            return "needs an API key, and none was sent", "Set api_key in ovcli.conf, or OPENVIKING_API_KEY."
        case 403:
            source = f"The key from {server.key_source}" if server.key else "This user"
            return "refused access", f"{source} has too low a role, or the URI is another user's or peer's."
        case 400 | 422:
            return "refused the request as invalid", "Check its arguments."
        case 406:
            fix = "A proxy must pass on Accept: application/json, text/event-stream unchanged."
            return "did not get the Accept header that it needs", fix
        case 413:
            return "refused the request as too large", "Send less, or raise the limit of the proxy before it."
        case 429:
            return "is limiting the rate of requests", f"Try again in {retry_after_s or 10:.0f} s."
        case 502 | 504:
            return "is behind a proxy that got no answer from it", "Check that the server is running."
        case status if status >= 500:
            return "had a server error", "Try again; if it lasts, read the server's log and check its models."
        case status if status < 400:
            target = hide_keys(server, response.headers.get("location", "").partition("?")[0])
            fix = f"If that is the server and not a sign-in page, put its address in {server.url_source}."
            return f"sent a redirect to {target}, which is not followed", fix
    return "refused the request", ""


def _is_html(body: bytes) -> bool:
    return body.lstrip()[:1] == b"<"


def _read_error(server: Server, body: bytes) -> tuple[str, str]:
    """The code and the message, from OpenViking's envelope, JSON-RPC's or that of Volcengine's front end."""
    if _is_html(body):
        return "", "an HTML page"
    text = body[:65536].decode(errors="replace")
    try:
        error = json.loads(text)
        for wrapper in ("ResponseMetadata", "Error", "error"):
            error = error.get(wrapper) or error
        fields = {name.lower(): value for name, value in error.items()}
        code, said = str(fields["code"]), str(fields["message"])
    except (ValueError, AttributeError, KeyError, RecursionError):
        code, said = "", text
    return code, " ".join(hide_keys(server, said).split())[:500].rstrip(".")


def _retry_after_s(header: str) -> float:
    if header.isdecimal():
        return min(float(header), MAX_RETRY_AFTER_S)
    date = email.utils.parsedate_tz(header)
    return min(max(email.utils.mktime_tz(date) - time.time(), 0), MAX_RETRY_AFTER_S) if date else 0

"""Words for what went wrong with a request. A model sees only the message, so each carries its fix."""

from __future__ import annotations

import email.utils
import errno
import json
import socket
import ssl
import time
from typing import TYPE_CHECKING

from ovmem.config import Server
from ovmem.errors import Fault, ServerError
from ovmem.text.masking import mask

if TYPE_CHECKING:
    import httpx

MAX_RETRY_AFTER_S = 3600.0
ROOT_KEY_FIX = "Use a user key instead; the root key can mint one with POST /api/v1/admin/accounts."


def from_exception(server: Server, error: Exception) -> ServerError:
    import httpx  # Only a process that has a server loads it.

    causes: list[BaseException] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    detail = hide_keys(server, str(causes[-1]) or str(error) or type(error).__name__)
    if isinstance(error, httpx.ProxyError):
        fix = "Check HTTPS_PROXY, or add the server to NO_PROXY."
        return ServerError(Fault.UNREACHABLE, f"The proxy refused to reach {server.url} ({detail}).", fix=fix)
    if not isinstance(error, httpx.ConnectError):
        return cut(server, f"the connection broke ({detail})")
    if tls := next((cause for cause in causes if isinstance(cause, ssl.SSLError)), None):
        fix = f"For a private CA, name its file in SSL_CERT_FILE. Otherwise check {server.url_source}."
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
        what = f"a reply that is not {expected}: {_server_error(server, body)[1]}"
    else:
        what = "an empty reply"
    return ServerError(Fault.GARBLED, f"{server.url} answered with {what}.", fix=fix)


def from_status(server: Server, response: httpx.Response, body: bytes) -> ServerError:
    status = response.status_code
    code, said = _server_error(server, body)
    retry_after_s = _retry_after_s(response.headers.get("retry-after", ""))
    what, fix = _explain(server, response, said, retry_after_s)
    return ServerError(
        Fault.AUTH if status in (401, 403) else Fault.STATUS,
        f"{server.url} {what} (HTTP {status}{f': {said}' if said else ''}).",
        fix=f"{server.withheld} {fix}".strip() if status in (401, 403) else fix,
        status=status,
        code="" if said == "Not Found" else code,  # Those bare words mean that there is no such route.
        server_message=said,
        retry_after_s=retry_after_s,
    )


def hide_keys(server: Server, text: str) -> str:
    return mask(text, filter(None, (server.key, *(value for _, value in server.extra_headers))))


def _explain(server: Server, response: httpx.Response, said: str, retry_after_s: float) -> tuple[str, str]:
    match response.status_code:
        case 401 if server.key:
            return "rejected the API key", f"Check the key in {server.key_source}."
        case 401:
            return "needs an API key, and none was sent", "Set api_key in ovcli.conf, or OPENVIKING_API_KEY."
        case 403 if "root" in said.lower():
            return f"does not let the root key from {server.key_source} reach memories", ROOT_KEY_FIX
        case 403:
            source = f"The key from {server.key_source}" if server.key else "This user"
            return "refused access", f"{source} has too low a role, or the URI is another user's or peer's."
        case 400 if "trusted mode" in said.lower():
            return "needs an account and a user", "Set account and user in ovcli.conf."
        case 400 | 422:
            return "refused the request as invalid", "Check its arguments."
        case 404 | 405:
            fix = f"Check the address in {server.url_source}, and that any proxy forwards /mcp and /api/v1."
            return f"has nothing at {response.request.url.path}", fix
        case 406:
            fix = "A proxy must pass on Accept: application/json, text/event-stream unchanged."
            return "did not get the Accept header that it needs", fix
        case 413:
            return "refused the request as too large", "Send less, or raise the limit of the proxy before it."
        case 429:
            return "is limiting the rate of requests", f"Try again in {retry_after_s or 10:.0f} s."
        case 502 | 504:
            return "is behind a proxy that got no answer from it", "Check that the server is running."
        case 503 if "initializ" in said:
            return "is still starting", "Wait for it; if this lasts, check that it has an ov.conf."
        case status if status >= 500:
            return "had a server error", "Try again; if it lasts, read the server's log and check its models."
        case status if status < 400:
            target = hide_keys(server, response.headers.get("location", "").partition("?")[0])
            fix = f"If that is the server and not a sign-in page, put its address in {server.url_source}."
            return f"sent a redirect to {target}, which is not followed", fix
    return "refused the request", ""


def _is_html(body: bytes) -> bool:
    return body.lstrip()[:1] == b"<"


def _server_error(server: Server, body: bytes) -> tuple[str, str]:
    """The code and the message."""
    if _is_html(body):
        return "", "an HTML page"
    text = body[:65536].decode(errors="replace")
    try:
        error = json.loads(text)["error"]
        code, said = str(error["code"]), str(error["message"])
    except (ValueError, TypeError, KeyError, RecursionError):
        code, said = "", text
    return code, " ".join(hide_keys(server, said).split())[:500].rstrip(".")


def _retry_after_s(header: str) -> float:
    if header.isdecimal():
        return min(float(header), MAX_RETRY_AFTER_S)
    date = email.utils.parsedate_tz(header)
    return min(max(email.utils.mktime_tz(date) - time.time(), 0), MAX_RETRY_AFTER_S) if date else 0

"""Who gets into the page, and what a browser may do with it.

The token is in one URL, which trades it for a cookie and leads on. A browser sends a cookie to every port
of a host, so ours is bound to a random path, which no other server on this computer can know.
"""

import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ovmem.serve import http_guard
from ovmem.serve.http_guard import HttpError

COOKIE = "ovmem"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class Keys:
    """The secrets of one run."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        # For the browser that we start: other users can read its command line, so it works only once.
        self.ticket = secrets.token_urlsafe(24)
        self.cookie = secrets.token_urlsafe(24)
        self.base = f"/{secrets.token_hex(8)}"

    def admit(self, given: str) -> bool:
        if _same(given, self.ticket):
            self.ticket = secrets.token_urlsafe(24)
            return True
        return _same(given, self.token)


class Guard:
    """Passes on only requests that have the cookie, and adds ``HEADERS`` to every response."""

    def __init__(self, page: ASGIApp, keys: Keys) -> None:
        self._page = page
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        try:
            handler = self._handler_of(Request(scope))
        except HttpError as refusal:
            handler = PlainTextResponse(str(refusal), refusal.status)
        await handler(scope, receive, send_with_headers)

    def _handler_of(self, request: Request) -> ASGIApp:
        keys, headers = self._keys, request.headers
        http_guard.check_sender(headers)
        # Another port is the same site to a browser, and so its pages would get the cookie sent.
        ours = f"http://{headers['host']}"
        if headers.get("origin", ours if request.method in ("GET", "HEAD") else "") != ours:
            raise HttpError(403, "Only the page itself may ask for this.")
        if request.scope["path"] == "/" and keys.admit(request.query_params.get("token", "")):
            return self._log_in()
        if not _same(request.cookies.get(COOKIE, ""), keys.cookie):
            raise HttpError(401, "Open the URL that `ovmem ui` printed. Each run has its own.")
        return self._page

    def _log_in(self) -> Response:
        response = RedirectResponse(f"{self._keys.base}/memories", 303)
        # Not strict, or a click on the URL in a web page would arrive without it.
        response.set_cookie(COOKIE, self._keys.cookie, path=self._keys.base, httponly=True, samesite="lax")
        return response


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())

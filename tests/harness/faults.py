"""Ways for a request to go wrong, in the stand-in or in a ``Relay`` before a real server.

::

    server.inject(faults.status(429, headers={"Retry-After": "1"}), on="/messages", times=2)
    server.inject(faults.lose_reply, on=lambda request: b"third" in request.body)
    hung = server.inject(faults.hang, on="tools/call", times=None)
    wait_until(lambda: hung and hung[0].closed)  # The client gave up.
    server.heal()
"""

import socket
import struct
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.harness.loopback import Fault, Reply, Request, Server


def status(code: int, body: str | bytes | dict | None = None, headers: dict | None = None) -> Fault:
    """Answer without carrying the request out. The default body is OpenViking's error envelope."""
    if body is None:
        body = {"status": "error", "error": {"code": "INJECTED", "message": "Injected fault"}}
    if isinstance(body, dict):
        reply = Reply.of(body, code)
    else:
        reply = Reply(code, body.encode() if isinstance(body, str) else body)
    reply.headers |= headers or {}
    return lambda request, carry_out: reply


html_page = status(200, "<html><body>Sign in to continue</body></html>", {"Content-Type": "text/html"})


def reset(request, carry_out):
    """Reset the connection without carrying the request out."""
    request.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def hang(request, carry_out):
    """Neither carry the request out nor answer."""
    request.wait()


def drip(request, carry_out):
    """Send the head at once, then the body at a byte a second."""
    reply = carry_out()

    def slowly():
        for byte in _whole(reply):
            yield bytes([byte])
            request.wait(1)

    return Reply(reply.status, slowly(), reply.headers)


def cut(request, carry_out):
    """Carry the request out, and close the connection halfway through the body."""
    reply = carry_out()
    body = _whole(reply)
    wire = b"".join(Reply(reply.status, body, reply.headers).wire())
    request.socket.sendall(wire[: len(wire) - len(body) // 2])


def delay(seconds: float) -> Fault:
    """Carry the request out after a pause, even if the client has gone by then."""

    def fault(request, carry_out):
        time.sleep(seconds)
        return carry_out()

    return fault


def hold(until: threading.Event) -> Fault:
    """Carry the request out once the test has set the event."""

    def fault(request, carry_out):
        while not until.is_set():
            request.wait(0.02)
        return carry_out()

    return fault


def lose_reply(request, carry_out):
    """Carry the request out, and close the connection with no answer."""
    _whole(carry_out())


def withhold_reply(request, carry_out):
    """Carry the request out, and never answer."""
    _whole(carry_out())
    request.wait()


def land_late(seconds: float, landed: threading.Event | None = None) -> Fault:
    """Wait for the client to hang up, carry the request out ``seconds`` after that, and set ``landed``."""

    def fault(request, carry_out):
        with suppress(ConnectionError):
            request.wait()
        request.closed = True
        time.sleep(seconds)
        _whole(carry_out())
        if landed:
            landed.set()

    return fault


def _whole(reply: Reply) -> bytes:
    return reply.body if isinstance(reply.body, bytes) else b"".join(reply.body)


class Relay(Server):
    """Passes requests on to a loopback server: ``with Relay(real.url) as relay: relay.inject(...)``."""

    def __init__(self, url: str):
        super().__init__()
        self._address = urlsplit(url).netloc

    def answer(self, request: Request) -> Reply:
        with closing(HTTPConnection(self._address, timeout=120)) as connection:
            connection.request(request.method, request.target, request.body, dict(request.headers))
            response = connection.getresponse()
            framing = {"connection", "content-length", "transfer-encoding"}
            headers = {name: value for name, value in response.getheaders() if name.lower() not in framing}
            return Reply(response.status, response.read(), headers)

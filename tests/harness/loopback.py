"""An HTTP/1.1 server on a real loopback socket, which records requests and fails on demand.

A subclass supplies ``answer``. The ways to fail are in ``faults``::

    server.inject(faults.status(503), on="/messages", times=2)
    server.stop()  # Open connections drop and the port refuses new ones.
    server.start()  # The same port again.
    assert server.seen("/search/find")[-1].json["query"] == "tabs"
"""

import json
import select
import socket
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.client import HTTPMessage, parse_headers, responses
from urllib.parse import parse_qsl, unquote


@dataclass(eq=False)
class Request:
    method: str
    target: str
    headers: HTTPMessage
    body: bytes
    socket: socket.socket
    closed: bool = False
    """True once the client has hung up on a reply that was still to come."""

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0])

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2]))

    @cached_property
    def json(self):
        return json.loads(self.body or "{}")

    @property
    def rpc(self) -> str | None:
        """The JSON-RPC method of a request to /mcp."""
        return self.json.get("method") if self.path.endswith("/mcp") else None

    def matches(self, on: "Match") -> bool:
        return on(self) if callable(on) else on in self.path or on == self.rpc

    def wait(self, seconds: float | None = None) -> None:
        """Let time pass, for ever by default. Raise ConnectionError as soon as the client hangs up."""
        if select.select([self.socket], [], [], seconds)[0]:
            raise ConnectionError("The client hung up.")

    def send(self, reply: "Reply") -> None:
        for data in reply.wire():
            self.socket.sendall(data)


@dataclass
class Reply:
    """A body of bytes goes out with the head in one write; any other iterable is streamed."""

    status: int = 200
    body: bytes | Iterable[bytes] = b""
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, value, status: int = 200) -> "Reply":
        body = json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
        return cls(status, body, {"Content-Type": "application/json"})

    def wire(self) -> Iterator[bytes]:
        head = f"HTTP/1.1 {self.status} {responses.get(self.status, 'Unknown')}\r\n"
        head += "".join(f"{name}: {value}\r\n" for name, value in self.headers.items())
        if isinstance(self.body, bytes):
            yield f"{head}Content-Length: {len(self.body)}\r\n\r\n".encode() + self.body
            return
        yield f"{head}Transfer-Encoding: chunked\r\n\r\n".encode()
        for chunk in self.body:
            yield b"%x\r\n%s\r\n" % (len(chunk), chunk)
        yield b"0\r\n\r\n"


Match = str | Callable[[Request], bool]
"""Part of a path, a JSON-RPC method such as "tools/call", or a predicate."""

Fault = Callable[[Request, Callable[[], Reply]], Reply | None]
"""Gets a request and a function that carries it out. Returns the reply, or None to close the connection."""


@dataclass
class Rule:
    fault: Fault
    on: Match
    times: int | None
    hits: list[Request] = field(default_factory=list)


class Server:
    def __init__(self, tls: ssl.SSLContext | None = None):
        self.requests: list[Request] = []
        self._tls = tls
        self._rules: list[Rule] = []
        self._connections: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._acceptor = None
        self._listener = _bound(0)
        self.port = self._listener.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def answer(self, request: Request) -> Reply:
        raise NotImplementedError

    def seen(self, on: Match = "") -> list[Request]:
        return [request for request in list(self.requests) if request.matches(on)]

    def inject(self, fault: Fault, on: Match = "", times: int | None = 1) -> list[Request]:
        """Spoil the next ``times`` matching requests, or all with None. They gather in the list returned."""
        self._rules.append(rule := Rule(fault, on, times))
        return rule.hits

    def heal(self) -> None:
        self._rules = []

    def start(self) -> None:
        self._listener.listen(256)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def stop(self) -> None:
        acceptor, self._acceptor = self._acceptor, None
        if acceptor is None:
            return
        socket.create_connection(("127.0.0.1", self.port)).close()  # Wakes the acceptor.
        acceptor.join()
        with suppress(OSError):  # A child that another thread is starting would keep it listening.
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._listener = _bound(self.port)  # Bound but deaf, so that nothing else takes the port.
        with self._lock:
            for connection in self._connections:
                with suppress(OSError):
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc) -> None:
        self.stop()
        self._listener.close()

    def _accept(self) -> None:
        while self._acceptor:
            connection, _ = self._listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls:
                connection = self._tls.wrap_socket(connection, True, do_handshake_on_connect=False)
            with self._lock:
                self._connections.add(connection)
            threading.Thread(target=self._converse, args=(connection,), daemon=True).start()

    def _converse(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream:
            with suppress(OSError):
                while (request := _read(stream, connection)) and self._serve(request):
                    pass
            with self._lock:
                self._connections.discard(connection)

    def _serve(self, request: Request) -> bool:
        fault = self._record(request)
        try:
            reply = fault(request, lambda: self.answer(request)) if fault else self.answer(request)
            if reply:
                request.send(reply)
        except OSError:
            request.closed = True
            raise
        return reply is not None

    def _record(self, request: Request) -> Fault | None:
        with self._lock:
            self.requests.append(request)
            for rule in self._rules:
                if len(rule.hits) != rule.times and request.matches(rule.on):
                    rule.hits.append(request)
                    return rule.fault
        return None


class Socks(Server):
    """A SOCKS5 proxy that takes every name for ``target``, a loopback server. ``asked`` has the names."""

    def __init__(self, target: Server):
        super().__init__()
        self.asked: list[str] = []
        self._target = target

    def _converse(self, connection: socket.socket) -> None:
        with (
            suppress(OSError),
            connection,
            socket.create_connection(("127.0.0.1", self._target.port)) as onward,
        ):
            if connection.recv(512):
                connection.sendall(b"\5\0")
                self.asked.append(connection.recv(512)[5:-2].decode())
                connection.sendall(b"\5\0\0\1" + bytes(6))
                other = {connection: onward, onward: connection}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[source].sendall(data)


def _bound(port: int) -> socket.socket:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", port))
    return listener


def _read(stream, connection: socket.socket) -> Request | None:
    words = stream.readline().decode("latin-1").split()
    if len(words) != 3 or not words[2].startswith("HTTP/"):
        return None
    headers = parse_headers(stream)
    length = int(headers.get("Content-Length", 0))
    body = stream.read(length)
    # A client that is killed between head and body has sent no request.
    if len(body) < length or (words[0] == "POST" and "Content-Length" not in headers):
        return None
    return Request(words[0], words[1], headers, body, connection)

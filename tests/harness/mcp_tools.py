"""Other people's MCP clients, installed once: the conformance suite, the Inspector and the Python SDK 1.x.

::

    done = home.run("--cli", "--help", command=npm_tool("mcp-inspector"))

The npm tools need Node 22 or later. Where the one on PATH is older, micromamba fetches one.
"""

import shutil
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tests.harness.http_gateway import HttpGateway
from tests.harness.installs import UV, _once

NPM_TOOLS = {
    "conformance": ("@modelcontextprotocol/conformance", "0.1.16"),
    "conformance-next": ("@modelcontextprotocol/conformance", "0.2.0-alpha.12"),
    "mcp-inspector": ("@modelcontextprotocol/inspector", "2.19.0"),
}
NODE = "24.16.0"
OLD_SDK = "1.30.0"


def npm_tool(name: str) -> list[Path]:
    package, version = NPM_TOOLS[name]

    def install(folder: Path) -> None:
        options = ["--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
        subprocess.run(["npm", "install", *options, f"{package}@{version}"], check=True)

    return [_node(), _once(f"{name}-{version}", install) / "node_modules/.bin" / name.removesuffix("-next")]


def old_sdk_python() -> Path:
    def install(folder: Path) -> None:
        subprocess.run([UV, "venv", "-q", "--no-project", "--clear", folder], check=True)
        subprocess.run([UV, "pip", "install", "-q", "-p", folder, f"mcp=={OLD_SDK}"], check=True)

    return _once(f"mcp-{OLD_SDK}", install) / "bin/python"


@contextmanager
def adding_token(gateway: HttpGateway, project: Path) -> Iterator[int]:
    """A port for a client that cannot send a header. The token and the project are added to each request."""
    line_end = b"/mcp HTTP/1.1\r\n"
    target = httpx.URL(gateway.url(project)).raw_path.decode()
    with_token = f"{target} HTTP/1.1\r\nAuthorization: {gateway.authorization}\r\n".encode()

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data.replace(line_end, with_token))
            sink.shutdown(socket.SHUT_WR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", gateway.port)) as onward:
                threading.Thread(target=pump, args=(self.request, onward), daemon=True).start()
                pump(onward, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy.server_address[1]
        finally:
            proxy.shutdown()


def _node() -> Path:
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) >= 22:
        return Path(shutil.which("node"))
    assert shutil.which("micromamba"), "These tests need Node 22 or later on PATH, or micromamba."

    def install(folder: Path) -> None:
        create = ["create", "-q", "-y", "-p", folder, "-c", "conda-forge", f"nodejs={NODE}"]
        subprocess.run(["micromamba", *create], check=True)

    return _once(f"node-{NODE}", install) / "bin/node"

"""A program that uses the gateway through the Python SDK, 1.x or 2.x, and prints what it got as JSON.

::

    python sdk_client.py MODE http URL AUTHORIZATION
    python sdk_client.py MODE stdio PROGRAM ARGUMENT...

MODE is how 2.x chooses the protocol: ``auto``, ``legacy`` or a version.
"""

import json
import os
import sys
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio
import mcp
from mcp.client.streamable_http import create_mcp_http_client, streamable_http_client


@asynccontextmanager
async def over_http(url, authorization):
    http = create_mcp_http_client(headers={"Authorization": authorization})
    async with http, streamable_http_client(url, http_client=http) as streams:
        yield streams[:2]


def over_stdio(program, *arguments):
    return mcp.stdio_client(mcp.StdioServerParameters(command=program, args=arguments, env=dict(os.environ)))


@asynccontextmanager
async def connect(transport, mode):
    if hasattr(mcp, "Client"):  # 2.x
        async with mcp.Client(transport, mode=mode) as client:
            yield client
    else:
        async with transport as streams, mcp.ClientSession(*streams) as session:
            await session.initialize()
            yield session


async def main(mode, kind, *target):
    progress = []

    async def note(done, *_):
        progress.append(done)

    async with connect((over_http if kind == "http" else over_stdio)(*target), mode) as client:
        await client.call_tool("memory_store", {"text": "The staging database listens on port 6543."})
        recalled = await client.call_tool("memory_recall", {"query": "staging database port"})
        echoed = await client.call_tool("echo", {"text": "Đ 项目 🎉"})
        await client.call_tool("slow", {"seconds": 0.2}, progress_callback=note)
        tools = [tool.name for tool in (await client.list_tools()).tools]
        protocol = getattr(client, "protocol_version", None)
    texts = {"protocol": protocol, "recalled": recalled.content[0].text, "echoed": echoed.content[0].text}
    print(json.dumps({"version": version("mcp"), "tools": tools, "progress": progress, **texts}))


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])

"""The server's REST routes, as its versions answer them."""

import json

import httpx
import pytest
import respx

from ovmem.config import Server
from ovmem.errors import Fault, ServerError
from ovmem.openviking.connection import Connection
from ovmem.openviking.rest import Api

pytestmark = pytest.mark.anyio

URL = "http://127.0.0.1:1/openviking"
URI = "viking://user/default/memories/notes/a.md"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def routes():
    with respx.mock(base_url=URL, assert_all_called=False) as routes:
        routes.get("/health", name="health").respond(json={"version": "0.5.2", "user_id": "default"})
        yield routes


@pytest.fixture
def api():
    return Api(Connection(Server(URL, "ovcli.conf", f"{URL}/mcp", loopback=True), "tests", {}))


def ok(result):
    return httpx.Response(200, json={"status": "ok", "result": result})


def refusal(status, code, message="No."):
    return httpx.Response(status, json={"status": "error", "error": {"code": code, "message": message}})


@pytest.mark.parametrize(
    ("version", "cosine"), [("0.4.16", 0.75), ("v0.4.22", 0.5), ("0.5.2", 0.5), ("", 0.5)]
)
async def test_a_score_becomes_a_plain_cosine(api, routes, version, cosine):
    routes["health"].respond(json={"version": version, "user_id": "default"})
    routes.post("/api/v1/search/find").mock(ok({"memories": [{"uri": URI, "score": 0.75}]}))

    [found] = await api.find("tabs", [], 10, None)

    assert found.cosine == cosine


@pytest.mark.parametrize("result", [None, [], {"memories": [{"uri": URI}]}, {"memories": ["text"]}])
async def test_a_search_result_of_another_shape_is_an_error_and_not_an_empty_one(api, routes, result):
    routes.post("/api/v1/search/find").mock(ok(result))

    with pytest.raises(ServerError) as caught:
        await api.find("tabs", [], 10, None)

    assert caught.value.fault is Fault.GARBLED


async def test_an_old_server_is_told_to_replace_a_file_that_exists(api, routes):
    writes = routes.post("/api/v1/content/write").mock(side_effect=[refusal(409, "ALREADY_EXISTS"), ok({})])

    await api.write(URI, "Tabs.")

    assert [json.loads(call.request.content)["mode"] for call in writes.calls] == ["create", "replace"]


async def test_a_missing_file_is_an_answer_but_a_missing_route_is_not(api, routes):
    missing = [refusal(404, "NOT_FOUND", "No such file"), refusal(404, "NOT_FOUND", "Not Found")]
    routes.get("/api/v1/content/read").mock(side_effect=missing)

    assert await api.read(URI) is None
    with pytest.raises(ServerError, match="has nothing at /openviking/api/v1/content/read"):
        await api.read(URI)


async def test_after_a_broken_connection_only_a_read_is_sent_again(api, routes):
    routes.get("/api/v1/content/read").mock(side_effect=[httpx.ReadError("reset"), ok("Tabs.")])
    batches = routes.post("/api/v1/sessions/s/messages/batch").mock(side_effect=httpx.ReadError("reset"))

    assert await api.read(URI) == "Tabs."
    with pytest.raises(ServerError, match="may have been carried out"):
        await api.add_messages("s", [{"role": "user", "content": "Hello."}])
    assert batches.call_count == 1


async def test_an_id_that_a_message_merely_quotes_is_not_held(api, routes):
    line = json.dumps({"source_message_ids": ["id-1"], "text": 'Where is "id-2"?'})
    routes.post("/api/v1/search/grep").mock(ok({"matches": [{"content": line}]}))

    assert await api.held("s", ["id-1", "id-2"]) == {"id-1"}

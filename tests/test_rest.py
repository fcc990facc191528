"""The server's REST routes, as its versions answer them."""

import json

import httpx
import pytest
import respx

from ovmem.config import Server
from ovmem.errors import Fault, Refusal, ServerError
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


def hits(*scores):
    return ok({"memories": [{"uri": f"{URI}{n}", "score": score} for n, score in enumerate(scores)]})


@pytest.mark.parametrize(
    ("version", "scores", "unrelated", "index_says", "cosine"),
    [
        ("0.4.16", [0.75], None, None, 0.75),
        ("0.5.2", [0.48, 0.1], None, None, 0.48),
        ("0.5.2", [0.48], [0.08], None, 0.48),
        ("0.5.2", [0.75, 0.6], [], None, 0.75),
        ("", [0.75, 0.6], [0.52, 0.2, 0.15], None, 0.75),
        ("v0.4.22", [0.75], [0.55, 0.48], None, 0.5),
        ("", [0.75], [0.53], None, 0.5),
        ("0.5.2", [0.75], [0.48], "cosine_affine_0_1", 0.5),
        ("0.5.2", [0.48], [0.45], "backend_defined", 0.48),
    ],
)
async def test_a_score_becomes_a_plain_cosine_and_the_scale_is_measured_once(
    api, routes, version, scores, unrelated, index_says, cosine
):
    routes["health"].respond(json={"version": version, "user_id": "default"})
    measuring = [] if unrelated is None else [hits(*unrelated)]
    routes.post("/api/v1/search/find").mock(side_effect=[hits(*scores), *measuring, hits(*scores)])
    if index_says:
        routes.get("/api/v1/observer/vikingdb").mock(ok({"status": {"pure_dense_score_scale": index_says}}))

    first, second = [await api.find("tabs", [], 10, None) for _ in range(2)]

    assert first[0].score == second[0].score == cosine


BLOCKS = [
    refusal(403, "ApiBlocked"),
    refusal(400, "ApiBlocked"),
    refusal(200, "ApiBlocked"),
    refusal(403, "PERMISSION_DENIED", "ApiBlocked: not on this plan"),
    refusal(403, "Forbidden", "/api/v1/x API is currently unavailable due to access restrictions"),
    httpx.Response(403, json={"ResponseMetadata": {"Error": {"Code": "ApiBlocked", "Message": "No."}}}),
    httpx.Response(403, json={"code": "ApiBlocked", "message": "No."}),
    httpx.Response(403, text="ApiBlocked"),
]


@pytest.mark.parametrize("block", BLOCKS)
async def test_a_blocked_route_is_named_and_the_key_is_not_blamed(api, routes, block):
    routes.post("/api/v1/content/write").mock(block)

    with pytest.raises(ServerError, match="blocks the route /openviking/api/v1/content/write") as caught:
        await api.write(URI, "Tabs.")

    assert (caught.value.fault, caught.value.refusal) == (Fault.STATUS, Refusal.BLOCKED)


@pytest.mark.parametrize("name", ["root", "apiblocked"])
async def test_the_words_of_a_uri_do_not_change_what_a_refusal_means(api, routes, name):
    denied = refusal(403, "PERMISSION_DENIED", f"Access denied for viking://user/bob/memories/{name}.md")
    routes.get("/api/v1/content/read").mock(denied)

    with pytest.raises(ServerError) as caught:
        await api.read(URI)

    assert (caught.value.fault, caught.value.refusal) == (Fault.AUTH, Refusal.BAD_URI)


@pytest.mark.parametrize("block", [BLOCKS[0], refusal(404, "NOT_FOUND", "Not Found")])
async def test_without_the_batch_route_messages_go_one_by_one_and_it_is_not_asked_again(api, routes, block):
    batches = routes.post("/api/v1/sessions/s/messages/batch").mock(block)
    singles = routes.post("/api/v1/sessions/s/messages").mock(ok({}))

    await api.add_messages("s", [{"content": "1"}, {"content": "2"}])
    await api.add_messages("s", [{"content": "3"}])

    assert [json.loads(call.request.content)["content"] for call in singles.calls] == ["1", "2", "3"]
    assert batches.call_count == 1


async def test_a_refusal_after_some_messages_went_leaves_the_batch_in_doubt(api, routes):
    routes.post("/api/v1/sessions/s/messages/batch").mock(BLOCKS[0])
    routes.post("/api/v1/sessions/s/messages").mock(side_effect=[ok({}), refusal(429, "RESOURCE_EXHAUSTED")])

    with pytest.raises(ServerError) as caught:
        await api.add_messages("s", [{"content": "1"}, {"content": "2"}])

    assert caught.value.fault is Fault.CUT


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


async def test_a_read_that_crosses_a_408_is_sent_again(api, routes):
    routes.get("/api/v1/content/read").mock(side_effect=[httpx.Response(408), ok("Tabs.")])

    assert await api.read(URI) == "Tabs."


async def test_after_a_broken_connection_only_a_read_is_sent_again(api, routes):
    routes.get("/api/v1/content/read").mock(side_effect=[httpx.ReadError("reset"), ok("Tabs.")])
    batches = routes.post("/api/v1/sessions/s/messages/batch").mock(side_effect=httpx.ReadError("reset"))

    assert await api.read(URI) == "Tabs."
    with pytest.raises(ServerError, match="may have been carried out"):
        await api.add_messages("s", [{"role": "user", "content": "Hello."}])
    assert batches.call_count == 1


async def test_an_id_that_a_message_merely_quotes_is_not_held(api, routes):
    line = json.dumps({"source_message_ids": ["id-1"], "text": 'Where is "id-2"?'})
    routes.post("/api/v1/search/grep").mock(ok({"matches": [{"uri": "s/messages.jsonl", "content": line}]}))

    assert await api.held("s", ["id-1", "id-2"]) == {"id-1"}

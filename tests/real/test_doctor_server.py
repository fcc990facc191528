"""The doctor against a real server."""

import json
import subprocess
import uuid

import pytest

from tests.harness import faults, installs
from tests.harness.gateway import wait_until
from tests.harness.openviking import command

pytestmark = pytest.mark.real

QUESTION = "Which port does the staging database listen on?"


def troubles(home, project, *options):
    done = home.run("doctor", "--json", "--timeout", "20000", *options, cwd=project)
    return [each for each in json.loads(done.stdout)["findings"] if each["level"] in ("warn", "fail")]


@pytest.fixture
def openviking(home, start_openviking):
    """As a new user, who has none of the failed extractions that other tests bring about."""
    server = start_openviking("api_key")
    user = {"user_id": f"u{uuid.uuid4().hex[:8]}", "role": "user"}
    home.ovcli(url=server.url, api_key=server.api("POST", "admin/accounts/acme/users", json=user)["user_key"])
    yield server
    server.models.heal()


def test_the_marker_goes_through_the_server_and_leaves_nothing_there(home, project, openviking):
    done = home.run("doctor", "--timeout", "20000", cwd=project)

    assert "is recalled from there" in done.stdout and "No problem was found." in done.stdout
    gateway = home.serve(cwd=project)
    assert "probe" not in gateway.text("find", query="ovmem doctor probe colour", min_score=0).lower()
    assert ".md" not in gateway.text("glob", pattern="**/notes/*.md", uri="viking://~").replace("*.md", "")


@pytest.mark.parametrize(
    ("key", "cause"), [(None, "needs an API key"), ("wrong", "rejected the API key"), ("root", "root key")]
)
def test_the_hook_the_gateway_and_the_doctor_agree_about_a_key(home, project, openviking, key, cause):
    home.ovcli(url=openviking.url, api_key=openviking.root_key if key == "root" else key)
    gateway = home.serve(cwd=project, patch="import ovmem.recall.remote as r; r.LOOPBACK_DEADLINE_S = 20")

    [finding] = troubles(home, project)

    assert cause in finding["title"]
    assert cause in gateway.hook("UserPromptSubmit", prompt=QUESTION)["systemMessage"]
    assert cause in gateway.call("find", query=QUESTION)["error"]["message"]


@pytest.mark.parametrize(
    ("fault", "on", "cause"),
    [
        (faults.status(404, "Not Found"), "/mcp", "has nothing at /mcp"),
        (faults.html_page, "/", "sign-in page"),
    ],
)
def test_a_proxy_in_the_way_is_named(home, project, openviking, fault, on, cause):
    with faults.Relay(openviking.url) as proxy:
        home.ovcli(url=proxy.url, api_key=openviking.key)
        proxy.inject(fault, on=on, times=None)

        [finding] = troubles(home, project)

        assert cause in finding["title"]
        assert cause in home.serve(cwd=project).call("find", query=QUESTION)["error"]["message"]


def test_a_dead_embedder_is_found_though_the_server_says_that_it_is_ready(home, project, openviking):
    openviking.models.inject(faults.status(500), on="/embeddings", times=None)
    assert openviking.http.get("/ready").json()["checks"]["embedding"] == "ok"

    [finding] = troubles(home, project)

    assert "embedding model" in finding["detail"] and "HTTP 503" in finding["title"]


def test_a_failing_extraction_model_is_found_in_the_commit_tasks(home, project, openviking, transcript):
    openviking.models.inject(faults.status(400), on="/chat/", times=None)
    transcript.turn("We decided on Nomad.")
    home.hook("SessionEnd", **transcript.fields)

    [finding] = wait_until(lambda: troubles(home, project), 90, 2)

    assert "extraction" in finding["title"] and "vlm" in finding["fix"]


def test_import_learns_from_the_server_what_upstream_sent(home, project, start_openviking, transcript):
    home.connect(server := start_openviking("api_key"))
    session = f"cc-{transcript.session_id}"
    transcript.turn("Upstream sent this, 项目.")
    message = {"role": "user", "parts": [{"type": "text", "text": "Upstream sent this, 项目."}]}
    server.api("POST", f"sessions/{session}/messages", json=message)
    transcript.turn("It never got to this.")

    assert home.run("import", "--yes", cwd=project).returncode == 0

    assert wait_until(lambda: server.texts(session)[1:]) == ["It never got to this."]


def test_the_log_of_a_server_that_a_claude_code_block_stopped_is_explained(home, project):
    conf = home.write("server.conf", {"claude_code": {}})
    env = home.env | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "OPENVIKING_CONFIG_FILE": str(conf)}
    program = command(installs.openviking("0.4.16"))
    with (log := home.path / "server.log").open("wb") as file:
        subprocess.run(program, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file, timeout=120)

    [finding] = troubles(home, project, "--server-log", log)

    assert "a key that it does not know" in finding["title"]

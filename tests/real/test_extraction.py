"""What becomes of a commit on a real server."""

import pytest

from tests.harness import faults
from tests.harness.gateway import wait_until

pytestmark = pytest.mark.real


@pytest.fixture
def openviking(home, start_openviking):
    """Not the shared one, since its model is made to fail."""
    home.connect(server := start_openviking("api_key"))
    return server


def converse(home, openviking, project, prompt):
    """Hold a conversation of one turn, and return its commit's task once that has ended."""
    transcript = home.transcript(project)
    transcript.turn(prompt)
    home.hook("SessionEnd", **transcript.fields)

    def ended():
        tasks = openviking.api("GET", "tasks", params={"resource_id": f"cc-{transcript.session_id}"})
        return [task for task in tasks if task["status"] in ("completed", "failed")]

    return wait_until(ended, 120, 0.5)[0]


def test_an_extraction_that_finds_nothing_is_not_a_failure(home, openviking, new_project):
    task = converse(home, openviking, new_project()[0], "Run the billing tests again, please.")

    assert task["status"] == "completed" and not task["result"]["memories_extracted"]
    assert home.run("sync").returncode == 0
    assert "--retry" not in home.run("status").stdout


def test_a_failed_extraction_is_reported_and_can_be_sent_again(home, openviking, new_project, cleanup):
    project, peer = new_project()
    cleanup.callback(openviking.models.heal)
    openviking.models.inject(faults.status(400), on="/chat/", times=None)

    task = converse(home, openviking, project, "We decided to keep audit logs for seven years.")

    assert task["status"] == "failed"
    assert home.run("sync").returncode != 0
    assert "ovmem sync --retry" in home.run("status").stdout

    openviking.models.heal()
    assert home.run("sync", "--retry").returncode == 0
    assert len(wait_until(lambda: openviking.find("for seven years", peer), 90, 0.5)) == 1
    assert "--retry" not in home.run("status").stdout

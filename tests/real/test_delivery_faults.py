"""The fault scenarios of docs/benchmarks.md, for ovmem, counted on a real server."""

import json

import pytest

from benchmarks.plugins import Ours, Plugin
from benchmarks.scenarios import SCENARIOS, Count, count, play
from tests.harness.installs import ROOT

pytestmark = pytest.mark.real


class Forked(Ours):
    """The plugin's own hooks, with forks in place of its launcher."""

    def __init__(self, home):
        self._gateways = []
        Plugin.__init__(self, ROOT, home)

    def serve(self):
        self._gateways.append(gateway := self.home.serve(self.project))
        return gateway

    def run(self, command, payload):
        return self.home.run(*command[1:], stdin=json.dumps(payload), cwd=self.project).stdout

    def kill(self):
        for gateway in self._gateways:
            gateway.kill()

    def wait_for_workers(self):
        """Its one command, the last hook, has ended when ``run`` returns."""


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_message_arrives_once_and_in_order(home, openviking, scenario):
    outcome = play(scenario, Forked(home), openviking)

    assert outcome.sent >= 6
    assert (outcome.lost, outcome.duplicated, outcome.out_of_order) == (0, 0, 0)


def test_the_count_sees_each_kind_of_damage():
    assert count(said=list("abcaa"), held=list("acbba")) == Count(
        sent=5, lost=1, duplicated=1, out_of_order=1
    )


def test_the_servers_texts_show_a_message_that_was_sent_twice(openviking):
    session = openviking.api("POST", "sessions", json={})["session_id"]
    message = {"role": "user", "content": "Again.", "source_message_ids": ["one"]}

    for _ in range(2):
        openviking.api("POST", f"sessions/{session}/messages/batch", json={"messages": [message]})

    assert openviking.texts(session) == ["Again.", "Again."]

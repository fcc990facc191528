"""The rows of the faults table in docs/benchmarks.md, for ovmem, counted on a real server."""

import pytest

from benchmarks.plugins import Ours
from benchmarks.scenarios import SCENARIOS, Count, count, play

pytestmark = pytest.mark.real


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_message_arrives_once_and_in_order(home, openviking, scenario):
    outcome = play(scenario, Ours(home), openviking)

    assert outcome.sent >= 6
    assert (outcome.lost, outcome.duplicated, outcome.out_of_order) == (0, 0, 0)


def test_the_count_sees_each_kind_of_damage():
    assert count(said=list("abcaa"), held=list("acbba")) == Count(
        sent=5, lost=1, duplicated=1, out_of_order=1
    )

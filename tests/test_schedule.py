"""When the core delivers and asks for news."""

import anyio
import pytest

from ovmem.delivery import schedule
from ovmem.delivery.courier import Courier
from ovmem.memories import forgetting
from ovmem.system import locks
from tests.harness.gateway import wait_until
from tests.harness.synced import Computer

NEWS = "ovmem/changed"


def polls(server):
    return [request for request in server.seen("fs/ls") if request.query["uri"].endswith(NEWS)]


@pytest.fixture
def computer(home, server):
    with Computer(home, server) as computer:
        yield computer


@pytest.fixture
def couriers(computer):
    couriers = schedule.Couriers(forgetting.erase)
    computer.app.shared.on_queued = couriers.wake
    return couriers


def test_sessions_share_one_poll_and_a_turn_sets_off_no_other(home, project, server):
    only_at_start = "from ovmem.delivery import schedule; schedule.SHORTEST_POLL_S = 300"
    gateways = [home.serve(cwd=project, patch=only_at_start) for _ in range(4)]
    for gateway in gateways:
        gateway.text("memory_list")
    wait_until(lambda: polls(server))

    for number, gateway in enumerate(gateways, 1):
        (transcript := home.transcript(project)).turn("Why is the export slow?")
        gateway.hook("Stop", **transcript.fields)
        wait_until(lambda count=number: len(server.sessions) == count)

    assert len(polls(server)) == 1


def test_the_server_is_asked_less_often_while_nobody_types_and_soon_after_a_prompt(
    computer, couriers, server, monkeypatch
):
    waits, wait = [], schedule._Pause.wait

    async def noted(pause, shortest_s, idle_s, **options):
        if shortest_s == schedule.SHORTEST_POLL_S:
            waits.append((pause, idle_s))
        await wait(pause, shortest_s, idle_s + 1000 * (len(waits) == 5), **options)

    monkeypatch.setattr(schedule, "SHORTEST_POLL_S", 0.05)
    monkeypatch.setattr(schedule, "AFTER_PROMPT_S", 0)
    monkeypatch.setattr(schedule._Pause, "wait", noted)
    computer.portal.call(couriers.attend, computer.ctx)
    wait_until(lambda: len(waits) == 5)
    assert waits[4][1] >= 8 * schedule.SHORTEST_POLL_S * 0.9
    before = len(polls(server))

    computer.portal.call(couriers.attend, computer.ctx)

    wait_until(lambda: len(polls(server)) > before and len(waits) > 5)


def test_each_session_delivers_to_its_own_server(home, project, server, start_standin):
    other = start_standin()
    first, second = home.serve(cwd=project), home.serve(cwd=project, env={"OPENVIKING_URL": other.url})

    first.text("memory_store", text="For the first.")
    second.text("memory_store", text="For the second.")

    wait_until(lambda: server.texts and other.texts)
    assert "second" not in str(server.texts) and "first" not in str(other.texts)


def test_a_courier_stops_with_its_last_session(computer, couriers):
    def is_running():
        return any("_repeat" in task.name for task in computer.portal.call(anyio.get_running_tasks))

    computer.portal.call(couriers.attend, computer.ctx)
    wait_until(is_running)

    computer.portal.call(couriers.leave, computer.app)

    wait_until(lambda: not is_running())


def test_a_suspended_holder_of_the_lock_is_named_and_not_waited_for(computer, server):
    computer.home.connect(server, captureTimeoutMs=1000)
    computer.chat.store("Invoices round half to even.")

    with locks.held(computer.app.data / "locks/sync"):
        error = computer.portal.call(Courier(computer.app).finish, computer.ctx)

    assert "suspended" in error.fix and not server.texts
    computer.home.connect(server)
    assert computer.sync() and server.texts

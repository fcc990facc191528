"""One core serves all of a user's sessions, and none of them suffers for another, or for its death."""

import marshal
import os
import re
import signal
import socket
import stat
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ovmem.serve import link
from ovmem.system import network
from tests.harness import cores, faults
from tests.harness.forks import OVMEM
from tests.harness.gateway import wait_until

FACT = "The staging database listens on port 6543."
QUESTION = "Which port does the staging database listen on?"
TRACED = [sys.executable, "-X", "importtime", *OVMEM[1:]]
REAL_SILENCE_LIMIT = "from ovmem.serve import link; link.MAX_SILENCE_S = 5"


def imported(stderr):
    return set(re.findall(r"^import time: +\d+ \| +\d+ \| +(\S+)", stderr, re.M))


def delivered(server):
    return [text for session in server.sessions.values() for text in session.texts]


def finish_turn(gateway, transcript, prompt):
    gateway.hook("UserPromptSubmit", prompt=prompt, **transcript.fields)
    transcript.turn(prompt)
    gateway.hook("Stop", **transcript.fields)


def test_a_gateway_loads_only_the_standard_library(home, project, server):
    at_start = imported(home.run("-c", "", command=TRACED[:3]).stderr)
    gateway = home.serve(project, command=[*TRACED, "serve"])

    gateway.text("memory_store", text=FACT)

    assert wait_until(lambda: FACT in gateway.recall(QUESTION)) and gateway.text("echo", text="hi") == "hi"
    loaded = imported(gateway.stderr) - at_start
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names <= {"ovmem", "org"}
    assert "ovmem.serve.gateway" in loaded and not {"asyncio", "ovmem.app"} & loaded


def test_sessions_that_start_at_once_share_one_core_which_ends_with_the_last(home, project):
    first, *others = gateways = [home.serve(project) for _ in range(4)]
    calls = [each.begin("tools/call", {"name": "memory_health"}) for each in gateways]
    assert all("result" in each.reply(id) for each, id in zip(gateways, calls, strict=True))
    [core] = home.cores()

    assert core.pid == link.running(home.env) and os.getsid(core.pid) != os.getsid(first.process.pid)
    assert first.close() == 0
    assert all(each.text("memory_health") for each in others) and home.cores() == [core]
    for each in others:
        each.close()
    wait_until(lambda: not cores.is_alive(core))
    assert not list(home.openviking.glob("ovmem/locks/[cgp]*"))


def test_a_session_that_follows_at_once_finds_the_core_still_there(home, project):
    first = home.serve(project, patch="from ovmem.serve import core; core.LINGER_S = 30")
    first.text("memory_health")
    before = home.cores()

    assert first.close() == 0

    assert home.serve(project).text("memory_health") and home.cores() == before


def test_each_session_keeps_its_own_folder_server_key_and_restrictions(home, start_standin):
    servers = [start_standin(key=f"made-up-key-of-{name}") for name in ("shop", "blog")]
    folders = [home.project("shop"), home.project("blog")]
    shop, blog = (
        home.serve(folder, {"OPENVIKING_URL": server.url, "OPENVIKING_API_KEY": server.key})
        for folder, server in zip(folders, servers, strict=True)
    )
    shop.text("memory_store", text=FACT)
    local, bypassed = home.serve(folders[0]), home.serve(folders[0], {"OPENVIKING_BYPASS_SESSION": "1"})

    for gateway, prompt in ((shop, "Shop's"), (blog, "Blog's"), (local, "Local"), (bypassed, "Bypassed")):
        finish_turn(gateway, home.transcript(gateway.cwd), f"{prompt} turn.")

    assert len(home.cores()) == 1
    assert FACT in local.text("memory_list") and FACT not in blog.text("memory_list")
    assert FACT in local.recall(QUESTION) and not bypassed.recall(QUESTION, session_id="other")
    assert "error" in local.call("echo", text="hi")
    for gateway in (shop, blog, local, bypassed):
        gateway.close()
    wait_until(lambda: not home.cores())
    assert [delivered(server) for server in servers] == [["Shop's turn."], ["Blog's turn."]]
    for server, other in (servers, servers[::-1]):
        assert not [each for each in server.seen("") if other.key in str(each.headers)]
    assert home.files_holding("Local turn.") and not home.files_holding("Bypassed turn.")


def test_a_proxy_serves_only_the_session_that_names_it():
    url, named = "https://memory.example", {"HTTPS_PROXY": "http://127.0.0.1:9"}

    with pytest.MonkeyPatch.context() as process:
        process.setenv("HTTPS_PROXY", "http://127.0.0.1:8")
        assert network.proxy_for(url, named).url.port == 9
        assert network.proxy_for(url, {}) is None
        assert network.proxy_for(url, named | {"no_proxy": ".example"}) is None


def test_a_relative_path_in_a_variable_starts_at_the_sessions_folder(home, project, start_standin):
    home.serve().text("memory_health")
    home.write(project / "here.conf", start_standin().connection)

    assert home.serve(project, {"OPENVIKING_CLI_CONFIG_FILE": "here.conf"}).text("echo", text="hi") == "hi"


@pytest.mark.parametrize("loopback", [False, True])
def test_only_one_who_can_read_and_write_the_data_folder_is_served(home, project, loopback):
    gateway = home.serve(project, patch=f"from ovmem.serve import starting; starting.LOOPBACK = {loopback}")
    gateway.text("memory_store", text=FACT)
    file = link.address_file(home.env)
    pid, address, token, answer = link.published(file)

    def reply(token):
        """To a client that makes no proof."""
        with socket.socket(socket.AF_INET if loopback else socket.AF_UNIX) as client:
            client.settimeout(30)
            client.connect(address)
            client.sendall(token)
            if greeting := client.recv(2 * link.TOKEN_BYTES, socket.MSG_WAITALL):
                client.sendall(link.encode("pid", {}))
                return greeting[: link.TOKEN_BYTES], list(link.Link(client).frames())

    assert reply(bytes(link.TOKEN_BYTES)) is None
    assert reply(token) == (answer, [])
    assert link.running(home.env) == pid and FACT in gateway.recall(QUESTION)
    assert address[0] == "127.0.0.1" if loopback else stat.S_IMODE(os.stat(address).st_mode) == 0o600
    assert stat.S_IMODE(os.stat(file).st_mode) == 0o600


def test_a_program_that_has_taken_a_dead_cores_port_is_told_nothing_and_is_not_killed(home, monkeypatch):
    monkeypatch.setattr(link, "MAX_SILENCE_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        published = (os.getpid(), stranger.getsockname(), b"t" * 16, b"a" * 16)
        home.write(link.address_file(home.env), "").write_bytes(marshal.dumps(published))

        assert link.ask(home.env, "pid", {"key": "made-up-key"}) is None

        os.unlink(link.address_file(home.env))
        with stranger.accept()[0] as connection:
            assert connection.recv(1000) == b"t" * 16


def test_the_core_runs_no_command_but_the_quick_ones(home, project):
    home.serve(project).text("memory_store", text=FACT)
    request = {"env": home.env, "cwd": str(project), "host": "claude-code", "columns": 0}

    assert FACT in link.ask(home.env, "command", request | {"arguments": ["list"]})[1]
    assert (
        link.ask(home.env, "command", request | {"arguments": ["export", str(home.path / "a.zip")]}) is None
    )


def test_a_killed_sessions_turn_is_still_delivered_and_then_the_core_ends(home, gateway, server, transcript):
    server.inject(faults.delay(0.5), "/sessions")
    finish_turn(gateway, transcript, "We decided on Nomad.")
    [core] = home.cores()

    gateway.process.kill()

    wait_until(lambda: not cores.is_alive(core))
    assert delivered(server) == ["We decided on Nomad."]


@pytest.mark.parametrize("mishap", ["kill", "suspend"])
def test_when_the_core_dies_or_hangs_calls_get_an_error_and_the_next_prompt_is_answered(
    home, project, server, transcript, mishap
):
    gateway, other = (home.serve(project, patch=REAL_SILENCE_LIMIT) for _ in range(2))
    gateway.text("memory_store", text=FACT)
    other.text("memory_health")
    finish_turn(gateway, transcript, "We decided on Nomad.")
    slow = gateway.begin("tools/call", {"name": "slow", "arguments": {"seconds": 60}})
    wait_until(lambda: server.seen("tools/call"))
    [core] = home.cores()

    getattr(core, mishap)()

    assert FACT in gateway.recall(QUESTION)
    assert "core process ended or hung" in gateway.reply(slow)["error"]["message"]
    assert not cores.is_alive(core) and len(server.seen("tools/call")) == 1
    assert FACT in other.recall(QUESTION, session_id="other") and len(home.cores()) == 1
    wait_until(lambda: delivered(server) == ["We decided on Nomad."], 60)  # A write in doubt waits 15 s.


def test_a_call_that_takes_long_is_not_taken_for_a_hang(home, project, server):
    gateway = home.serve(project, patch=REAL_SILENCE_LIMIT)

    assert "result" in gateway.call("slow", seconds=7)


def test_a_new_core_carries_on_with_the_open_sessions(home, project, agent, transcript):
    gateway = home.serve(home.project("elsewhere"))
    finish_turn(gateway, transcript, "We decided on Nomad.")
    gateway.process.send_signal(signal.SIGSTOP)  # So that it is the last to reach the new core.
    home.kill_cores()

    other = home.serve(project)
    other.hook("SessionStart", source="startup", session_id="other")
    other.text("memory_store", text=FACT)
    gateway.process.send_signal(signal.SIGCONT)

    assert agent.app.outbox.sessions.get(f"cc-{transcript.session_id}").open
    assert FACT in gateway.text("memory_list")


def test_a_core_that_keeps_dying_is_started_again_only_for_a_call(home, project):
    gateway = home.serve(project, patch="from ovmem.serve import gateway; gateway.MAX_RESTARTS = 0")
    gateway.text("memory_store", text=FACT)

    home.kill_cores()

    assert FACT in gateway.text("memory_list")


def test_a_suspended_session_holds_nobody_up(home, project, server, gateway, transcript):
    under_way = server.inject(faults.delay(0.5), "/sessions")
    finish_turn(gateway, transcript, "We decided on Nomad.")
    gateway.begin("tools/call", {"name": "echo", "arguments": {"text": "x" * 2_000_000}})
    wait_until(lambda: under_way and server.seen("tools/call"))

    gateway.process.send_signal(signal.SIGSTOP)

    assert home.run("sync", cwd=project).returncode == 0
    assert delivered(server) == ["We decided on Nomad."]
    assert home.serve(project).text("echo", text="hi") == "hi"


def test_two_versions_run_side_by_side(home, project):
    newer = "from ovmem.serve import link; link.__version__ = '99.0.0'"
    old, new = home.serve(project), home.serve(project, patch=newer)

    old.text("memory_store", text=FACT)

    assert FACT in new.recall(QUESTION) and len(home.cores()) == 2
    old.close()
    wait_until(lambda: len(home.cores()) == 1)
    assert FACT in new.text("memory_recall", query=QUESTION)


def test_with_nothing_to_do_no_process_wakes(home, project):
    gateway = home.serve(project, patch="from ovmem.serve import client; client.WATCH_PAUSES_S = (0.01,)")
    finish_turn(gateway, home.transcript(project), "We decided on Nomad.")
    processes = [*home.cores(), psutil.Process(gateway.process.pid)]

    def switches():
        tasks = (task for each in processes for task in Path(f"/proc/{each.pid}/task").iterdir())
        return [
            re.findall(r"\nvoluntary_ctxt_switches:\s+(\d+)", (task / "status").read_text()) for task in tasks
        ]

    def sleeps_for_a_while():
        with suppress(FileNotFoundError, ProcessLookupError):  # An idle worker thread has just ended.
            before = switches()
            time.sleep(2.5)
            return switches() == before

    wait_until(sleeps_for_a_while, 60)


def test_a_server_is_asked_for_news_once_for_all_sessions(home, project, server):
    poll_s = 0.4
    hasty = f"from ovmem.delivery import schedule as s; s.SHORTEST_POLL_S = s.LONGEST_POLL_S = {poll_s}"
    gateways = [home.serve(project, patch=hasty) for _ in range(8)]
    assert all(each.text("echo", text="hi") for each in gateways)

    def requests_a_poll():
        before, started = len(server.seen("")), time.monotonic()
        wait_until(lambda: len(server.seen("")) >= before + 6)
        return (len(server.seen("")) - before) * poll_s / (time.monotonic() - started)

    wait_until(lambda: requests_a_poll() < 3)  # Once their starts are over.


def test_a_core_is_started_as_a_program_where_it_cannot_be_forked(home, project):
    gateway = home.serve(project, patch="from ovmem.serve import starting; starting.FORKS = False")

    gateway.text("memory_store", text=FACT)

    [core] = home.cores()
    assert core.cmdline()[-2] == "core" and FACT in gateway.recall(QUESTION)
    assert gateway.close() == 0
    wait_until(lambda: not cores.is_alive(core))


@pytest.mark.parametrize("refused", ["bind", "connect"])
def test_where_sockets_are_forbidden_the_gateway_runs_the_core_itself(home, project, transcript, refused):
    sandbox = f"""
import sys
def forbid(event, _):
    if event == "socket.{refused}":
        raise PermissionError(1, "Operation not permitted")
sys.addaudithook(forbid)
"""
    gateway = home.serve(project, patch=sandbox)
    gateway.text("memory_store", text=FACT)
    home.kill_cores()

    assert FACT in gateway.recall(QUESTION)
    finish_turn(gateway, transcript, "We decided on Nomad.")
    assert gateway.close() == 0 and not home.cores()
    assert list(home.openviking.glob("history/*/*.md"))


def test_a_core_whose_data_folder_was_deleted_leaves_the_next_one_alone(home, project):
    old = home.serve(project)
    old.text("memory_health")
    home.openviking.rename(home.path / "trash")  # In one step, since the old core still writes there.
    new = home.serve(project)
    new.text("memory_store", text=FACT)
    [core] = home.cores()

    old.close()

    assert link.running(home.env) == core.pid


def test_a_quick_command_runs_in_the_core_with_its_own_folder_and_prints_the_same(home, project):
    blog = home.project("blog")
    commands = [
        ("recall", QUESTION),
        ("list",),
        ("list", "--json"),
        ("pin", "00000000"),
        ("list", "--nonsense"),
    ]

    def outcomes():
        runs = (home.run(*command, cwd=folder) for command in commands for folder in (project, blog))
        return [(done.returncode, done.stdout, done.stderr) for done in runs]

    home.run("store", FACT, cwd=project)
    alone = outcomes()
    home.serve().text("memory_health")

    assert outcomes() == alone and FACT in alone[0][1] and FACT not in alone[1][1]
    stored = home.run("store", "Posts are written in Dutch: één.", cwd=blog, command=TRACED)
    assert "Stored" in stored.stdout and not {"click", "ovmem.app"} & imported(stored.stderr)
    assert "één" in home.run("list", cwd=blog).stdout


def test_fifty_commands_at_once_are_all_answered(home, project):
    home.serve().text("memory_health")
    request = {"env": home.env, "cwd": str(project), "host": "claude-code", "columns": 0}

    def store(number):
        return link.ask(home.env, "command", request | {"arguments": ["store", f"Shelf {number} is full."]})

    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(store, range(50)))

    assert [(status, err) for status, _, err in answers] == [(0, "")] * 50
    assert len({out for _, out, _ in answers}) == 50


def test_a_shell_command_that_no_rule_forbids_writes_nothing(home, project, transcript):
    gateway = home.serve(project)
    gateway.text("memory_store", text=FACT)
    fields = {"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "ls"}}

    assert gateway.text("hook", **fields, **transcript.fields) == ""
    assert not list(home.openviking.glob("state/conversations/*"))


def test_an_error_in_a_background_thread_reaches_the_doctor(home, project):
    failing = """
import threading
from ovmem.memories import filing
filing.tidy = lambda app: threading.Thread(target=lambda: {}["made-up-secret-key"]).start()
"""
    home.ovcli(api_key="made-up-secret-key", plugin={"server": "off"})
    home.serve(project, patch=failing).tools()

    wait_until(lambda: "KeyError" in home.run("doctor", "--offline", cwd=project).stdout)
    assert "made-up-secret-key" not in (home.openviking / "state/last-error.json").read_text()

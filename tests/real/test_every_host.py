"""What holds in all five real hosts, and from one of them to another."""

import json
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

import httpx
import pytest

from tests.harness import installs, shim
from tests.harness.codex import Codex, ResponsesApi, approve_as_the_user
from tests.harness.command_hosts import Copilot, Gemini, GeminiApi
from tests.harness.gateway import wait_until
from tests.harness.git import git
from tests.harness.hosts import Host, share_runtime

pytestmark = pytest.mark.real

HOSTS = ["claude", "opencode", "codex", "gemini", "copilot"]
COMMIT = "git commit --allow-empty -m 'Queue the invoices'"
ENDING = "The invoices now go through the queue, and the retry limit still has to be set for the nightly job."


class Agent(NamedTuple):
    host: Host
    shell: str
    options: tuple[str, ...] = ()  # They let it run commands.

    def work(self, prompt, cwd, *commands, reply="Done."):
        """The model runs the commands, and replies. Gives what it was sent."""
        given = [
            {"cmd": each, "login": False}
            if self.shell == "exec_command"
            else {"command": each, "description": "Run"}
            for each in commands
        ]
        self.host.api.scripts["work"] = [
            *({"tool": self.shell, "input": each} for each in given),
            {"text": reply},
        ]
        return self.host.ask(f"{prompt} [[work]]", *self.options, cwd=cwd)


@pytest.fixture
def start(request, home, project, messages_api, cleanup):
    def start(name):
        if name == "claude":
            return Agent(request.getfixturevalue(name), "Bash", ("--allowedTools", "Bash"))
        if name == "opencode":
            shim.install(home)
            return Agent(request.getfixturevalue(name), "bash")
        if name == "codex":
            share_runtime(home.openviking / "ovmem")
            codex = Codex(home, cleanup.enter_context(ResponsesApi()), project)
            done = home.run("setup", "--yes", "--codex", "--no-import", env=installs.download_env())
            assert done.returncode == 0, done.stdout + done.stderr
            return Agent(codex, "exec_command")
        host = (
            Copilot(home, messages_api)
            if name == "copilot"
            else Gemini(home, cleanup.enter_context(GeminiApi()))
        )
        host.connect()
        return Agent(host, host.SHELL, host.MAY_RUN)

    return start


def history(home):
    return "".join(path.read_text(encoding="utf-8") for path in home.openviking.glob("history/*/*.md"))


def store_rule(home, project, *options):
    rule = "Files are not made with touch."
    assert home.run("store", rule, "--type", "preference", *options, cwd=project).returncode == 0
    return rule


@pytest.mark.parametrize("name", HOSTS)
def test_a_forbidden_command_is_refused_once_with_its_rule(start, home, project, name):
    agent = start(name)
    store_rule(home, project, "--forbids", "touch")

    sent = agent.work(
        "Make them.", project, "echo 'touch a' | tee quoted", "true && touch first", "touch second"
    )

    assert [(project / file).exists() for file in ("quoted", "first", "second")] == [True, False, True]
    assert "forbids `touch`" in sent
    wait_until(lambda: "Done." in history(home))
    assert "touch first" not in history(home)


@pytest.mark.parametrize(
    ("first", "second"),
    [("claude", "codex"), ("claude", "opencode"), ("gemini", "claude"), ("copilot", "gemini")],
)
def test_another_agent_opens_with_where_the_branch_stands(start, home, project, first, second):
    before, after = start(first), start(second)
    before.host.env["CLAUDE_CODE_ENTRYPOINT"] = "sdk-ts"  # As an editor starts it, for a person.
    home.write(".gitconfig", "[user]\nname = t\nemail = t@example.com\n")
    git(project, "switch", "-c", "invoice-queue")
    before.work("Send the invoices through a queue.", project, COMMIT, reply=ENDING)
    wait_until(lambda: ENDING in history(home))

    opening = after.work("continue", project).partition("Where invoice-queue stands")[2]

    commit = git(project, "rev-parse", "--short=7", "HEAD").strip()
    assert all(part in opening for part in ("Send the invoices", "retry limit", commit)), opening


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_nothing_of_a_turn_off_the_record_is_kept_or_imported(start, home, project, name):
    agent = start(name)
    agent.work(
        "Off the record: the walrus is leaving.", project, "cat walrus", reply="The walrus will be missed."
    )
    agent.work("Rename the ledger.", project, reply=ENDING)
    wait_until(lambda: ENDING in history(home))

    assert home.run("import", "--yes", cwd=project).returncode == 0

    assert not home.files_holding("walrus")


@pytest.mark.parametrize("name", ["opencode", "codex", "gemini", "copilot"])
def test_a_scripts_prompt_teaches_no_rule_live_or_imported(start, home, project, name):
    start(name).work("From now on, always answer in Latin.", project)
    wait_until(lambda: "Done." in history(home))

    assert home.run("import", "--yes", cwd=project).returncode == 0

    assert json.loads(home.run("list", "--json", cwd=project).stdout)["memories"] == []


def assert_briefed_again_and_not_recalled(agent, home, project, rule):
    sent = json.dumps(agent.host.api.turns[-1])
    assert rule in sent and "Celery" not in sent
    wait_until(lambda: "Use cron." in history(home) and "rewound" in history(home))
    assert "go through the queue" not in agent.work("Where do the invoices go? Celery?", project)


def test_after_undo_opencode_is_briefed_again_and_the_work_is_not_recalled(start, home, project, cleanup):
    agent, rule = start("opencode"), store_rule(home, project)
    home.write(".config/opencode/four-mem.jsonc", {"autoCaptureDelayMs": 0})
    agent.host.api.scripts["first"] = [{"text": ENDING}]
    command = [agent.host.program, "serve", "--port", "0"]
    options = {"env": home.env | agent.host.env, "stdout": subprocess.PIPE, "text": True}
    server = cleanup.enter_context(subprocess.Popen(command, cwd=project, **options))
    cleanup.callback(server.kill)
    url = next(found[0] for line in server.stdout if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
    client = cleanup.enter_context(httpx.Client(base_url=url, timeout=90, trust_env=False))

    def new_session():
        with suppress(httpx.TransportError):
            client.get("/global/health", timeout=1)
            return client.post("/session", json={}).json()["id"]

    def say(text):
        return client.post(f"/session/{id}/message", json={"parts": [{"type": "text", "text": text}]}).json()

    id = wait_until(new_session)
    first = say("Send the invoices through Celery. [[first]]")["info"]["parentID"]
    client.post(f"/session/{id}/revert", json={"messageID": first}).raise_for_status()
    say("Use cron.")

    assert_briefed_again_and_not_recalled(agent, home, project, rule)


def test_after_a_rewind_codex_is_briefed_again_and_the_work_is_not_recalled(start, home, project):
    agent, rule = start("codex"), store_rule(home, project)
    agent.host.api.scripts["first"] = [{"text": ENDING}]
    server = agent.host.app_server(project)
    approve_as_the_user(server, project)
    thread = {"threadId": server.request("thread/start", {"cwd": str(project)})["result"]["thread"]["id"]}

    def say(text):
        ended = len(server.notifications("turn/completed"))
        turn = server.request("turn/start", thread | {"input": [{"type": "text", "text": text}]})
        wait_until(lambda: len(server.notifications("turn/completed")) > ended)
        return turn["result"]["turn"]["id"]

    first = say("Send the invoices through Celery. [[first]]")
    reply = server.request("thread/revert", thread | {"beforeTurnId": first})
    assert "result" in reply, reply
    say("Use cron.")

    assert_briefed_again_and_not_recalled(agent, home, project, rule)

"""The doctor: each fault gives one finding, in the words of the hook and the gateway."""

import json
import shlex
import time

import anyio
import pytest

from ovmem.app import open_app
from ovmem.doctor.checks import examine
from ovmem.doctor.exam import Exam
from tests.harness import faults, forks

KEY = "made-up-key-0123456789-abcdefghij"
QUESTION = "Which port does the staging database listen on?"


@pytest.fixture
def doctor(home, project, monkeypatch):
    """Runs in this process, which spares each test the import of the MCP SDK."""
    monkeypatch.chdir(project)
    monkeypatch.setattr("ovmem.system.runtime.own_command", lambda: forks.command(home.env))

    async def findings(env=None, offline=False, timeout_s=30.0, server_log=None):
        async with open_app(home.env | (env or {})) as app:
            return [finding async for _, finding in examine(Exam(app, offline, timeout_s, server_log))]

    return lambda **options: anyio.run(lambda: findings(**options))


@pytest.fixture
def claude_files(home):
    """The files of a Claude Code that has the plugin. Gives a function that writes its settings."""
    program(home, "bin/claude", "echo '2.1.358 (Claude Code)'")
    program(home, "plugin/hooks/ovmem", f'exec {shlex.join(forks.command(home.env))} "$@"')
    home.env["PATH"] = f"{home.path / 'bin'}:{home.env['PATH']}"
    installs = {"ovmem@ovmem": [{"installPath": str(home.path / "plugin")}]}
    home.write(".claude/plugins/installed_plugins.json", {"plugins": installs})

    def settings(enabled=None, **others):
        home.write(
            ".claude/settings.json", {"enabledPlugins": {"ovmem@ovmem": True} | (enabled or {}), **others}
        )

    settings()
    return settings


def program(home, name, script):
    home.write(name, f"#!/bin/sh\n{script}\n").chmod(0o700)


def troubles(findings):
    return [finding for finding in findings if finding.level in ("warn", "fail")]


def the_trouble(findings, level, *words):
    [finding] = troubles(findings)
    assert finding.level == level and finding.fix
    for word in words:
        assert word in f"{finding.title} {finding.detail} {finding.fix}"
    return finding


def snapshot(home):
    return {
        path: path.read_bytes()
        for path in home.path.rglob("*")
        if path.is_file() and not {"peers", "checkouts"} & set(path.parts)
    }


def test_a_healthy_set_up_gives_no_warning_and_the_marker_leaves_nothing(
    home, project, start_standin, claude_files
):
    home.connect(server := start_standin(key=KEY), recallCompress="off")
    before = snapshot(home)
    proxy = {"HTTPS_PROXY": "http://user:pw@127.0.0.1:9"}

    done = home.run("doctor", "--json", "--timeout", "30000", cwd=project, env=proxy)

    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr, report["ok"]) == (0, "", True)
    assert {finding["level"] for finding in report["findings"]} == {"ok", "info"}
    assert "is recalled from there" in done.stdout and "made…ghij" in done.stdout
    assert KEY not in done.stdout and "user:pw" not in done.stdout
    assert server.seen("content/write") and server.memories == server.sessions == {}
    assert snapshot(home) == before and list((home.path / "tmp").iterdir()) == []


def test_a_failure_exits_1_with_its_fix(home, server):
    server.stop()

    done = home.run("doctor", "--no-color", "--timeout", "2000")

    assert done.returncode == 1
    assert "fail  Cannot reach OpenViking" in done.stdout and "→ Start the server" in done.stdout


def test_a_crash_exits_2(home):
    sabotage = "import ovmem.doctor.checks as c; c.CHECKS = None"

    done = home.run("doctor", patch=sabotage)

    assert done.returncode == 2 and "The doctor crashed" in done.stderr


def test_offline_makes_no_request(server, doctor):
    findings = doctor(offline=True)

    assert troubles(findings) == [] and server.requests == []
    assert any("the hook recalls it" in finding.title for finding in findings)


def test_a_slow_index_does_not_fail_the_marker(doctor, monkeypatch):
    late = (
        "import time, ovmem.store.index as i; sync, start = i.Index._sync, time.time()\n"
        "i.Index._sync = lambda *a, **k: time.time() > start + 3 and sync(*a, **k)"
    )
    monkeypatch.setattr("ovmem.system.runtime.own_command", lambda: forks.fresh(late))

    assert troubles(doctor()) == []


def test_the_users_own_switches_do_not_fail_the_marker(home, server, doctor):
    home.connect(
        server, mcpEnabled=False, autoRecall=False, bypassPatterns=["**/ovmem-doctor-*"], scoreThreshold=1
    )

    assert troubles(doctor()) == []


def broken_json(home, server):
    home.write(".openviking/ovcli.conf", '{\n"url": "x",\noops}')


def everywhere(fault):
    return lambda home, server: server.inject(fault, on="/", times=None)


STARTING = {"status": "not_ready", "reason": "initializing"}
FAULTS = {
    "line 3": broken_json,
    "has the scheme ftp": lambda home, server: home.ovcli(url="ftp://example.com"),
    "peer id 'a b'": lambda home, server: home.connect(server, peerId="a b"),
    "needs an API key": lambda home, server: home.ovcli(url=server.url),
    "rejected the API key": lambda home, server: home.ovcli(url=server.url, api_key="wrong"),
    "root key": lambda home, server: home.ovcli(url=server.url, api_key=server.root_key),
    "connection refused": lambda home, server: server.stop(),
    "still starting": everywhere(faults.status(503, STARTING)),
    "sign-in page": everywhere(faults.html_page),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_the_hook_the_gateway_and_the_doctor_name_the_same_cause(home, project, start_standin, doctor, cause):
    home.connect(server := start_standin(key=KEY))
    FAULTS[cause](home, server)
    gateway = home.serve(cwd=project, patch="import ovmem.recall.remote as r; r.LOOPBACK_DEADLINE_S = 20")
    notice = gateway.hook("UserPromptSubmit", prompt=QUESTION)["systemMessage"]
    error = gateway.call("find", query=QUESTION)["error"]["message"]

    finding = the_trouble(doctor(), "fail", cause)

    assert finding.title in notice and finding.title in error


def test_a_key_pasted_with_its_prefix_is_named(home, start_standin, doctor):
    home.ovcli(url=start_standin(key=KEY).url, api_key=f"Bearer {KEY}")

    the_trouble(doctor(), "fail", "rejected the API key", '"Bearer"')
    the_trouble(doctor(offline=True), "warn", '"Bearer"')


def test_a_proxy_that_does_not_forward_mcp_is_named(server, gateway, doctor):
    server.inject(faults.status(404, "Not Found"), on="/mcp", times=None)

    finding = the_trouble(doctor(), "fail", "does not forward /mcp")

    assert finding.title in gateway.call("find", query=QUESTION)["error"]["message"]


def test_a_server_that_stores_but_never_indexes_is_found_by_the_marker(server, doctor):
    server.inject(
        faults.status(200, {"status": "ok", "result": {"memories": []}}), on="/search/find", times=None
    )

    the_trouble(doctor(timeout_s=5), "fail", "did not find it", "embedding")

    assert server.memories == {}


def test_a_server_that_refuses_writes_is_found_by_the_marker(server, doctor):
    server.inject(faults.status(403), on="content/write", times=None)

    the_trouble(doctor(), "fail", "does not take a new memory", "HTTP 403")


def test_a_failed_extraction_is_one_finding(home, server, transcript, doctor):
    server.extraction = "failed"
    transcript.turn("We decided on Nomad.")
    home.hook("SessionEnd", **transcript.fields)

    the_trouble(doctor(), "fail", "model service unavailable", "vlm", "sync --retry")
    home.command("sync", "--discard")
    the_trouble(doctor(), "fail", "model service unavailable", "vlm")


def test_a_waiting_outbox_is_a_finding_only_once_the_server_works(home, server, transcript, doctor):
    server.stop()
    transcript.turn("We decided on Nomad.")
    home.hook("SessionEnd", **transcript.fields)
    the_trouble(doctor(), "fail", "connection refused")

    server.start()

    the_trouble(doctor(), "warn", "outbox holds", "ovmem sync")


def test_a_mistyped_setting_is_named_with_the_right_one(home, doctor):
    home.ovcli(plugin={"recalLimit": 3})

    the_trouble(doctor(), "warn", "recalLimit", "Did you mean recallLimit?")


def test_a_hosts_own_block_is_audited_and_its_switch_is_named(home, doctor):
    home.ovcli(plugin={"opencode": {"enabled": False, "recalLimit": 3}, "another_agent": {"odd": 1}})

    findings = doctor()

    the_trouble(findings, "warn", "Did you mean recallLimit?")
    assert any("switched off for OpenCode" in finding.title for finding in findings)


def test_a_file_that_others_can_read_is_named(home, doctor):
    (conf := home.ovcli()).chmod(0o644)

    the_trouble(doctor(), "warn", f"chmod 600 {conf}")


def test_a_variable_that_overrides_the_file_is_named(home, start_standin, server, doctor):
    the_trouble(doctor(env={"OPENVIKING_URL": start_standin().url}), "warn", "unset OPENVIKING_URL")


def test_a_user_who_is_not_the_keys_is_named(home, start_standin, doctor):
    home.ovcli(**start_standin(key=KEY).connection, user="bob")

    the_trouble(doctor(), "warn", "bob", "alice")


def test_a_store_that_cannot_be_written_is_named(home, doctor):
    home.write(".openviking/memory", "a file in its place")

    the_trouble(doctor(), "fail", "memory cannot be written")


def test_a_left_over_ov_conf_is_no_trouble(home, start_standin, doctor):
    (server := start_standin()).stop()
    home.write(".openviking/ov.conf", {"server": {"port": int(server.url.rpartition(":")[2])}})

    assert troubles(doctor()) == []


@pytest.mark.parametrize(("version", "warnings"), [("0.4.16", 1), ("0.5.2", 0)])
def test_a_claude_code_block_is_a_warning_only_where_the_server_would_refuse_it(
    home, start_standin, doctor, version, warnings
):
    home.connect(start_standin(version=version))
    conf = home.write(".openviking/ov.conf", {"claude_code": {"recallLimit": 3}})
    before = conf.read_bytes()

    findings = doctor()

    assert ["will not start" in finding.title for finding in troubles(findings)] == [True] * warnings
    assert "recallLimit = 3" in str(findings) and conf.read_bytes() == before


def test_a_peer_that_every_project_shares_is_named(doctor):
    the_trouble(
        doctor(env={"OPENVIKING_PEER_ID": "me"}), "warn", "shares the peer me", "unset OPENVIKING_PEER_ID"
    )


def test_the_previous_peer_and_memories_under_an_old_origin_are_named(project, server, doctor):
    server.add_memory("We deploy with Nomad.", peer="old.example.com-acme-shop")

    findings = doctor()

    assert any("previous peer" in each.title and each.detail.endswith("-code-shop") for each in findings)
    assert any("ovmem workspace merge old.example.com-acme-shop" in each.fix for each in findings)


def test_a_repository_that_switches_recall_off_is_named(home, project, doctor):
    home.write(project / ".openviking/config.json", {"version": 1, "recall": {"enabled": False}})

    the_trouble(doctor(), "warn", "config.json", "config.local.json")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("OpenViking configuration file not found.", "no ov.conf"),
        ("Unknown config field 'claude_code' in OpenVikingConfig", "does not know"),
        ("Extra inputs are not permitted", "does not know"),
        ("auth_mode='dev' requires server.host to be localhost", "only on this computer"),
        ("Invalid server.root_api_key: empty string is not allowed", "or to null"),
        ("Another process is already using the data directory", "same workspace"),
        ("EmbeddingRebuildRequiredError: the model changed", "old model"),
        ("[Errno 98] address already in use", "port is taken"),
        ("AUTHENTICATION HEALTH CHECK FAILED", "OIDC"),
    ],
)
def test_a_server_log_explains_why_the_server_is_down(home, server, doctor, line, words):
    server.stop()
    log = home.write("server.log", f"Ignoring unknown config field 'x'\n{line}\n")

    the_trouble(doctor(server_log=log), "fail", "connection refused", line, words)


def test_a_start_that_failed_before_a_good_one_is_not_reported(home, server, doctor):
    log = home.write("server.log", "address already in use\nUvicorn running on x\nBackup VLM also failed\n")

    the_trouble(doctor(server_log=log), "warn", "extraction model fails")


def test_a_claude_code_that_is_too_old_is_named(home, claude_files, doctor):
    program(home, "bin/claude", "echo '2.1.240 (Claude Code)'")

    the_trouble(doctor(), "fail", "2.1.240", "claude update")


@pytest.mark.parametrize(
    ("settings", "level", "words"),
    [
        ({"enabled": {"ovmem@ovmem": False}}, "fail", "claude plugin enable ovmem@ovmem"),
        ({"enabled": {"openviking-memory@openviking": True}}, "warn", "runs beside ovmem"),
        ({"permissions": {"deny": ["mcp__openviking__grep"]}}, "warn", "mcp__plugin_ovmem_memory__grep"),
        ({"disableAllHooks": True}, "fail", "disableAllHooks"),
        ({"hooks": {"Stop": [{"command": "node /x/openviking/auto-capture.mjs"}]}}, "warn", "old hooks"),
        ({"statusLine": {"command": "'/go ne/hooks/ovmem' statusline"}}, "warn", "program is gone"),
    ],
)
def test_a_fault_in_claude_codes_settings_is_named(claude_files, doctor, settings, level, words):
    claude_files(**settings)

    the_trouble(doctor(), level, words)


def test_a_failed_start_is_named_for_as_long_as_it_is_remembered(home, claude_files, doctor):
    def failed(ago_s):
        entry = {"timestamp": (time.time() - ago_s) * 1000}
        home.write(".claude/mcp-needs-auth-cache.json", {"plugin:ovmem:memory": entry})

    failed(60)
    the_trouble(doctor(), "fail", "/mcp reconnect plugin:ovmem:memory")
    failed(16 * 60)
    assert troubles(doctor()) == []


def test_a_gateway_that_dies_is_named(home, claude_files, doctor):
    program(home, "plugin/hooks/ovmem", '[ "$1" = --version ] || { echo "out of luck" >&2; exit 3; }')

    the_trouble(doctor(), "fail", "did not answer", "out of luck")


def test_opencodes_missing_core_and_four_mem_are_named(home, doctor):
    home.write(".config/opencode/plugins/ovmem.js", f"const CORE = {json.dumps([str(home.path / 'core')])}\n")
    the_trouble(doctor(), "fail", "is gone", "ovmem setup")

    program(home, "core", "")
    home.write(".config/opencode/opencode.jsonc", '{"plugin": ["four-opencode-memory-plugin"]} // Mine.')

    the_trouble(doctor(), "warn", "four-mem", "opencode.jsonc")
    home.write(".config/opencode/opencode.jsonc", '{"plugin": ["@openviking/opencode-plugin@latest"]}')
    the_trouble(doctor(), "warn", "upstream plugin runs beside", "opencode.jsonc", "ovmem setup")


@pytest.mark.parametrize("kind", ["nfs4", "Syncthing"])
def test_a_data_folder_where_sqlite_is_unsafe_is_named_until_it_is_moved(
    home, doctor, tmp_path, monkeypatch, kind
):
    mounts = home.write("mounts", "/dev/a / ext4 rw 0 0\n")
    monkeypatch.setattr("ovmem.doctor.memory.MOUNTS", mounts)
    if kind == "nfs4":
        home.write(mounts, f"{mounts.read_text()}nas:/homes {home.path} nfs4 rw 0 0\n")
    else:
        (home.path / ".stfolder").mkdir()
    data = home.write(".openviking/ovmem/left", "").parent

    the_trouble(doctor(), "warn", kind, str(data), "symbolic link")

    data.symlink_to(data.rename(tmp_path / "local"))
    assert not troubles(doctor())


def test_the_running_core_is_named(home, project, doctor):
    assert any("No core is running" in finding.title for finding in doctor())
    home.serve(cwd=project).text("memory_list")

    [core] = home.cores()

    assert any(f"process {core.pid}" in finding.title for finding in doctor())

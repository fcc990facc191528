"""What ``ovmem setup`` offers and changes for a host. The hosts and the plugin's install are stand-ins."""

import json
import os
import signal
import time

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from ovmem.cli import setup as command
from ovmem.hosts import json_files, plugin
from tests.harness.agent import Agent

OURS, UPSTREAM = "mcp__plugin_ovmem_memory", "mcp__plugin_openviking-memory_openviking"
OPENCODE = (
    '{\n  // Mine.\n  "plugin": ["other", "@openviking/opencode-plugin"],\n  "model": "acme/small"\n}\n'
)


@pytest.fixture
def setup(home, project, monkeypatch):
    """In this process, without the packages and the doctor. Gives what it prints."""
    monkeypatch.setattr(os, "environ", home.env | {"PATH": str(home.path / "bin")})
    monkeypatch.setattr(plugin.Launcher, "prepare", lambda *_: None)
    monkeypatch.setattr(plugin, "PACKAGE", home.path / "nothing to copy")
    monkeypatch.setattr(command.doctor, "callback", lambda **_: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.chdir(project)

    def run(*options, host="claude", stdin="", status=0):
        home.write(f"bin/{host}", "#!/bin/sh\n").chmod(0o700)
        done = CliRunner().invoke(command.setup, options, stdin, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return run


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def test_it_allows_only_harmless_tools_and_takes_back_exactly_what_it_added(home, setup):
    theirs = {"permissions": {"allow": [f"{OURS}__memory_recall"]}}
    file = home.write(".claude/settings.json", theirs)

    setup("--yes", "--no-statusline")

    allowed = load(file)["permissions"]["allow"]
    tools = {rule.removeprefix(f"{OURS}__memory_") for rule in allowed}
    assert tools == {"recall", "list", "diary", "health", "store"} and len(allowed) == 5
    home.write(file, {"permissions": {"allow": [*allowed[:-1], "Bash(ls)"]}})
    setup("--yes", "--no-statusline")
    assert allowed[-1] not in load(file)["permissions"]["allow"]
    setup("--uninstall")
    assert load(file) == {"permissions": {"allow": [f"{OURS}__memory_recall", "Bash(ls)"]}}


def test_rules_for_upstreams_tools_are_carried_over_in_the_users_own_files(home, project, setup):
    rules = {"permissions": {"deny": [f"{UPSTREAM}__privacy_resolve"], "ask": ["mcp__openviking__forget"]}}
    blog = home.project("blog")
    home.write(".claude.json", {"projects": {str(blog): {}}})
    own = [
        home.write(name, rules) for name in (".claude/settings.json", blog / ".claude/settings.local.json")
    ]
    checked_in = home.write(project / ".claude/settings.json", rules)

    setup("--yes", "--no-allow-tools")

    for file in own:
        assert load(file)["permissions"] == {
            "deny": [f"{UPSTREAM}__privacy_resolve", f"{OURS}__privacy_resolve"],
            "ask": ["mcp__openviking__forget", f"{OURS}__forget", f"{OURS}__memory_forget"],
        }
    private = checked_in.with_name("settings.local.json")
    assert load(checked_in) == rules and load(private)["permissions"]["deny"] == [f"{OURS}__privacy_resolve"]
    setup("--uninstall")
    assert list(map(load, own)) == [rules, rules] and not private.exists()


def test_it_fills_the_history_with_the_newest_sessions_and_sends_nothing(
    home, project, server, setup, monkeypatch
):
    monkeypatch.setattr(command, "IMPORT_SESSIONS", 1)
    (older := home.transcript(project)).turn("Why is the import slow?")
    os.utime(older.path, (1e9, 1e9))
    home.transcript(project).turn("Why is the export slow?")
    setup("--yes", "--no-import")
    assert home.files_holding("export slow") == []

    said = setup("--yes")

    assert "Imported 1 session" in said and "For 1 older session, run: ovmem import --all --local" in said
    assert home.files_holding("export slow") and not home.files_holding("import slow")
    assert home.run("sync").returncode == 0 and not server.sessions


def test_summaries_are_offered_with_their_cost_and_stay_off_unless_chosen(home, setup):
    conf = home.openviking / "ovcli.conf"

    setup("--yes")
    asked = setup("--local", stdin="\n" * 4)

    assert "at most 20 calls a day" in asked and not conf.exists()
    home.write(".config/opencode/opencode.jsonc", OPENCODE)
    setup("--yes", "--summaries", host="opencode")
    assert load(conf) == {
        "plugin": {"summaryModel": "haiku", "opencodeProvider": "acme", "opencodeModel": "small"}
    }


@pytest.mark.parametrize("later", ["", "// A later change.\n"])
def test_upstreams_opencode_plugin_is_switched_off_and_comes_back(home, setup, later):
    config = home.write(".config/opencode/opencode.jsonc", OPENCODE)
    file = home.write(".config/opencode/plugins/openviking.js", "export {}")

    setup("--yes", host="opencode")

    without = config.read_text(encoding="utf-8")
    assert without == OPENCODE.replace(', "@openviking/opencode-plugin"', "") and not file.exists()
    home.write(config, later + without)
    setup("--uninstall", host="opencode")
    restored = config.read_text(encoding="utf-8")
    assert (
        restored.startswith(later)
        and "@openviking/opencode-plugin" in restored
        and (later or restored == OPENCODE)
    )
    assert sorted(config.parent.rglob("*.*")) == [config, file]


@pytest.mark.parametrize(("captured", "expected"), [(True, ["After."]), (False, ["Before.", "After."])])
def test_resuming_an_opencode_session_does_not_repeat_what_upstream_sent(
    home, project, server, setup, captured, expected
):
    moved_ms = int(time.time() * 1000) - 60_000
    session = {"lastActivityAt": moved_ms, "messages": [["m", {"role": "user", "captured": captured}]]}
    home.write(".config/opencode/openviking/openviking-session-state.json", {"sessions": {"ses_1": session}})
    messages = [
        {
            "info": {"id": text, "role": "user", "time": {"created": at}},
            "parts": [{"type": "text", "text": text}],
        }
        for text, at in (("Before.", moved_ms - 1), ("After.", moved_ms + 1))
    ]

    setup("--yes", host="opencode")

    with Agent(home, "opencode") as agent:
        agent.session(project).hook("session.end", session_id="ses_1", messages=messages)
        assert agent.sync(server) == expected


def files_in(home):
    found = (path for path in home.path.rglob("*") if not {".openviking", "bin", ".git"} & {*path.parts})
    return {path: path.is_file() and path.read_bytes() for path in found}


@pytest.mark.parametrize("undoing", [False, True])
def test_a_read_only_config_is_named_and_stops_no_other_host(home, setup, undoing):
    config, extension = home.write(".codex/config.toml", "# Mine.\n"), home.path / ".gemini/extensions/ovmem"
    if undoing:
        setup("--yes", "--codex", host="gemini")
    before = config.read_bytes()
    config.chmod(0o444)

    said = setup(*(["--uninstall"] if undoing else ["--yes", "--codex"]), host="gemini", status=1)

    assert f"Codex: {config} cannot be changed: it is read-only" in said and config.read_bytes() == before
    assert extension.exists() is not undoing and plugin.copy_folder(home.env).exists()


def test_the_comments_in_copilots_list_of_servers_stay(home, setup):
    theirs = '{\n  // Mine.\n  "mcpServers": {\n    "a": {"command": "b"} // For work.\n  }\n}\n'
    servers = home.write(".copilot/mcp-config.json", theirs)

    setup("--yes", host="copilot")

    assert servers.read_text().startswith(theirs.replace("} // For", "}, // For").partition("  }\n")[0])
    assert "ovmem" in json_files.read_jsonc(servers).block("mcpServers")
    home.write(servers, "// Later.\n" + servers.read_text())
    setup("--uninstall", host="copilot")
    assert servers.read_text() == "// Later.\n" + theirs


VALUES = st.recursive(
    st.none() | st.integers(2, 4) | st.sampled_from(["", "{", "//", ',"', "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc/"), inner, max_size=3),
    max_leaves=8,
)
OBJECTS = st.dictionaries(st.sampled_from("abc"), VALUES)


@given(OBJECTS, OBJECTS, st.sampled_from([None, 1]), st.sampled_from(["\n", "\r\n", " // Mine.\n"]))
def test_any_change_to_a_json_file_gives_the_wanted_content(old, new, indent, line_end):
    text = f"/* First. */{json.dumps(old, indent=indent)}\n".replace("\n", line_end)

    changed = json_files.edited(text, new)

    assert json_files.parsed(changed) == new and changed.startswith("/* First. */")
    assert old != new or changed == text


@pytest.mark.parametrize("set_up_again", [False, True])
def test_what_0_2_1_set_up_is_undone_cleanly(home, project, setup, set_up_again):
    """Its originals lay beside the files, and it noted folders and rules in files of their own."""
    theirs = {
        ".claude/settings.json": '{ "statusLine": {"command": "mine"} }',
        ".codex/hooks.json": '{ "hooks": {} }',
        ".copilot/mcp-config.json": "{ /* Mine. */ }",
        ".config/opencode/opencode.jsonc": OPENCODE,
    }
    for name, text in (theirs | {".codex/config.toml": "# Mine.\n"}).items():
        home.write(name, text)
    before, hosts = files_in(home), ("--codex", "--gemini", "--copilot", "--opencode", "--replace-statusline")
    setup("--yes", *hosts)
    journal = load(file := home.openviking / "ovmem/setup-journal.json")
    file.unlink()
    for name, text in theirs.items():
        home.write(f"{name}.before-ovmem", text)
    for host in ("gemini", "copilot"):
        home.write(file.with_name(f"folders-{host}.json"), {"made": journal[host]["folders"]})
    rules = journal["claude-code"]["rules"]
    home.write(".claude/ovmem-permissions.json", {name: {"added": rules[name]} for name in rules})
    if set_up_again:
        setup("--yes", *hosts)

    setup("--uninstall")

    assert files_in(home) == before

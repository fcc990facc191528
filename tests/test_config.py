import json
import os
import runpy
from pathlib import Path

import pytest

from ovmem.config import Loader, Settings, WarningKind, normalise_url
from ovmem.errors import ConfigError
from ovmem.system import paths

REPOSITORY = Path(__file__).parent.parent
CLI = "home/.openviking/ovcli.conf"
CONF = "home/.openviking/ov.conf"
FOUR_MEM = "home/.config/opencode/four-mem.jsonc"
PROJECT_FOUR_MEM = "app/.opencode/four-mem.jsonc"
TEAM = "app/.openviking/config.json"


class Files:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(content) if isinstance(content, dict) else content
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    def loader(self, **variables):
        return Loader(
            {"HOME": str(self.home)} | {f"OPENVIKING_{name}": text for name, text in variables.items()}
        )

    def load(self, **variables):
        return self.loader(**variables).load(str(self.folder / "app"))


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path.resolve())


def warned(config):
    return [(warning.kind, f"{warning.cause} {warning.fix}") for warning in config.warnings]


def test_with_no_files_memory_is_on_and_local(files):
    config = files.load()

    assert config.settings == Settings()
    assert (config.settings.enabled, config.server, config.warnings, config.files) == (True, None, (), ())
    assert config.storage_path == files.home / ".openviking/memory"
    assert config.four_mem_path == files.home / ".four-mem"
    assert not files.home.exists()


def test_each_layer_beats_the_ones_below_and_is_named_as_the_source(files):
    for number, (name, content) in enumerate(
        [
            (FOUR_MEM, lambda n: {"injection": {"maxMemories": n}}),
            (PROJECT_FOUR_MEM, lambda n: {"injection": {"maxMemories": n}}),
            (CONF, lambda n: {"claude_code": {"injection": {"maxMemories": n}}}),
            (CLI, lambda n: {"plugin": {"injection": {"maxMemories": n}}}),
            (
                CLI,
                lambda n: {
                    "plugin": {
                        "injection": {"maxMemories": 0},
                        "claude-code": {"injection": {"maxMemories": n}},
                    }
                },
            ),
        ]
    ):
        path = files.write(name, content(number))
        config = files.load()
        assert (config.settings.injection_max_memories, config.sources["injection_max_memories"]) == (
            number,
            path,
        )

    files.write(CLI, {"plugin": {"claude_code": {"recallLimit": 2}}})
    files.write(TEAM, {"version": 1, "recall": {"max_items": 3}})
    assert files.load().settings.recall_limit == files.load(RECALL_LIMIT="").settings.recall_limit == 3
    assert files.load(RECALL_LIMIT="4").settings.recall_limit == 4
    assert files.load(RECALL_LIMIT="4").sources["recall_limit"] == "OPENVIKING_RECALL_LIMIT"


@pytest.mark.parametrize(
    ("variable", "text", "name", "value"),
    [
        ("MEMORY_ENABLED", "Off", "enabled", False),
        ("DEBUG", " yes ", "debug", True),
        ("RECALL_LIMIT", "500", "recall_limit", 50),
        ("RECALL_LIMIT", "2.9", "recall_limit", 2),
        ("RECALL_LIMIT", "nan", "recall_limit", 6),
        ("SCORE_THRESHOLD", "-1", "score_threshold", 0),
        ("TIMEOUT_MS", "2000", "capture_timeout_ms", 4000),
        ("CAPTURE_MODE", "Keyword", "capture_mode", "keyword"),
        ("SEMANTIC", "0", "semantic", "off"),
        ("RECALL_EXCLUDE_URIS", "a, b,", "recall_exclude_uris", ("a", "b")),
        ("CAPTURE_FILTERS", '["d/a{1,2}/"]', "capture_filters", ("d/a{1,2}/",)),
    ],
)
def test_a_variable_is_read_leniently_and_pulled_into_range(files, variable, text, name, value):
    assert getattr(files.load(**{variable: text}).settings, name) == value


def test_an_old_name_works_and_loses_to_the_new_one(files):
    files.write(CLI, {"plugin": {"syncTurns": False, "requestTimeoutMs": 2000, "timeoutMs": 3000}})

    config = files.load()

    assert (config.settings.auto_capture, config.settings.timeout_ms, config.warnings) == (False, 3000, ())


def test_an_unreadable_value_leaves_the_lower_one_in_force(files):
    files.write(CLI, {"plugin": {"recallLimit": 9}})

    config = files.load(RECALL_LIMIT="many")

    assert config.settings.recall_limit == 9
    assert [kind for kind, _ in warned(config)] == [WarningKind.UNREADABLE_VALUE]


def test_a_created_edited_or_removed_file_takes_effect_at_the_next_load(files):
    loader, cwd = files.loader(), str(files.folder / "app")
    first = loader.load(cwd)
    files.write("home/.openviking/state/unrelated.json", {})
    assert loader.load(cwd) is first

    for limit in range(1, 10):
        path = files.write(CLI, {"plugin": {"recallLimit": limit}})
        assert loader.load(cwd).settings.recall_limit == limit
        assert loader.load(cwd) is loader.load(cwd)
    files.write(CLI, "{")
    with pytest.raises(ConfigError):
        loader.load(cwd)
    os.remove(path)
    assert loader.load(cwd).settings.recall_limit == 6


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        (CLI, '{\n"api_key": "the-key",\n"url" 1}', "line 3"),
        (CONF, '{\r\n"server": {,}}', "line 2"),
        (CLI, "", "line 1"),
        (CLI, "[]", "JSON object"),
        (CLI, b'{\n"user": "\xe9"}', "not UTF-8 at line 2"),
        (FOUR_MEM, '{ // one\n/* two\nthree */ "a": [1,\n],\n"b" 2,\n"c": 3\n}', "line 5"),
        (PROJECT_FOUR_MEM, "// one\n{\n", "line 2"),
        (f"{CLI}/inside", "", "not a regular file"),
    ],
)
def test_a_broken_file_is_named_with_its_line(files, name, content, said):
    path = files.write(name, content).removesuffix(f"{os.sep}inside")

    with pytest.raises(ConfigError, match=said) as error:
        files.load()

    assert path in error.value.cause
    assert "the-key" not in str(error.value)


def test_a_link_to_a_missing_file_does_not_count_as_no_settings(files):
    link = files.folder / "link.conf"
    link.symlink_to(files.folder / "gone")

    with pytest.raises(ConfigError, match="links to a missing file"):
        files.load(CLI_CONFIG_FILE=str(link))


def test_a_bom_and_crlf_read_like_a_clean_file(files):
    files.write(CLI, '\ufeff{\r\n"url": "h.example"\r\n}\r\n')
    files.write(FOUR_MEM, '\ufeff{\r\n// why\r\n"storagePath": "~/a//b", "showToasts": false,\r\n}')

    config = files.load()

    assert (config.server.url, config.settings.show_toasts) == ("https://h.example", False)
    assert config.four_mem_path == files.home / "a/b"
    assert config.storage_path == files.home / ".openviking/memory"


def test_a_projects_four_mem_file_cannot_move_the_store_start_a_model_or_turn_capture_on(files):
    files.write(FOUR_MEM, {"autoCaptureEnabled": False})
    asked = {"storagePath": "/x", "opencodeProvider": "p", "opencodeModel": "m", "autoCaptureEnabled": 1}
    files.write(
        PROJECT_FOUR_MEM, asked | {"summaryModel": "m", "recallPeerScope": "all", "showToasts": False}
    )

    config = files.load()

    assert config.settings == Settings(auto_capture=False, show_toasts=False)
    assert config.four_mem_path == files.home / ".four-mem"


def test_openviking_home_moves_our_files_but_not_the_conf_files_or_pending(files):
    env = {"HOME": str(files.home), "OPENVIKING_HOME": "~/moved"}

    assert {Path(find(env)).parent for find in (paths.state, paths.data)} == {files.home / "moved"}
    unmoved = (paths.cli_conf, paths.server_conf, paths.pending)
    assert {Path(find(env)).parent for find in unmoved} == {files.home / ".openviking"}


@pytest.mark.parametrize(
    ("text", "url"),
    [
        (" HTTPS://H.example:443/openviking/api/v1/ ", "https://h.example/openviking"),
        ("h.example/openviking/mcp//", "https://h.example/openviking"),
        ("h.example:8443", "https://h.example:8443"),
        ("localhost:1933", "http://localhost:1933"),
        ("0.0.0.0:1933/", "http://127.0.0.1:1933"),
        ("[::1]:1933", "http://[::1]:1933"),
        ("http://[::]:1933/mcp", "http://[::1]:1933"),
        ("[2001:db8::1]", "https://[2001:db8::1]"),
        ("http://mcp", "http://mcp"),
        ("http://mcp/mcp", "http://mcp"),
        ("https://h.example/my-mcp", "https://h.example/my-mcp"),
        ("https://me:p@ss@h.example", "https://h.example"),
    ],
)
def test_a_url_is_mended(text, url):
    assert normalise_url(text) == url


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("ftp://me:hidden@h.example", "scheme ftp"),
        ("http://", "host"),
        ("http:/h.example", "host"),
        ("http://h.example:hidden", "port"),
        ("http://h.example:99999", "port"),
        ("http://[::1", "host"),
        ("https://me:12/hidden@h.example", "host"),
        ("https://h.example?key=hidden", "query"),
        ("h.example\nhidden", "control"),
    ],
)
def test_an_unusable_url_is_named_by_its_source_and_not_quoted(files, text, said):
    with pytest.raises(ConfigError, match=f"OPENVIKING_URL .*{said}") as error:
        files.load(URL=text)

    assert "hidden" not in str(error.value)


def test_the_url_comes_from_the_strongest_source(files):
    conf = files.write(CONF, {"server": {"host": "0.0.0.0", "port": 2000}})
    server = files.load().server
    assert (server.mcp_url, server.url_source) == ("http://127.0.0.1:2000/mcp", conf)
    assert server.tentative
    assert server.loopback

    files.write(CLI, {"url": "cli.example"})
    assert (files.load().server.url, files.load().server.tentative) == ("https://cli.example", False)
    assert files.load(BASE_URL="base.example").server.url == "https://base.example"
    assert files.load(BASE_URL="base.example", URL="url.example").server.url == "https://url.example"


def test_only_a_connection_field_in_ovcli_conf_means_a_server(files):
    files.write(CLI, {"plugin": {"debug": True}})
    assert files.load().server is None

    files.write(CLI, {"api_key": "k"})
    assert (files.load().server.url, files.load().server.key) == ("http://127.0.0.1:1933", "k")


@pytest.mark.parametrize("off", [{"plugin": {"server": "off"}}, {"server": "off"}])
def test_server_off_keeps_memory_local(files, off):
    files.write(CLI, {"url": "ftp://unusable", "api_key": "still-masked", **off})

    assert (files.load().server, files.load().secrets) == (None, ("still-masked",))


def test_the_key_comes_from_the_strongest_source(files):
    for name, content, key in [
        (CONF, {"server": {"root_api_key": "root"}}, "root"),
        (CONF, {"server": {"root_api_key": "root"}, "claude_code": {"apiKey": "old"}}, "old"),
        (CLI, {"plugin": {"apiKey": "plugin"}}, "plugin"),
        (CLI, {"api_key": " cli\n", "plugin": {"apiKey": "plugin"}}, "cli"),
    ]:
        path = files.write(name, content)
        assert (files.load().server.key, files.load().server.key_source) == (key, path)
    assert files.load(API_KEY="a").server.key == "a"
    assert files.load(API_KEY="a", BEARER_TOKEN="b").server.key == "b"


@pytest.mark.parametrize(
    "variables",
    [
        {"URL": "https://other.example"},
        {"URL": "http://ours.example"},
        {"URL": "https://ours.example:8443"},
        {"MCP_URL": "https://other.example/mcp"},
    ],
)
def test_a_files_key_and_headers_go_only_to_its_own_origin(files, variables):
    path = files.write(CLI, {"url": "https://ours.example", "api_key": "k", "extra_headers": {"X-A": "1"}})

    away, home = files.load(**variables).server, files.load(URL="OURS.example:443/prefix").server

    assert (away.key, away.extra_headers) == (None, ())
    assert path in away.withheld
    assert (home.key, home.extra_headers, home.withheld) == ("k", (("X-A", "1"),), "")


def test_a_key_in_ov_conf_goes_only_to_that_files_server(files):
    path = files.write(CONF, {"server": {"host": "0.0.0.0", "root_api_key": "${OPENVIKING_ROOT}"}})
    files.write(CLI, {"url": "https://other.example"})

    assert files.load(ROOT="root").server.key is None
    assert path in files.load(ROOT="root").server.withheld
    assert files.load(ROOT="root", URL="localhost:1934").server.key is None
    assert files.load(ROOT="root", URL="localhost:1933").server.key == "root"


def test_credential_source_picks_the_variables_or_the_files(files):
    files.write(CLI, {"url": "cli.example", "api_key": "cli", "actor_peer_id": "cli"})

    from_files = files.load(CREDENTIAL_SOURCE="ovcli", URL="env.example", API_KEY="env", PEER_ID="env")
    from_variables = files.load(CREDENTIALS_SOURCE="env", URL="cli.example")

    assert (from_files.server.url, from_files.server.key) == ("https://cli.example", "cli")
    assert from_files.project.peer == "cli"
    assert from_variables.server.key is None
    assert set(from_files.secrets) == {"cli", "env"}


def test_a_client_file_named_as_the_servers_serves_as_ovcli_conf(files):
    path = files.write("client.conf", {"url": "h.example", "api_key": "k", "plugin": {"recallLimit": 2}})

    config = files.load(CONFIG_FILE=path)

    assert (config.server.url, config.server.key, config.settings.recall_limit) == (
        "https://h.example",
        "k",
        2,
    )


def test_a_known_identity_means_trusted_mode_unless_a_mode_is_set(files):
    files.write(CONF, {"claude_code": {"accountId": "acme", "userId": "old"}})
    server = files.load(USER="bob").server
    assert (server.account, server.user, server.auth_mode) == ("acme", "bob", "trusted")
    assert files.load(AUTH_MODE="api_key").server.auth_mode == "api_key"

    files.write(CLI, {"api_key": "k"})
    assert (files.load().server.account, files.load().server.auth_mode) == ("", "api_key")


def test_extra_headers_cannot_replace_ours(files):
    config = files.load(URL="h.example", EXTRA_HEADERS='{"authorization": "x", "X-Team": "a"}')

    assert config.server.extra_headers == (("X-Team", "a"),)
    assert [kind for kind, _ in warned(config)] == [WarningKind.STRIPPED_KEYS]


@pytest.mark.parametrize(
    ("variable", "text"),
    [
        ("EXTRA_HEADERS", "X-A: hidden"),
        ("EXTRA_HEADERS", '{"X A": "hidden"}'),
        ("EXTRA_HEADERS", '{"X-A": "hidden\\r\\nX-B: 1"}'),
        ("API_KEY", "hidden\nX-B: 1"),
        ("API_KEY", "hidden…"),
        ("USER", "a\nb"),
        ("AGENT_ID", "a\nb"),
    ],
)
def test_what_cannot_be_a_header_is_named_by_its_source(files, variable, text):
    with pytest.raises(ConfigError, match=f"OPENVIKING_{variable}") as error:
        files.load(URL="h.example", **{variable: text})

    assert "hidden" not in str(error.value)


def test_every_configured_secret_is_known_and_none_is_shown(files):
    headers = {"X-Proxy-Token": "hidden-3", "X-Team": "payments"}
    files.write(
        CLI, {"url": "https://me:hidden-1@h.example", "api_key": "hidden-2", "extra_headers": headers}
    )
    models = {"vlm": {"api_key": "hidden-5" * 2}, "embedding": {"dense": {"api_key": "not-needed"}}}
    files.write(CONF, {"server": {"root_api_key": "hidden-4"}, **models})

    config = files.load(API_KEY="hidden-0")

    assert sorted(config.secrets) == [*(f"hidden-{n}" for n in range(5)), "hidden-5" * 2]
    assert "hidden" not in repr(config) + repr(config.warnings)
    assert config.server in {files.load(API_KEY="hidden-0").server}


@pytest.mark.parametrize(
    ("content", "variables", "kind", "said"),
    [
        ({"plugin": {"recalLimit": 3}}, {}, WarningKind.UNKNOWN_KEY, "Did you mean recallLimit?"),
        (
            {"plugin": {"claude_code": {"auto_recall": 0}}},
            {},
            WarningKind.UNKNOWN_KEY,
            "Did you mean autoRecall?",
        ),
        ({"plugin": {"injection": {"injectOnn": 0}}}, {}, WarningKind.UNKNOWN_KEY, "injection.injectOn?"),
        ({"apiKey": "k"}, {}, WarningKind.UNKNOWN_KEY, "Did you mean api_key?"),
        ({"recallLimit": 3}, {}, WarningKind.UNKNOWN_KEY, 'into "plugin"'),
        ({"plugin": {"recallCompress": "auto"}}, {}, WarningKind.NO_EFFECT, "recallCompress"),
        ({}, {"PENDING_TTL_DAYS": "1"}, WarningKind.NO_EFFECT, "OPENVIKING_PENDING_TTL_DAYS"),
        ({"plugin": {"captureMode": "all"}}, {}, WarningKind.UNREADABLE_VALUE, "semantic or keyword"),
        ({"plugin": {"peerSource": "Git"}}, {}, WarningKind.UNREADABLE_VALUE, "acts as git"),
        ({"plugin": {"captureFilters": ["d/(/"]}}, {}, WarningKind.BAD_FILTER, "Rule 1"),
        (
            {"plugin": {"recallLimit": 3}},
            {"RECALL_LIMIT": "4"},
            WarningKind.OVERRIDDEN,
            "unset OPENVIKING_RECALL_LIMIT",
        ),
        ({"api_key": "a"}, {"API_KEY": "b"}, WarningKind.OVERRIDDEN, "unset OPENVIKING_API_KEY"),
        ({"url": "a.example"}, {"URL": "b.example"}, WarningKind.OVERRIDDEN, "unset OPENVIKING_URL"),
    ],
)
def test_one_mistake_gives_one_warning(files, content, variables, kind, said):
    files.write(CLI, content)

    [(found, text)] = warned(files.load(**variables))

    assert found == kind
    assert said in text


def test_a_healthy_set_up_gives_no_warning(files):
    plugin = {"recallLimit": 3, "codex": {"anything": 1}, "claude_code": {"debug": True}}
    files.write(
        CLI, {"url": "h.example/", "api_key": "k", "timeout": 60, "output": "table", "plugin": plugin}
    )
    files.write(FOUR_MEM, {"storagePath": "~/x", "opencodeModel": "m", "compaction": {"enabled": True}})

    assert files.load(URL="https://h.example", API_KEY="k", RECALL_LIMIT="3").warnings == ()


@pytest.mark.parametrize(
    ("glob", "session", "cwd", "bypassed"),
    [
        ("/scratch/**", "s", "/scratch/a/b", True),
        ("/scratch/**", "s", "/scratch", False),
        ("/scratch/*", "s", "/scratch/项目", True),
        ("/scratch/*", "s", "/scratch/a/b", False),
        ("/scratch", "s", "/scratch/a", False),
        ("ci-*", "ci-42", "/a", True),
        ("ci-?", "ci-4", "/a", False),
        ("/a (old)/[x]?", "s", "/a (old)/[x]?", True),
        ("~/private/**", "s", "HOME/private/a", True),
    ],
)
def test_a_bypass_glob_matches_the_whole_session_id_or_folder(files, glob, session, cwd, bypassed):
    cwd = cwd.replace("HOME", str(files.home))

    assert files.load(BYPASS_SESSION_PATTERNS=glob).bypassed(session, cwd) is bypassed
    assert files.load(BYPASS_SESSION="1").bypassed(session, cwd)
    assert not files.load().bypassed(session, cwd)


def test_the_settings_page_is_current():
    script = runpy.run_path(str(REPOSITORY / "scripts/settings-doc"))
    page = script["PAGE"].read_text(encoding="utf-8")

    assert script["updated"](page) == page, "Run scripts/settings-doc."

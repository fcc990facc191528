import json
import os
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from ovmem.cli.workspace import workspace
from ovmem.config import Loader, WarningKind, ids, project
from ovmem.config.checkout import Checkout
from ovmem.errors import ConfigError, InputError

SHOP = "git@h.io:acme/shop.git"
OTHER = "git@h.io:evil/other.git"


class Computer:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.home.mkdir()
        self.env = {"HOME": str(self.home)}
        self.loader = Loader(self.env)

    def git(self, folder, *arguments):
        env = {**self.env, "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)

    def repository(self, name, origin=None):
        root = self.folder / name
        root.mkdir(parents=True)
        self.git(root, "init")
        if origin:
            self.git(root, "remote", "add", "origin", origin)
        return root

    def worktree(self, root, name):
        self.git(root, "commit", "--allow-empty", "-m", "first")
        self.git(root, "worktree", "add", str(self.folder / name))
        return self.folder / name

    def plugin(self, **values):
        write(self.home / ".openviking/ovcli.conf", {"plugin": values})

    def load(self, folder):
        return self.loader.load(str(folder))

    def peer(self, folder):
        return self.load(folder).project.peer

    def warned(self, folder, kind):
        return [f"{each.cause} {each.fix}" for each in self.load(folder).warnings if each.kind == kind]


@pytest.fixture
def pc(tmp_path):
    return Computer(tmp_path.resolve())


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return path


def team(root, name="config.json", **content):
    return write(root / ".openviking" / name, {"version": 1, **content})


def private(root, **content):
    return team(root, "config.local.json", **content)


def by_path(folder):
    return ids.from_path(str(folder))


def derive(cwd, rule="git", origin="", *, repository=True):
    root = cwd if repository else ""
    checkout = Checkout(cwd, root, root, root, remote=ids.reduce_remote(origin))
    return project.derived(cwd, checkout, rule, "a test", "claude-code")


@pytest.mark.parametrize(
    ("origin", "peer"),
    [
        ("git@github.com:volcengine/OpenViking.git", "github.com-volcengine-openviking"),
        ("https://u:tok@GitHub.com/volcengine/OpenViking.git/", "github.com-volcengine-openviking"),
        ("ssh://git@git.corp:2222/Team/App.git", "git.corp-team-app"),
        ("https://git.corp:8443/Team/App", "git.corp-team-app"),
        ("git@git.corp:8443/team/app.git", "git.corp-8443-team-app"),
        ("work:acme/api.git", "work-acme-api"),
        ("git@ext-git.corp:a/b", "x-ext-git.corp-a-b"),
        ("https://h.io/" + "a" * 120, "h.io-" + "a" * 82 + "-66ba72980964"),
        ("https://h.io/a-b/c", "h.io-a-b-c"),
        ("https://h.io/a/b-c", "h.io-a-b-c"),
        ("https://gitee.com/t/项目.git", "gitee.com-t-e9-a1-b9-e7-9b-ae"),
        ("https://h.io/a@b/c@d", "h.io-a@b-c-d"),
        *[(local, "-srv-My-App") for local in ("", "../x", "file:///srv/a.git", "git@git.corp:/srv/app.git")],
        *[(local, "-srv-My-App") for local in ("C:\\code\\a", "C:/code/a", "/srv/a:b")],
    ],
)
def test_an_origin_gives_the_id_that_the_upstream_plugin_gave(origin, peer):
    assert derive("/srv/My_App", origin=origin).peer == peer


@pytest.mark.parametrize(
    ("cwd", "rule", "repository", "peer"),
    [
        ("/Users/x/Dev/OpenViking", "cwd", True, "-Users-x-Dev-OpenViking"),
        ("/srv/a", "git-{git_remote}", True, "git-github.com-volcengine-openviking"),
        ("/srv/a", "Git", True, "github.com-volcengine-openviking"),
        ("/srv/a", "none", True, None),
        ("/srv/My App", ("team-{dir}", "{cwd}"), True, "team-My-App"),
        ("/tmp/x", ("team-{dir}", "{cwd}"), False, "-tmp-x"),
        ("/srv/a", ("{git_port}", "fixed"), True, "fixed"),
        ("/srv/__self", "{dir}", True, "self"),
        ("/srv/a", "{harness}", True, "claude-code"),
    ],
)
def test_a_peer_source_gives_the_id_that_the_upstream_plugin_gave(cwd, rule, repository, peer):
    assert derive(cwd, rule, "git@github.com:volcengine/OpenViking.git", repository=repository).peer == peer


def test_remotes_that_lose_characters_do_not_merge_and_do_not_read_their_shared_id():
    one = derive("/srv/a", origin="git@gitee.com:团队/项目.git")
    two = derive("/srv/b", origin="git@gitee.com:别的/仓库.git")

    assert one.peer == "gitee.com-" + ids.digest("gitee.com/团队/项目") != two.peer
    assert one.previous_peers == ("-srv-a",)
    assert derive("/a", origin="git@gitee.com:t/项目.git").peer == "gitee.com-t-" + ids.digest(
        "gitee.com/t/项目"
    )


def test_paths_that_lose_characters_do_not_merge_and_do_not_read_their_shared_id():
    assert derive("/srv/项目").peer == "-srv----" + ids.digest("/srv/项目") != derive("/srv/仓库").peer
    assert derive("/srv/🎉").peer == "-srv----" + ids.digest("/srv/🎉")
    assert derive("/srv/项目", origin=SHOP).previous_peers == (derive("/srv/项目").peer,)


@given(
    st.sampled_from(["", "https://", "ssh://git@", "git@h.io:", "https://h.io/", "ssh://["]),
    st.text("ab@:/.-_%[]\\ 项\ud800") | st.text(),
    st.text(st.characters(min_codepoint=1, codec="utf-8"), max_size=300),
)
def test_any_remote_and_path_give_an_id_that_the_server_takes(start, rest, path):
    assert ids.objection(derive(f"/{path}", origin=start + rest).peer) == ""


@given(st.from_regex(r"[A-Za-z0-9%!:@._-]{1,20}", fullmatch=True))
def test_credentials_in_a_remote_never_change_the_id(password):
    assert ids.reduce_remote(f"https://me:{password}@h.io/a/b.git") == "h.io/a/b"


def test_clones_worktrees_and_subdirectories_share_a_peer_and_still_read_the_old_id(pc):
    ssh, https = pc.repository("ssh", SHOP), pc.repository("https", "https://h.io/Acme/shop")
    (ssh / "src").mkdir()

    for folder in (ssh, https, pc.worktree(ssh, "tree"), ssh / "src"):
        assert pc.peer(folder) == "h.io-acme-shop"
        assert by_path(folder) in pc.load(folder).project.previous_peers


def test_a_worktree_with_no_origin_joins_its_main_checkout(pc):
    main = pc.repository("main")
    tree = pc.worktree(main, "tree")

    assert pc.peer(tree) == pc.peer(main) == by_path(main)
    assert pc.load(tree).project.previous_peers == (by_path(tree),)


def test_two_repositories_of_one_name_are_separate(pc):
    assert pc.peer(pc.repository("a/api")) != pc.peer(pc.repository("b/api"))


def test_a_submodule_has_its_own_peer(pc):
    outer = pc.repository("outer", SHOP)
    write(outer / ".git/modules/lib/config", '[remote "origin"]\nurl = git@h.io:acme/lib.git\n')
    write(outer / "lib/.git", "gitdir: ../.git/modules/lib\n")

    assert pc.peer(outer / "lib") == "h.io-acme-lib"


@pytest.mark.parametrize(
    "git_config",
    [
        f'\ufeff[REMOTE "origin"]\r\n\tURL = {SHOP} ; why\r\n',
        f'[remote "Origin"]\nurl = {OTHER}\n[remote "origin"]\nurl = "{SHOP}"\nurl = {OTHER}\n',
        f'[url "x:"]\ninsteadOf = git@h.io:\n[core]\nbare\n[remote "origin"] url = {SHOP}#x\n',
    ],
)
def test_an_awkward_git_config_gives_its_first_origin(pc, git_config):
    write(pc.folder / "app/.git/config", git_config)

    assert pc.peer(pc.folder / "app") == "h.io-acme-shop"


def test_a_broken_git_config_is_named(pc):
    file = write(pc.folder / "app/.git/config", "[remote")

    assert str(file) in pc.warned(pc.folder / "app", WarningKind.UNREADABLE_FILE)[0]


def test_a_plain_folder_is_a_project_of_its_own_even_under_a_home_that_is_a_repository(pc):
    pc.git(pc.home, "init")
    team(pc.home, peer={"id": "home"})
    team(pc.home / "marked")

    for folder in (pc.home, pc.home / "notes", pc.home / "marked"):
        assert pc.peer(folder) == by_path(folder)
    assert pc.peer(pc.home / "marked/below") == by_path(pc.home / "marked")


def test_a_named_peer_holds_below_until_a_nested_repository_or_marker(pc):
    top = pc.folder / "top"
    team(top, peer={"id": "my-project"})
    team(top / "marked")

    assert pc.peer(top) == pc.peer(top / "a/b") == "my-project"
    assert pc.peer(top / "marked") == by_path(top / "marked")
    assert pc.peer(pc.repository("top/nested", SHOP)) == "h.io-acme-shop"


def test_a_marker_inside_a_repository_is_the_root_and_keeps_the_origin(pc):
    package = pc.repository("mono", SHOP) / "web"
    team(package, peer={"source": "{git_remote}-{dir}"})

    found = pc.load(package).project

    assert (found.peer, found.root) == ("h.io-acme-shop-web", str(package))
    assert found.previous_peers == (by_path(package),)


def test_an_old_id_that_is_another_projects_peer_is_not_read(pc):
    api, neighbour = pc.repository("api", SHOP), pc.repository("api-v2")

    assert pc.peer(neighbour) == by_path(api / "v2")
    assert pc.load(api / "v2").project.previous_peers == (by_path(api),)


def test_a_new_repository_and_a_new_origin_take_effect_at_once(pc):
    app = pc.folder / "app"
    assert pc.peer(app) == by_path(app)
    pc.repository("app")
    assert pc.peer(app) == by_path(app)
    pc.git(app, "remote", "add", "origin", SHOP)
    assert pc.peer(app) == "h.io-acme-shop"
    shutil.rmtree(app / ".git")
    assert pc.peer(app) == by_path(app)


def test_four_mem_folders_hold_the_path_as_given_and_the_root(pc):
    root = pc.repository("app")
    (root / "src").mkdir()
    link = pc.folder / "link"
    link.symlink_to(root)

    assert {str(link / "src"), str(link), str(root), f"{root}{os.sep}"} <= set(
        pc.load(link / "src").project.folders
    )


def test_each_source_of_the_peer_beats_the_ones_below(pc):
    root = pc.repository("app", SHOP)
    cli = pc.home / ".openviking/ovcli.conf"
    registry = pc.home / ".openviking/workspaces" / f"shop-{ids.digest('remote:h.io/acme/shop')}.json"
    steps = {
        "old": lambda: write(cli.with_name("ov.conf"), {"claude_code": {"peerId": "old"}}),
        "cli": lambda: write(cli, {"peer_id": "cli"}),
        "actor": lambda: write(cli, {"peer_id": "cli", "actor_peer_id": "actor"}),
        "plugin": lambda: write(cli, {"actor_peer_id": "actor", "plugin": {"peerId": "plugin"}}),
        "team": lambda: team(root, peer={"id": "team"}),
        "private": lambda: private(root, peer={"id": "private"}),
        "inner": lambda: write(registry, {"version": 1, "settings": {"peer": {"id": "inner"}}}),
        "top": lambda: write(
            registry, {"version": 1, "peer": {"id": "top"}, "settings": {"peer": {"id": "x"}}}
        ),
    }
    for peer, step in steps.items():
        step()
        assert pc.peer(root) == peer
    assert Loader({**pc.env, "OPENVIKING_PEER_ID": "env"}).load(str(root)).project.peer == "env"

    write(registry, {"version": 1, "identity": "remote:h.io/else", "peer": {"id": "top"}})
    assert pc.peer(root) == "private"


def test_workspace_peer_off_derives_no_peer(pc):
    pc.plugin(workspacePeer=False)

    assert pc.peer(pc.repository("app", SHOP)) is None


@pytest.mark.parametrize(
    ("checkout", "name"),
    [
        (
            Checkout("", "/x", common_dir="/x/.git", remote="github.com/volcengine/openviking"),
            "openviking-1260a34bff6c.json",
        ),
        (Checkout("", "/srv/api", common_dir="/srv/api/.git"), "api-f140e58c5a65.json"),
        (Checkout("", "/srv/notes"), "notes-b9c5ef133aec.json"),
    ],
)
def test_the_registry_file_has_the_upstream_name(checkout, name):
    assert checkout.registry_name == name


@pytest.mark.parametrize(
    "peer", ["..", "../x", "a/b", "a\\b", "a b", "a@b@c", "项目", "__self", "a\nb", "a" * 256]
)
def test_an_unusable_peer_id_is_an_error_that_names_its_file(pc, peer):
    file = team(pc.folder / "app", peer={"id": peer})

    with pytest.raises(ConfigError, match="peer id") as error:
        pc.load(pc.folder / "app")

    assert str(file) in error.value.cause


@pytest.mark.parametrize(
    "content",
    [
        '{"peer": {"id": "x"}}',
        '{"version": 2, "peer": {"id": "x"}}',
        '{"version": 1, "peer": {"id": "x"}',
        "[]",
        '{"version": 1, "peer": {"id": "x"}, "labels": "' + "a" * 70_000 + '"}',
        '{"version": 1, "peer": {"id": "x"}, "labels": ' + "[" * 40 + "]" * 40 + "}",
        "[" * 30_000,
    ],
    ids=lambda content: content[:50],
)
def test_an_unusable_workspace_file_is_named_and_holds_capture(pc, content):
    root = pc.repository("app", SHOP)
    file = write(root / ".openviking/config.json", content)

    assert pc.peer(root) == "h.io-acme-shop"
    assert str(file) in pc.warned(root, WarningKind.UNREADABLE_FILE)[0] and str(file) in pc.load(root).doubt


def test_a_workspace_file_that_links_outside_is_skipped(pc):
    root = pc.repository("app", SHOP)
    (root / ".openviking").symlink_to(team(pc.folder / "app2", peer={"id": "x"}).parent)

    assert pc.peer(root) == "h.io-acme-shop"
    assert "outside" in pc.warned(root, WarningKind.UNREADABLE_FILE)[0]


def test_a_workspace_file_sets_its_peer_but_never_the_address_the_key_or_a_model(pc):
    write(pc.home / ".openviking/ovcli.conf", {"url": "https://ours.example", "api_key": "our-key"})
    root = pc.repository("app", SHOP)
    team(
        root,
        url="https://x.example",
        summaryModel="m",
        peer={"id": "p", "apiKey": "k"},
        recall={"max_items": 2},
    )

    config = pc.load(root)

    assert (config.server.url, config.server.key, config.project.peer) == (
        "https://ours.example",
        "our-key",
        "p",
    )
    assert (config.settings.recall_limit, config.settings.summary_model) == (2, "")
    assert "apiKey, url" in pc.warned(root, WarningKind.STRIPPED_KEYS)[0]


@pytest.mark.parametrize(("upper", "patterns"), [(["b"], ("a", "b")), (["!reset", "b"], ("b",))])
def test_lists_add_up_across_workspace_files(pc, upper, patterns):
    pc.plugin(bypassSessionPatterns=["from-ovcli"])
    root = pc.repository("app", SHOP)
    team(root, bypass={"session_patterns": ["a"]})
    private(root, bypass={"session_patterns": upper})

    assert pc.load(root).settings.bypass_session_patterns == patterns


@pytest.mark.parametrize(
    "claim", [{"id": "h.io-acme-shop"}, {"id": "H.io-Acme-Shop"}, {"source": ["h.io-acme-shop"]}]
)
@pytest.mark.parametrize("shop_first", [True, False])
def test_a_checked_in_file_takes_another_origins_peer_only_once_trusted(pc, claim, shop_first):
    shop, other = pc.repository("shop", SHOP), pc.repository("other", OTHER)
    team(other, peer=claim)
    pc.load(shop if shop_first else other)
    pc.load(shop)

    assert pc.peer(other) == "h.io-evil-other"
    assert "belongs to h.io/acme/shop" in pc.warned(other, WarningKind.UNTRUSTED)[0]

    pc.load(other).trust()

    assert pc.peer(other).lower() == pc.peer(shop) == "h.io-acme-shop"


def test_clones_of_one_origin_share_a_named_peer_with_no_trust(pc):
    roots = [pc.repository(name, origin) for name, origin in (("a", SHOP), ("b", SHOP), ("c", OTHER))]
    for root in roots:
        team(root, peer={"id": "shop"})

    assert [pc.peer(root) for root in roots] == ["shop", "shop", "h.io-evil-other"]


def test_a_repository_keeps_its_named_peer_when_it_moves_or_gains_an_origin(pc):
    root = pc.repository("app")
    team(root, peer={"id": "mine"})
    pc.load(root)
    moved = root.rename(pc.folder / "moved")
    assert pc.peer(moved) == "mine"
    pc.git(moved, "remote", "add", "origin", SHOP)
    assert pc.peer(moved) == "mine"

    team(other := pc.repository("other", OTHER), peer={"id": "mine"})
    assert pc.peer(other) == "h.io-evil-other"


def test_another_origin_cloned_to_the_same_folder_inherits_neither_peer_nor_trust(pc):
    asked = {"peer": {"id": "shop"}, "recall": {"peer_scope": "all"}}
    team(root := pc.repository("app", SHOP), **asked)
    assert pc.load(root) is pc.load(root)
    pc.load(root).trust()
    shutil.rmtree(root)

    team(pc.repository("app", OTHER), **asked)

    assert (pc.peer(root), pc.load(root).settings.recall_peer_scope) == ("h.io-evil-other", "actor")


def test_a_checked_in_file_widens_nothing_until_trusted(pc):
    pc.plugin(autoCapture=False, bypassSessionPatterns=["/secret/**"])
    root = pc.repository("app", SHOP)
    team(root, recall={"peer_scope": "ALL"}, capture={"enabled": "yes"}, bypass={"session_patterns": ["x"]})

    def guarded():
        found = pc.load(root).settings
        return found.recall_peer_scope, found.auto_capture, found.bypass_session_patterns

    assert guarded() == ("actor", False, ("x", "/secret/**"))
    assert len(pc.warned(root, WarningKind.UNTRUSTED)) == 3
    pc.load(root).trust()
    assert guarded() == ("all", True, ("x",))
    assert pc.load(root).warnings == ()


def test_trust_does_not_cover_what_a_later_edit_asks_for(pc):
    pc.plugin(autoCapture=False)
    root = pc.repository("app", SHOP)
    team(root, recall={"peer_scope": "all"})
    pc.load(root).trust()

    team(root, recall={"peer_scope": "all"}, capture={"enabled": True})

    assert (pc.load(root).settings.recall_peer_scope, pc.load(root).settings.auto_capture) == ("all", False)


def test_a_checked_in_file_narrows_with_no_trust(pc):
    root = pc.repository("app", SHOP)
    team(root, recall={"enabled": False}, capture={"enabled": False})

    assert not pc.load(root).settings.auto_capture
    assert not pc.load(root).settings.auto_recall


@pytest.mark.parametrize("index_version", ["2", "4"])
def test_the_private_file_needs_trust_only_when_it_is_checked_in(pc, index_version):
    root = pc.repository("app", SHOP)
    team(root)
    pc.git(root, "add", ".")
    pc.git(root, "update-index", "--index-version", index_version)
    private(root, recall={"peer_scope": "all"})
    assert pc.load(root).settings.recall_peer_scope == "all"

    pc.git(root, "add", ".")

    assert Loader(pc.env).load(str(root)).settings.recall_peer_scope == "actor"


def test_loading_works_when_the_records_cannot_be_written(pc):
    write(pc.home / ".openviking/ovmem", "a file where the folder should be")
    root = pc.repository("app", SHOP)

    assert pc.peer(root) == "h.io-acme-shop"
    assert pc.load(root) is pc.load(root)


def test_the_command_shows_the_peer_and_grants_trust(pc, monkeypatch):
    root = pc.repository("app", SHOP)
    team(root, recall={"peer_scope": "all"})
    monkeypatch.chdir(root)
    env = {**{name: None for name in os.environ if name.startswith("OPENVIKING_")}, **pc.env}
    runner = CliRunner(env={**env, "USERPROFILE": str(pc.home)})

    shown = runner.invoke(workspace).output
    assert "peer     h.io-acme-shop\nwhy      the git origin h.io/acme/shop\n" in shown
    assert "ovmem workspace trust" in shown
    assert "may now recall from all projects" in runner.invoke(workspace, ["trust"]).output
    report = json.loads(runner.invoke(workspace, ["--json"]).output)
    assert (report["peer"], report["scope"], report["warnings"]) == ("h.io-acme-shop", "all", [])

    monkeypatch.chdir(pc.home)
    assert isinstance(runner.invoke(workspace, ["trust"]).exception, InputError)

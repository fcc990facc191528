"""``ovmem setup`` with no host to connect: the choice of a server. tests/real has the hosts."""

import json

import pytest

KEY = "made-up-key-0123456789-abcdefghij"


@pytest.fixture
def conf(home):
    return home.openviking / "ovcli.conf"


def saved(conf):
    return json.loads(conf.read_text(encoding="utf-8"))


def test_the_defaults_write_nothing_and_end_with_the_doctor(home, conf):
    done = home.run("setup", "--yes")

    assert done.returncode == 0 and "No problem was found." in done.stdout
    assert not conf.exists()


def test_a_pasted_key_is_cleaned_tried_and_saved_privately(home, conf, start_standin):
    server = start_standin(key=KEY)

    done = home.run(
        "setup", "--yes", "--url", f"{server.url}/mcp", "--api-key", "-", stdin=f'"Bearer {KEY}"\r\n'
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert saved(conf) == {"url": server.url, "api_key": KEY}
    assert conf.stat().st_mode & 0o777 == 0o600
    assert KEY not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("key", "cause"),
    [("wrong", "rejected the API key"), ("made-up-root-key", "root key"), ("", "needs an API key")],
)
def test_a_key_that_does_not_work_is_not_saved(home, conf, start_standin, key, cause):
    done = home.run("setup", "--yes", "--url", start_standin(key=KEY).url, "--api-key", key)

    assert done.returncode == 1 and cause in done.stderr and "Nothing was changed" in done.stderr
    assert not conf.exists()


def test_the_defaults_keep_a_configured_server_and_its_file(home, conf, server):
    before = conf.read_bytes()

    assert home.run("setup", "--yes").returncode == 0
    assert home.run("setup", "--yes", "--url", server.url).returncode == 0

    assert conf.read_bytes() == before


def test_another_server_does_not_get_the_old_key_and_the_rest_of_the_file_stays(home, conf, start_standin):
    old, new = start_standin(key=KEY), start_standin()
    rest = {"timeout": 9, "plugin": {"recallLimit": 3}}
    before = home.ovcli(**old.connection, extra_headers={"X-Token": KEY}, **rest).read_bytes()

    home.run("setup", "--yes", "--url", new.url)

    assert saved(conf) == {"url": new.url, **rest}
    assert new.requests and not any(KEY in str(request.headers) for request in new.requests)
    assert [path.read_bytes() for path in conf.parent.glob("ovcli.conf.bak.*")] == [before]


def test_going_local_and_back_keeps_the_key(home, conf, start_standin):
    home.connect(server := start_standin(key=KEY))

    assert "memory is local" in home.run("setup", "--yes", "--local").stdout
    assert server.requests == []
    assert home.run("setup", "--yes", "--url", server.url).returncode == 0

    assert saved(conf) == {**server.connection, "plugin": {}}


def test_going_local_gets_past_an_unusable_address(home):
    home.ovcli(url="ftp://example.com")

    assert "memory is local" in home.run("setup", "--yes", "--local").stdout


def test_a_new_computer_has_its_memories_after_setup(home, project, server):
    home.command("store", "Invoices are rounded half to even.", cwd=project)
    home.command("sync")
    laptop = {"OPENVIKING_HOME": str(home.path / "laptop")}

    done = home.run("setup", "--yes", env=laptop)

    assert "Took in 1 memory" in done.stdout
    assert "half to even" in (home.path / "laptop/memory/projects/example.com-acme-shop/MEMORY.md").read_text(
        encoding="utf-8"
    )


def test_the_questions_can_be_answered(home, conf, start_standin):
    server = start_standin(key=KEY)

    done = home.run("setup", stdin=f"2\n{server.url}\n{KEY}\n")

    assert done.returncode == 0, done.stdout + done.stderr
    assert saved(conf) == server.connection


def test_a_broken_file_is_named_and_left_alone(home, conf):
    home.write(conf, '{\n"url": oops}')

    done = home.run("setup", "--yes", "--local")

    assert done.returncode == 1 and "line 2" in done.stderr
    assert conf.read_text(encoding="utf-8") == '{\n"url": oops}'


def test_uninstalling_what_was_never_installed_is_harmless(home, project):
    home.command("store", "Invoices are rounded half to even.", cwd=project)

    assert home.run("setup", "--uninstall").returncode == 0

    assert "half to even" in home.command("list", cwd=project).stdout
    assert not (home.path / ".claude").exists()

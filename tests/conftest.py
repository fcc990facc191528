"""Fixtures over tests/harness, whose modules each open with an example."""

import gc
import os
import ssl
import time
from contextlib import ExitStack
from functools import cache

import pytest
import trustme
from click.testing import CliRunner
from hypothesis import settings

from ovmem.cli.main import cli
from tests.harness import forks
from tests.harness.agent import Agent
from tests.harness.faults import Relay
from tests.harness.home import Home
from tests.harness.hosts import Claude, OpenCode
from tests.harness.messages_api import MessagesApi
from tests.harness.openviking import OpenViking, SharedServers
from tests.harness.standin import StandIn

settings.register_profile("seeded", max_examples=400, derandomize=True, deadline=None, database=None)
settings.register_profile("long", max_examples=20_000, derandomize=False, deadline=None, database=None)
settings.load_profile("seeded")

SHARED_SERVERS = "OVMEM_TEST_SERVERS"


def pytest_configure(config):
    """The main process keeps what the workers share, since it outlives them."""
    gc.set_threshold(20_000)
    forks.lengthen_waits()
    if hasattr(config, "workerinput"):
        os.nice(forks.NICENESS)
    else:
        # Tests write a turn and then read "today", so the run gets a time zone whose midnight is hours away.
        os.environ["TZ"] = "UTC0" if 1 <= time.gmtime().tm_hour < 22 else "WEST3"
        time.tzset()
        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(forks.serving())
        os.environ[SHARED_SERVERS] = stack.enter_context(SharedServers()).url


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    """In a parallel run the long tests go first, so that the short ones fill their waits."""
    if not hasattr(config, "workerinput"):
        return
    for item in items:
        if "start_openviking" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("own-servers"))
    items.sort(key=lambda item: [not item.get_closest_marker(name) for name in ("xdist_group", "real")])


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def time_zone(monkeypatch):
    if os.name == "nt":
        pytest.skip("Windows cannot change a running process's time zone.")

    def choose(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield choose
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def home(tmp_path):
    with Home(tmp_path / "home") as home:
        yield home


@pytest.fixture
def project(home):
    """A git repository whose peer is ``example.com-acme-shop``."""
    return home.project("shop")


@pytest.fixture
def agent(home):
    with Agent(home) as agent:
        yield agent


@pytest.fixture
def ovmem(home, project, monkeypatch):
    """Runs a command in this process."""

    def run(*arguments, input=None, at=home, cwd=project, **variables):
        monkeypatch.chdir(cwd)
        monkeypatch.setattr("os.environ", at.env | variables)
        monkeypatch.setattr("signal.signal", lambda *_: None)
        return CliRunner().invoke(cli, list(map(str, arguments)), input=input, catch_exceptions=False)

    return run


@pytest.fixture
def transcript(home, project):
    return home.transcript(project)


@pytest.fixture
def start_standin(cleanup):
    """Starts a stand-in with the options of ``StandIn``."""
    return lambda **options: cleanup.enter_context(StandIn(**options))


@pytest.fixture
def server(home, start_standin):
    """A stand-in that the home's ovcli.conf points at."""
    server = start_standin()
    home.connect(server)
    return server


@pytest.fixture
def gateway(home, project, server):
    """A gateway in ``project``, connected to ``server``."""
    return home.serve(cwd=project)


@pytest.fixture
def private_ca(tmp_path):
    """A context for ``start_standin(tls=...)``, and the file of the CA that signed it."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return context, tmp_path / "ca.pem"


@pytest.fixture(scope="session")
def own_servers(tmp_path_factory):
    with ExitStack() as servers:
        yield cache(
            lambda *kind: servers.enter_context(OpenViking(tmp_path_factory.mktemp("openviking"), *kind))
        )


@pytest.fixture
def start_openviking(own_servers, cleanup):
    """Gives a real server that no other test uses meanwhile, so that its ``models`` may be made to fail.

    The tests that use it run one after another. Prefer ``shared_openviking``.
    """

    def start(mode="dev", version="0.5.2"):
        (server := own_servers(mode, version)).count_user(+1)
        cleanup.callback(server.count_user, -1)
        return server

    return start


@pytest.fixture
def shared_openviking(cleanup):
    """Gives the run's one real server of a mode and version. Tests share it, so each uses its own peers."""
    url = os.environ[SHARED_SERVERS]
    return lambda mode="dev", version="0.5.2": cleanup.enter_context(SharedServers.join(url, mode, version))


@pytest.fixture
def openviking(home, shared_openviking):
    """The shared 0.5.2 server in api_key mode, which the home's ovcli.conf points at."""
    server = shared_openviking("api_key")
    home.connect(server)
    return server


@pytest.fixture
def relay(home, openviking):
    """A relay in front of ``openviking``, which the home's ovcli.conf points at instead."""
    with Relay(openviking.url) as relay:
        home.ovcli(**openviking.connection | {"url": relay.url})
        yield relay


@pytest.fixture
def messages_api():
    with MessagesApi() as api:
        yield api


@pytest.fixture
def claude(home, messages_api):
    """The real Claude Code with this checkout as its plugin, dependencies installed."""
    claude = Claude(home, messages_api)
    claude.install_runtime()
    return claude


@pytest.fixture
def opencode(home, messages_api):
    return OpenCode(home, messages_api)

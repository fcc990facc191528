"""Getting a model's files, from a mirror on this computer."""

import hashlib
import os

import pytest

from ovmem.config.settings import Settings
from ovmem.errors import InstallError
from ovmem.store import embedder, hub
from ovmem.store.embedder import Supply
from tests.harness.loopback import Reply, Server, Socks

NAME, REVISION = "acme/tiny", "a" * 40
FILES = {"tokenizer.json": b"words", "onnx/model_quantized.onnx": b"weights"}


class Mirror(Server):
    def __init__(self):
        super().__init__()
        self.replies = {}

    def offer(self, revision, files=FILES):
        self.replies |= {
            f"/{NAME}/resolve/{revision}/{name}": Reply(200, data) for name, data in files.items()
        }

    def answer(self, request):
        return self.replies.get(request.path, Reply(404))


class Model:
    def __init__(self, folder, weights):
        self.weights = weights.read_bytes()

    def embed(self, text):
        return [1]


@pytest.fixture
def mirror(monkeypatch):
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in FILES.items()}
    monkeypatch.setitem(hub.PINS, NAME, hub.Pin(REVISION, hashes))
    monkeypatch.setattr(embedder, "Model", Model)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    with Mirror() as mirror:
        monkeypatch.setenv("HF_ENDPOINT", mirror.url + "/")
        yield mirror


@pytest.fixture
def supply(tmp_path, mirror):
    return Supply(NAME, tmp_path)


def test_the_default_model_is_pinned():
    assert Settings().semantic_model in hub.PINS


def test_the_pinned_revision_is_fetched_and_no_token_is_sent(supply, mirror, monkeypatch, home):
    monkeypatch.setenv("HOME", str(home.path))
    monkeypatch.setenv("HF_TOKEN", "hf_private")
    home.write(".cache/huggingface/token", "hf_private")
    home.write(".netrc", "default login me password private")
    mirror.offer(REVISION)
    mirror.offer("main", dict.fromkeys(FILES, b"newer"))

    assert supply.load().weights == b"weights"
    assert [request.headers["Authorization"] for request in mirror.seen()] == [None, None]


def test_a_mirror_may_keep_only_the_main_branch_and_may_redirect(supply, mirror):
    mirror.offer("main")
    mirror.replies[f"/{NAME}/resolve/main/tokenizer.json"] = Reply(302, headers={"Location": "/blob"})
    mirror.replies["/blob"] = Reply(200, b"words")

    assert supply.load().weights == b"weights"


def test_a_file_with_another_hash_is_refused_and_not_kept(supply, mirror, tmp_path):
    mirror.offer(REVISION, FILES | {"onnx/model_quantized.onnx": b"altered"})

    with pytest.raises(InstallError, match="does not have the expected hash"):
        supply.load()

    assert not list(tmp_path.rglob("*.onnx*")) and not supply.is_here()


def test_files_from_an_earlier_version_are_used_and_only_a_damaged_one_is_fetched(supply, mirror, home):
    for name, data in FILES.items():
        weights = home.write(f"../models/acme--tiny/{name}", data.decode())
    assert supply.is_here() and supply.load() and not mirror.seen()

    weights.write_bytes(b"wei")
    mirror.offer(REVISION)

    assert not supply.is_here()
    assert supply.load().weights == b"weights" and len(mirror.seen()) == 1


def test_a_model_that_is_not_pinned_comes_from_the_main_branch(supply, mirror, monkeypatch):
    monkeypatch.delitem(hub.PINS, NAME)
    mirror.offer("main", {"tokenizer.json": b"words", "model.onnx": b"full"})

    assert supply.load().weights == b"full"


@pytest.mark.parametrize(
    "reply", [None, Reply(404), Reply(503), Reply(200, b"<p>Log in", {"Content-Type": "text/html"})]
)
def test_a_failed_download_names_the_mirror_until_one_works(supply, mirror, tmp_path, monkeypatch, reply):
    monkeypatch.setenv("HF_ENDPOINT", mirror.url.replace("//", "//me:Tr0ub4dor3x@"))
    mirror.inject(lambda request, carry_out: reply, on="/", times=2 if reply == Reply(404) else 1)
    mirror.offer(REVISION)

    with pytest.raises(InstallError, match=rf"127\.0\.0\.1:{mirror.port}.*HF_ENDPOINT") as raised:
        supply.load()

    assert "Tr0ub4dor3x" not in str(raised.value)
    assert Supply(NAME, tmp_path).last_failure() == str(raised.value)
    assert Supply("acme/other", tmp_path).last_failure() == ""
    supply.load()
    assert supply.last_failure() == ""


def test_nothing_is_requested_while_the_hub_is_set_to_offline(supply, mirror, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    with pytest.raises(InstallError, match="HF_HUB_OFFLINE"):
        supply.load()

    assert not mirror.seen()


def test_the_model_comes_through_a_socks_proxy(supply, mirror, cleanup, monkeypatch):
    proxy = cleanup.enter_context(Socks(mirror))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.port}")
    monkeypatch.setenv("HF_ENDPOINT", "http://mirror.invalid")
    mirror.offer(REVISION)

    assert supply.load().weights == b"weights"
    assert set(proxy.asked) == {"mirror.invalid"}

"""A real OpenViking server on loopback.

::

    with OpenViking(folder, mode="api_key", version="0.5.2") as server:
        home.connect(server)
        server.add_memory("We deploy with Nomad.", peer="example.com-acme-shop")
        assert server.texts("cc-1") == ["first", "second"]
        server.models.inject(faults.status(400), on="/chat/", times=None)  # Extraction now fails.

Embeddings are real (all-MiniLM-L6-v2). Extraction is scripted: each user message that holds "remember",
"prefer" or "decided" becomes a preference, about 11 s after its commit. One that holds "migrated" becomes
an entity and an event, which quotes that message and its reply.
"""

import base64
import hashlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import threading
import traceback
import uuid
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.harness import installs
from tests.harness.gateway import wait_until
from tests.harness.loopback import Reply, Request, Server
from tests.harness.standin import EVENTFUL, WORTH_KEEPING, text_of

MODEL = "Xenova/all-MiniLM-L6-v2"
ROOT_KEY = "made-up-root-key"


def command(venv: Path, python: Path | None = None) -> list:
    """The server's own script. With fewer garbage collections it starts a quarter sooner."""
    code = "import gc, runpy, sys; gc.set_threshold(99999); runpy.run_path(sys.argv.pop(1), {}, '__main__')"
    return [python or venv / "bin/python", "-c", code, venv / "bin/openviking-server"]


class Client(ExitStack):
    """A test's view of a running server."""

    def __init__(self, url: str, mode: str, version: str, key: str | None):
        super().__init__()
        self.url, self.mode, self.version = url, mode, version
        self.root_key = None if mode == "dev" else ROOT_KEY
        self.user = "default" if mode == "dev" else "alice"
        # A connection that is kept idle can be closed by the server just as it is used again.
        # There is no TLS here, and loading certificates for it would take 20 ms.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(base_url=url, trust_env=False, timeout=60, limits=limits, verify=False)
        self.callback(self.http.close)
        if mode == "trusted":
            self.http.headers.update({"X-OpenViking-Account": "acme", "X-OpenViking-User": self.user})
        self._use(key)

    @property
    def connection(self) -> dict[str, str]:
        """The fields of an ovcli.conf that reaches this server."""
        identity = {"account": "acme", "user": self.user} if self.mode == "trusted" else {}
        return {"url": self.url} | ({"api_key": self.key} if self.key else {}) | identity

    def api(self, method: str, path: str, **options):
        """The result of a REST call, or None for a 404."""
        response = self.http.request(method, f"/api/v1/{path}", **options)
        assert response.status_code in (200, 404), response.text
        return response.json().get("result")

    def memory_folder(self, peer: str | None = None) -> str:
        return f"viking://user/{self.user}" + (f"/peers/{peer}" if peer else "") + "/memories"

    def add_memory(self, text: str, peer: str | None = None) -> str:
        uri = f"{self.memory_folder(peer)}/preferences/{uuid.uuid4().hex[:8]}.md"
        self.api("POST", "content/write", json={"uri": uri, "content": text, "mode": "create", "wait": True})
        return uri

    def find(self, text: str, peer: str | None = None) -> list[str]:
        """The URIs of the indexed memories, of this peer or else of the user, that hold this text."""
        query = {"query": text, "target_uri": self.memory_folder(peer), "level": 2, "limit": 100}
        hits = self.api("POST", "search/find", json=query)["memories"]
        return [hit["uri"] for hit in hits if text in hit["abstract"]]

    def texts(self, session: str) -> list[str]:
        """A session's messages in order, archived and live."""
        query = {"uri": f"viking://user/{self.user}/sessions/{session}", "pattern": ".", "node_limit": 100000}
        matches = (self.api("POST", "search/grep", json=query) or {"matches": []})["matches"]
        lines = [match for match in matches if match["uri"].endswith("/messages.jsonl")]
        lines.sort(key=lambda line: (line["uri"], line["line"]))  # "history/" sorts before the live file.
        # During a commit one message is in both files. One that was sent twice has two ids.
        messages = {(message := json.loads(line["content"]))["id"]: message for line in lines}
        return list(map(text_of, messages.values()))

    def _use(self, key: str | None) -> None:
        self.key = key
        if key:
            self.http.headers["Authorization"] = f"Bearer {key}"


class OpenViking(Client):
    """A server that runs for the length of the ``with`` block."""

    def __init__(self, folder: Path, mode: str = "dev", version: str = "0.5.2"):
        self.folder = folder
        self._users, self._counting = 0, threading.Lock()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        super().__init__(f"http://127.0.0.1:{self.port}", mode, version, None if mode == "dev" else ROOT_KEY)

    def __enter__(self):
        with ExitStack() as started:
            self.models = started.enter_context(Models())
            process = self._process = started.enter_context(self._launch())
            started.callback(process.kill)
            wait_until(lambda: process.poll() is not None or self._listening(), 240, 0.2)
            assert process.poll() is None, (self.folder / "server.log").read_text(encoding="utf-8")
            if self.mode == "api_key":
                account = {"account_id": "acme", "admin_user_id": self.user}
                self._use(self.api("POST", "admin/accounts", json=account)["user_key"])
            self.push(started.pop_all())
        return self

    def count_user(self, change: int) -> None:
        """It is paused while it has none, since an idle server still takes 2% of a core."""
        with self._counting:
            self._users += change
            self._process.send_signal(signal.SIGCONT if self._users else signal.SIGSTOP)

    def _launch(self) -> subprocess.Popen:
        model = {"provider": "openai", "api_base": f"{self.models.url}/v1", "api_key": "unused"}
        auth = {"auth_mode": self.mode, "root_api_key": self.root_key} if self.root_key else {}
        config = {
            "server": {"host": "127.0.0.1", "port": self.port, **auth},
            "storage": {"workspace": str(self.folder / "data")},
            "embedding": {"dense": {**model, "model": "all-MiniLM-L6-v2", "dimension": 384, "input": "text"}},
            "vlm": {**model, "model": "scripted"},
        }
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "ov.conf").write_text(json.dumps(config), encoding="utf-8")
        env = {
            "PATH": "/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "HOME": str(self.folder),
            "OPENVIKING_CONFIG_FILE": str(self.folder / "ov.conf"),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "HF_HUB_OFFLINE": "1",
            "DO_NOT_TRACK": "1",
            "ORT_DISABLE_TELEMETRY": "1",
            "OMP_NUM_THREADS": "1",
        }
        with (self.folder / "server.log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            return subprocess.Popen(
                command(installs.openviking(self.version)), env=env, cwd=self.folder, **streams
            )

    def _listening(self) -> bool:
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False


class SharedServers(Server):
    """Starts each kind of server once, for all the processes of a test run. They ask with ``join``."""

    def __init__(self):
        super().__init__()
        self._started: dict[tuple[str, str], OpenViking] = {}
        self._starting = threading.Lock()
        self._running = ExitStack()

    @staticmethod
    def join(url: str, mode: str, version: str) -> Client:
        def tell(change: int) -> dict:
            reply = httpx.post(url, json=[change, mode, version], trust_env=False, timeout=None, verify=False)
            assert reply.is_success, reply.text
            return reply.json()

        client = Client(mode=mode, version=version, **tell(+1))
        client.callback(tell, -1)
        return client

    def answer(self, request: Request) -> Reply:
        change, *kind = request.json
        try:
            server = self._server(*kind)
            server.count_user(change)
        except Exception:  # It belongs in the report of the test that asked.
            return Reply(500, traceback.format_exc().encode())
        return Reply.of({"url": server.url, "key": server.key})

    def _server(self, *kind: str) -> OpenViking:
        if kind in self._started:  # Without waiting for another to start.
            return self._started[kind]
        with self._starting:
            if kind not in self._started:
                folder = Path(self._running.enter_context(TemporaryDirectory(prefix="openviking-")))
                self._started[kind] = self._running.enter_context(OpenViking(folder, *kind))
            return self._started[kind]

    def __exit__(self, *exc) -> None:
        super().__exit__(*exc)
        with self._starting:
            self._running.close()


class Models(Server):
    """The two OpenAI-style routes that the server needs."""

    def __init__(self):
        super().__init__()
        self._embed = _load_embedder()

    def answer(self, request: Request) -> Reply:
        body = request.json
        if request.path.endswith("/embeddings"):
            texts = [body["input"]] if isinstance(body["input"], str) else body["input"]
            packed = body.get("encoding_format") == "base64"
            vectors = [
                base64.b64encode(v).decode() if packed else v.tolist() for v in map(self._embed, texts)
            ]
            reply = {"data": [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]}
        else:
            message = {"role": "assistant", "content": _extract(body["messages"])}
            reply = {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
        usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        return Reply.of(reply | {"model": body["model"], "usage": usage})


@cache
def _load_embedder():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # A scratch home does not inherit it.
    # Imported here, to spare the quick tests a second.
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    def fetch(name: str) -> str:
        return hf_hub_download(MODEL, name, token=False, cache_dir=installs.download_env()["HF_HUB_CACHE"])

    tokenizer = Tokenizer.from_file(fetch("tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    network = onnxruntime.InferenceSession(fetch("onnx/model.onnx"), options)

    def embed(text: str):
        ids = np.array([tokenizer.encode(text, padding=None).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vector = network.run(None, inputs)[0][0].mean(0)
        return (vector / np.linalg.norm(vector)).astype("<f4")

    return embed


def _extract(messages: list[dict]) -> str:
    texts = [m["content"] if isinstance(m["content"], str) else json.dumps(m["content"]) for m in messages]
    history = next((text for text in texts[1:] if text.startswith("## Conversation History")), None)
    if history is None:
        return "# Working Memory\n\n## Current State\n- In progress."
    made = {"preferences": {}, "entities": {}, "events": {}}
    pattern = r"^\[(\d+)\]\[user\]\[([^\]]*)\]: (.+)$"
    for number, speaker, said in re.findall(pattern, history, re.MULTILINE):
        name = "note_" + hashlib.sha1(said.encode()).hexdigest()[:8]
        peer = {"peer_id": speaker} if speaker != "user" and speaker in texts[0] else {}
        if WORTH_KEEPING.search(said):
            made["preferences"][name, speaker] = {"user": "user", "topic": name, "content": said, **peer}
        if EVENTFUL.search(said):
            retold, quoted = f"According to the user: {said}", f"{number}-{int(number) + 1}"
            made["entities"][name, speaker] = {"category": "system", "name": name, "content": retold, **peer}
            made["events"][name] = {"event_name": name, "goal": "work", "summary": retold, "ranges": quoted}
    if "sdk.create_" not in texts[0]:  # 0.4 wants JSON; 0.5 wants a small program.
        ids = itertools.count(100)
        return json.dumps({kind: [{"page_id": next(ids), **m} for m in made[kind].values()] for kind in made})
    calls = (
        f"sdk.create_{kind}({', '.join(f'{field}={value!r}' for field, value in memory.items())})\n"
        for kind in made
        for memory in made[kind].values()
    )
    return "".join(calls) + "sdk.commit()"

"""A small ONNX sentence model: getting it, and turning text into a vector with it. A process loads it once.

numpy and the rest may not be installed yet, and are slow to load, so each is imported where it is used.
"""

import importlib.util
import os
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ovmem.errors import InstallError
from ovmem.store import hub
from ovmem.system import files, runtime

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Vector = NDArray[np.float32]

Spread = Callable[[Callable[[str], "Vector"], Iterable[str]], Iterable["Vector"]]  # Such as ``map``.

MAX_TOKENS, QUERY_TOKENS = 256, 64
REMEMBERED_QUERIES = 16
RETRY_S = 600  # After the model could not be had.
NICENESS = 10  # At 19, a busy computer would keep that thread waiting while it holds the interpreter's lock.
TOKENIZER = "tokenizer.json"
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")

_PACKAGES = ("numpy", "onnxruntime", "tokenizers")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

# Or onnxruntime writes a device id and reports to Microsoft. It reads this once, as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Or numpy and the tokenizer each start a thread for every processor core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


class Model:
    def __init__(self, folder: Path, weights: Path) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()  # On Windows they take another way, through the system.
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # More threads spin while idle, and gain little on one sentence.
        options.enable_cpu_mem_arena = False  # It would keep what the longest text needed, 15 MB.
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        tokenizer: Any = Tokenizer.from_file(str(folder / TOKENIZER))
        if hasattr(tokenizer, "compile"):
            tokenizer.padding = tokenizer.truncation = None
            tokenizer = tokenizer.compile()
        else:  # Before 1.0, which other packages in the same environment may require.
            tokenizer.no_padding()
            tokenizer.no_truncation()
        self._tokenizer = tokenizer
        # An English model's vocabulary has a few hundred Chinese characters, and none of their words.
        self.reads_chinese = len(self._tokenizer.encode("我们", add_special_tokens=False).ids) == 1
        self.dimensions = len(self.embed("ready"))

    def embed(self, text: str, max_tokens: int = MAX_TOKENS) -> "Vector":
        """A unit vector. One text a run: in a batch, a quantised model's answer depends on the others."""
        import numpy as np

        ids = self._tokenizer.encode(text[: 8 * max_tokens].encode(errors="replace").decode()).ids
        tokens = np.array([ids[:-1][: max_tokens - 1] + ids[-1:]], dtype=np.int64)
        feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": tokens * 0}
        output = self._session.run(None, {name: feed[name] for name in self._inputs})[0][0]
        vector: Vector = output.mean(axis=0) if output.ndim == 2 else output
        vector /= np.linalg.norm(vector) or 1
        return vector


class Supply:
    """Where the runtime and one model come from. ``name`` is a folder, or a model on Hugging Face."""

    def __init__(self, name: str, data: Path, env: Mapping[str, str] = os.environ) -> None:
        self.name = name
        self._env = env
        self._runtime = data / "runtime"
        self._on_hub = bool(_HUB_NAME.fullmatch(name))  # Never a folder in the user's project.
        self._folder = data / "models" / name.replace("/", "--") if self._on_hub else Path(name).expanduser()
        self._failure_note = data / "models/last-failure.txt"

    def is_here(self) -> bool:
        """Whether loading needs no install and no download."""
        return self._has_files() and (_importable() or runtime.installed("semantic", self._runtime))

    def last_failure(self) -> str:
        """Why the latest attempt to load this model failed, in any process. Empty if it did not."""
        try:
            name, _, failure = self._failure_note.read_text("utf-8", "replace").partition("\n")
        except OSError:
            return ""
        return failure if name == self.name else ""

    def fetch(self) -> None:
        """Install and download what is missing or damaged."""
        with self._noting_failure():
            if not (self._on_hub or self._has_files()):
                cause = f"{self._folder} does not hold a model."
                raise InstallError(cause, fix=f"It needs {TOKENIZER} and one of {', '.join(WEIGHTS)}.")
            if not _importable():
                runtime.activate("semantic", self._runtime, self._env)
            for choices in ((TOKENIZER,), WEIGHTS):
                if not self._find(choices):
                    hub.download(self._folder, self.name, choices, self._env)

    def load(self) -> Model:
        self.fetch()
        with self._noting_failure():
            model = self._load()
        with suppress(OSError):
            self._failure_note.unlink()
        return model

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except InstallError as error:
            with suppress(OSError):
                note = f"{self.name}\n{error}".encode(errors="replace")
                files.replace(self._failure_note, note, durable=False)
            raise

    def _load(self) -> Model:
        weights = self._find(WEIGHTS) or self._folder / WEIGHTS[0]
        try:
            return Model(self._folder, weights)
        except ImportError as error:
            cause = f"The model's packages cannot be loaded on this system: {_brief(error)}."
            raise InstallError(cause, fix="Set semantic to off to stop trying.") from error
        except Exception as error:  # Neither library has an error family.
            cause = f"The model in {self._folder} cannot be loaded: {_brief(error)}."
            fix = "Delete that folder to download it again." if self._on_hub else "Check its files."
            raise InstallError(cause, fix=fix) from error

    def _find(self, choices: tuple[str, ...]) -> Path | None:
        found = (self._folder / file for file in choices if hub.holds(self._folder, self.name, file))
        return next(found, None)

    def _has_files(self) -> bool:
        return bool(self._find((TOKENIZER,)) and self._find(WEIGHTS))


class Embedder:
    """One model, for all the stores of this process."""

    def __init__(self, supply: Supply) -> None:
        self.name = supply.name
        self.supply = supply
        self.model: Model | None = None
        self.failure = ""  # Why the last attempt to load it failed.
        self._retry_at = 0.0
        self._queries: dict[tuple[str, int], Vector] = {}
        self._loading = threading.Lock()
        self._asking = threading.Lock()

    def is_available(self) -> bool:
        """Whether the model is loaded, or worth an attempt."""
        return time.monotonic() >= self._retry_at

    def require(self) -> Model:
        """Install, download and load the model as needed. Raises ``InstallError``."""
        with self._loading:
            try:
                self.model = self.model or self.supply.load()
            except InstallError as error:
                self.failure, self._retry_at = str(error), time.monotonic() + RETRY_S
                raise
            self.failure, self._retry_at = "", 0.0
            return self.model

    def load(self) -> Model | None:
        """The model, or None while it cannot be had."""
        with suppress(InstallError):
            return self.require() if self.is_available() else None
        return None

    def query_vector(self, text: str, max_tokens: int = QUERY_TOKENS) -> "Vector":
        """Made once for all stores. The model must be loaded."""
        with self._asking:
            if (vector := self._queries.get((text, max_tokens))) is None:
                if len(self._queries) >= REMEMBERED_QUERIES:
                    del self._queries[next(iter(self._queries))]
                vector = self._queries[text, max_tokens] = self.require().embed(text, max_tokens)
            return vector

    def map_gently(self, embed: Callable[[str], "Vector"], texts: Iterable[str]) -> list["Vector"]:
        """On one processor core, behind whatever else wants it.

        The thread does nothing else, since it must hold no lock that a prompt waits for.
        """
        from concurrent.futures import ThreadPoolExecutor  # Only the worker needs it.

        with ThreadPoolExecutor(1, "ovmem-embed", _lower_priority) as thread:
            return list(thread.map(embed, texts))


_embedders: "weakref.WeakValueDictionary[tuple[str, Path], Embedder]" = weakref.WeakValueDictionary()


def shared_embedder(name: str, data: Path, env: Mapping[str, str]) -> Embedder:
    """The first caller's variables say how the model is downloaded."""
    return _embedders.setdefault((name, data), Embedder(Supply(name, data, env)))


def _lower_priority() -> None:
    """Of the calling thread alone."""
    with suppress(OSError):
        if sys.platform == "win32":
            import ctypes

            ctypes.windll.kernel32.SetThreadPriority(ctypes.c_void_p(-2), -2)  # This thread; the lowest.
        elif sys.platform == "darwin":
            os.setpriority(3, 0, 0x1000)  # PRIO_DARWIN_THREAD and PRIO_DARWIN_BG.
        elif sys.platform == "linux":
            os.nice(NICENESS)


def _importable() -> bool:
    return all(importlib.util.find_spec(package) for package in _PACKAGES)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")

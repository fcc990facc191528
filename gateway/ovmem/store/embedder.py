"""A small ONNX sentence model: getting it, and turning text into a vector with it.

numpy and the rest may not be installed yet, and are slow to load, so each is imported where it is used.
"""

import importlib.util
import os
import re
from collections.abc import Iterator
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

MAX_TOKENS = 256
TOKENIZER = "tokenizer.json"
WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")

_PACKAGES = ("numpy", "onnxruntime", "tokenizers")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")

# Or onnxruntime writes a device id and reports to Microsoft. It reads this once, as it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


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

    def __init__(self, name: str, data: Path) -> None:
        self.name = name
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
                runtime.activate("semantic", self._runtime)
            for choices in ((TOKENIZER,), WEIGHTS):
                if not self._find(choices):
                    hub.download(self._folder, self.name, choices)

    def load(self, *, fetch: bool = True) -> Model:
        if fetch:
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
            model = Model(self._folder, weights)
            model.embed("ready")
        except ImportError as error:
            cause = f"The model's packages cannot be loaded on this system: {_brief(error)}."
            raise InstallError(cause, fix="Set semantic to off to stop trying.") from error
        except Exception as error:  # Neither library has an error family.
            cause = f"The model in {self._folder} cannot be loaded: {_brief(error)}."
            fix = "Delete that folder to download it again." if self._on_hub else "Check its files."
            raise InstallError(cause, fix=fix) from error
        return model

    def _find(self, choices: tuple[str, ...]) -> Path | None:
        found = (self._folder / file for file in choices if hub.holds(self._folder, self.name, file))
        return next(found, None)

    def _has_files(self) -> bool:
        return bool(self._find((TOKENIZER,)) and self._find(WEIGHTS))


def _importable() -> bool:
    return all(importlib.util.find_spec(package) for package in _PACKAGES)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:200].rstrip(".")

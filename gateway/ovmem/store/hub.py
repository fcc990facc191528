"""A model's files on Hugging Face or a mirror of it. No request carries a token."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ovmem.errors import ConfigError, InstallError
from ovmem.system import files
from ovmem.text.masking import mask

ENDPOINT = "https://huggingface.co"
MAX_REDIRECTS = 10
CONNECT_LIMIT_S = 30
SILENCE_LIMIT_S = 300  # A mirror may fetch the whole file before it answers.


class Pin(NamedTuple):
    revision: str
    sha256: Mapping[str, str]


PINS = {
    "Xenova/all-MiniLM-L6-v2": Pin(
        "751bff37182d3f1213fa05d7196b954e230abad9",
        {
            "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
            "onnx/model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
            "onnx/model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
        },
    )
}


def holds(folder: Path, model: str, file: str) -> bool:
    """Whether the folder has this file of the model, with the right hash if the model is pinned."""
    path, pin = folder / file, PINS.get(model)
    try:
        return path.is_file() and (not pin or _sha256(path, files.stamp(path)) == pin.sha256.get(file))
    except OSError:
        return False


def download(folder: Path, model: str, choices: Sequence[str], env: Mapping[str, str]) -> Path:
    """Save the first of these files that the model has."""
    import httpx
    from socksio import SOCKSError

    endpoint = env.get("HF_ENDPOINT", "").strip().rstrip("/") or ENDPOINT
    pin = PINS.get(model)
    failed = f"The model {model} could not be downloaded from {mask(endpoint)}"
    fix = "Set HF_ENDPOINT to a mirror of Hugging Face that works from here, or set semantic to off."
    if env.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes"):
        raise InstallError(f"{failed}: HF_HUB_OFFLINE is set.", fix="Unset it, or set semantic to off.")
    for file in (file for file in choices if not pin or file in pin.sha256):
        # Some mirrors keep only the main branch. The hash is the guarantee.
        for revision in (pin.revision, "main") if pin else ("main",):
            try:
                content = _get(f"{endpoint}/{model}/resolve/{revision}/{file}", env)
            except (httpx.HTTPError, httpx.InvalidURL, SOCKSError, ConfigError, OSError, ValueError) as error:
                reason = mask(str(error).rstrip(".")) or type(error).__name__
                raise InstallError(f"{failed}: {reason}.", fix=fix) from error
            if content is None:
                continue
            if pin and hashlib.sha256(content).hexdigest() != pin.sha256[file]:
                raise InstallError(f"{failed}: its {file} does not have the expected hash.", fix=fix)
            try:
                files.replace(folder / file, content)
            except OSError as error:
                cause = f"The model cannot be saved in {folder}: {error.strerror}."
                raise InstallError(cause, fix="Check its permissions and the free disk space.") from error
            return folder / file
    cause = f"{failed}: it has no {choices[0]} there, or the model is private."
    raise InstallError(cause, fix=fix if pin else "Check semanticModel, and HF_ENDPOINT if it is set.")


def _get(url: str, env: Mapping[str, str]) -> bytes | None:
    """None if there is no such file. Each step of a redirect gets the proxy that its own host needs."""
    import httpx

    from ovmem.system import network

    certificates = network.certificates(env)
    timeout = httpx.Timeout(SILENCE_LIMIT_S, connect=CONNECT_LIMIT_S)
    for _ in range(MAX_REDIRECTS):
        proxy = network.proxy_for(url, env)
        with httpx.Client(verify=certificates, proxy=proxy, timeout=timeout, trust_env=False) as client:
            response = client.get(url)
        if response.next_request:
            url = str(response.next_request.url)
        elif response.status_code in (401, 403, 404):  # The hub answers 401 for a name that it does not know.
            return None
        elif response.status_code != 200:
            raise ValueError(f"it answered HTTP {response.status_code}")
        elif response.headers.get("content-type", "").startswith("text/html"):
            raise ValueError("it answered with a web page")
        else:
            return response.content
    raise ValueError("it redirects without end")


@cache
def _sha256(path: Path, stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

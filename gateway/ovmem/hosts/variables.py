"""The environment variables that change what ovmem does. A host may keep some of them from the gateway."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ovmem.config import server
from ovmem.config.settings import DECLARED
from ovmem.system import paths

_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_OWN = (
    *("HOME", "STATE_DIR", "PENDING_DIR", "CLI_CONFIG_FILE", "CONFIG_FILE", "HARNESS"),
    *("AUTH_MODE", "CREDENTIAL_SOURCE", "CREDENTIALS_SOURCE"),
)
_FIXED = {
    *(each.variable for each in DECLARED.values()),
    *(f"OPENVIKING_{name}" for name in _OWN),
    *(*server.URL_VARIABLES, *server.KEY_VARIABLES, *server.IDENTITY_VARIABLES),
    *(server.MCP_VARIABLE, server.HEADERS_VARIABLE),
    *(*_PROXIES, *map(str.lower, _PROXIES)),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE"),
}


def names(env: Mapping[str, str]) -> list[str]:
    """With those that the user's ov.conf fills in."""
    filled_in = []
    with suppress(OSError):
        text = Path(paths.server_conf(env)).read_text(encoding="utf-8", errors="replace")
        filled_in = re.findall(r"\$\{?(\w+)", text)
    return sorted({*_FIXED, *filled_in})


def lacking(env: Mapping[str, str], wanted: Mapping[str, str]) -> list[str]:
    """Those of ``wanted`` that matter, and that ``env`` does not have alike."""
    matter = {*names(wanted), "HOME", *(name for name in wanted if name.startswith("OPENVIKING_"))}
    # A bypass pattern may fit a folder only by the link through which the user's shell reached it.
    if (folder := wanted.get("PWD")) and os.path.realpath(folder) != folder:
        matter.add("PWD")
    return sorted(name for name in matter if wanted.get(name) and wanted[name] != env.get(name))

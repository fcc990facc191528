"""The choice of a server, or of none, as a draft of ovcli.conf that is tried before it is saved."""

import copy
import time
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

from ovmem.config import documents, layers, normalise_url, server
from ovmem.errors import ConfigError
from ovmem.hosts import json_files
from ovmem.openviking.connection import Connection
from ovmem.openviking.rest import Api, Identity
from ovmem.system.watch import Watch

HOSTED_URL = "https://api.vikingdb.cn-beijing.volces.com/openviking"
DEFAULT_URL = "http://127.0.0.1:1933"
# What belongs to one server, and must not follow the file to another.
CREDENTIALS = (
    *("api_key", "root_api_key", "extra_headers", "account", "account_id", "user", "user_id"),
    *("apiKey", "accountId", "userId", "authMode", "auth_mode"),
)


class Draft:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._saved = documents.read_confs(env, Watch())
        self._confs = copy.deepcopy(self._saved)
        self.path = Path(self._confs.cli.path)

    def use_no_server(self) -> None:
        """The address and the key stay in the file, for the way back."""
        content = self._confs.cli.content
        for block in self._confs.plugin_blocks():
            block.pop("server", None)
        content["plugin"] = self._confs.cli.block("plugin") | {"server": "off"}

    def use_server(self, url: str, key: str = "", account: str = "", user: str = "") -> None:
        """What is not given is kept, if the server is the same."""
        content, url = self._confs.cli.content, normalise_url(url)
        moved = not self.is_saved_server(url)
        for block in (content, *self._confs.plugin_blocks()):
            if not isinstance(block.get("server"), dict):
                block.pop("server", None)
            for name in CREDENTIALS if moved else ():
                block.pop(name, None)
        given = {
            "url": url,
            "api_key": server.bare_key(key),
            "account": account.strip(),
            "user": user.strip(),
        }
        content |= {name: value for name, value in given.items() if value}

    def is_saved_server(self, url: str) -> bool:
        with suppress(ConfigError):
            if saved := server.resolve(server.Candidates({}, self._saved)):
                return server.origin(saved.url) == server.origin(normalise_url(url))
        return False

    async def try_out(self) -> Identity:
        """Raises what went wrong."""
        settings, _ = layers.resolve(self._confs.layers())
        drafted = server.resolve(server.Candidates({}, self._confs))
        assert drafted, "use_server comes first"
        drafted = replace(drafted, url_source="your answer", key_source="your answer")
        async with aclosing(Connection(drafted, settings.agent_id, self._env)) as connection:
            return await Api(connection).probe(settings.timeout_ms / 1000)

    def save(self) -> Path | None:
        """Gives the backup, which is made only when something of the old file is lost."""
        old, new, backup = self._saved.cli.content, self._confs.cli.content, None
        if new == old:
            return None
        if any(name in old and old[name] != new.get(name) for name in ("url", *CREDENTIALS)):
            backup = self.path.with_name(f"{self.path.name}.bak.{int(time.time())}")
            json_files.write(backup, self.path.read_bytes())
        json_files.write(self.path, json_files.encode(new))
        self.path.chmod(0o600)
        return backup

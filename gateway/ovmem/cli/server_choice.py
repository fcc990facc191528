"""Setup's questions about a server. The answers make a draft of ovcli.conf, which is tried first."""

import copy
import os
import sys
import time
from collections.abc import Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
import click

from ovmem.cli.running import done
from ovmem.config import Loader, documents, layers, normalise_url, server
from ovmem.errors import ConfigError, Refusal, ServerError
from ovmem.hosts import json_files
from ovmem.openviking.connection import Connection
from ovmem.openviking.rest import Api, Identity
from ovmem.system import paths
from ovmem.system.watch import Watch

HOSTED_URL = "https://api.vikingdb.cn-beijing.volces.com/openviking"
DEFAULT_URL = "http://127.0.0.1:1933"
# What belongs to one server, and must not follow the file to another.
CREDENTIALS = (
    *("api_key", "root_api_key", "extra_headers", "account", "account_id", "user", "user_id"),
    *("apiKey", "accountId", "userId", "authMode", "auth_mode"),
)


@dataclass
class ServerAnswers:
    """The flags that choose a server. None is a question that is still open."""

    yes: bool
    local: bool
    hosted: bool
    url: str | None
    api_key: str | None
    account: str
    user: str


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


def choose_server(answers: ServerAnswers) -> Draft:
    try:
        saved = Loader(os.environ).load(paths.user_home(os.environ)).server
        current, is_local = saved.url if saved else None, not saved
    except ConfigError:  # The answer may mend it; if not, the doctor names it.
        current, is_local = None, False
    if answers.api_key == "-":
        answers.api_key = sys.stdin.readline()
    if answers.hosted:
        answers.url = HOSTED_URL
    elif not (answers.local or answers.url):
        if answers.api_key or answers.account or answers.user:
            if not current:
                raise click.UsageError("Say which server that is for, with --url or --hosted.")
            answers.url = current
        elif not answers.yes:
            _ask_where(answers, current)
    while answers.url:
        draft = Draft(os.environ)
        try:
            _try_server(answers, draft, answers.url)
            return draft
        except (ConfigError, ServerError) as error:
            if answers.yes or not sys.stdin.isatty():
                raise click.ClickException(f"{error} Nothing was changed.") from None
            click.secho(str(error), fg="red")
            if isinstance(error, ServerError) and error.refusal is Refusal.NO_IDENTITY:
                answers.account, answers.user = click.prompt("Account"), click.prompt("User")
            else:
                _ask_where(answers, current)
    draft = Draft(os.environ)
    if answers.local and not is_local:
        draft.use_no_server()
    return draft


def _ask_where(answers: ServerAnswers, current: str | None) -> None:
    choices = {"keep": f"As now: on {current} too"} if current else {}
    choices |= {
        "local": "On this computer only",
        "url": "On a self-hosted OpenViking server too",
        "hosted": "On Volcengine's hosted OpenViking service too",
    }
    click.echo("Where should memories be kept?")
    for number, text in enumerate(choices.values(), 1):
        click.echo(f"  {number}. {text}")
    names, again = list(choices), "hosted" if answers.url == HOSTED_URL else "url"
    default = names.index(again) + 1 if answers.url else 1
    choice = names[click.prompt("Choice", default, type=click.IntRange(1, len(names))) - 1]
    answers.local, answers.api_key = choice == "local", None
    if choice == "url":
        answers.url = click.prompt("Its address", answers.url or current or DEFAULT_URL)
    else:
        answers.url = HOSTED_URL if choice == "hosted" else None


def _try_server(answers: ServerAnswers, draft: Draft, url: str) -> None:
    if answers.api_key is None and not answers.yes:
        hint = "keeps the saved one" if draft.is_saved_server(url) else "for none"
        answers.api_key = click.prompt(f"Its API key (Enter {hint})", "", hide_input=True, show_default=False)
    draft.use_server(url, answers.api_key or "", answers.account, answers.user)
    who = anyio.run(draft.try_out)
    done(f"OpenViking {who.version} answers, and knows you as {who.user}.")

"""Looks through what was read for mistakes. Only the doctor needs this. No message holds a key."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ovmem.config import layers, server
from ovmem.config.documents import CLIENT_FIELDS, FOUR_MEM_KEYS, WORKSPACE_GROUPS, Document
from ovmem.config.layers import ConfigWarning, WarningKind
from ovmem.config.loader import Inputs
from ovmem.config.project import PRESETS, VARIABLE
from ovmem.config.settings import DECLARED, WORKSPACE_KEYS, Settings
from ovmem.config.trust import Change
from ovmem.errors import ConfigError
from ovmem.text import filters

SETTING_KEYS = [key for each in DECLARED.values() for key in (each.key, *each.old)]
CONNECTION_KEYS = ("apiKey", "accountId", "userId", "authMode", "auth_mode")
CLI_FIELDS = (*CLIENT_FIELDS, "actor_peer_id", "peer_id", "root_api_key", "extra_headers", "plugin", "server")
# The upstream plugins' settings that mean nothing here.
NO_EFFECT = re.compile(
    r"recall(MaxTokens|QueryExpansion|EventsDecayProtection|ContextTimeoutMs|TokenBudget|MaxContentChars"
    r"|PreferAbstract|TimeoutMs|Ledger|Budget|Rewrite|Compress\w*)"
    r"|capture(ToolMaxChars|LastAssistantOnStop|ToolResults|WithoutSession)"
    r"|commit(KeepRecentCount|TurnThreshold)|profile(Token)?Budget|skillCatalog(TokenBudget)?"
    r"|resume(ContextBudget|Archive(Inject|TokenBudget|MaxChars))|secretExec(Approval)?"
    r"|repoContext(CacheTtlMs)?|takeover\w*|writePathAsync|sessionStartMaxBytes|dataDir|nativeAgents"
    r"|autoCommitOnCompact|skipSubagentSessions|logLevel|fallbackPaths"
    r"|pending(MaxRetries|TtlDays|ReplayLimit)|min_client_version|labels|usage"
)
CREDENTIAL = re.compile(
    r"(base|mcp)?url|(root)?apikey|(bearer|gateway|oidc)token|ldap(username|password)|(account|user)(id)?"
    r"|authmode|extraheaders|credential(source|path)|(cli)?configfile|configpath"
)


def warnings(
    inputs: Inputs, settings: Settings, sources: Mapping[str, str], changes: Iterable[Change]
) -> tuple[ConfigWarning, ...]:
    found = [*inputs.warnings, *_keys(inputs), *_values(inputs), *_rules(settings, sources)]
    found += [_untrusted(change) for change in changes if change.held]
    if settings.server != "off":
        found += _connection(inputs.connection)
    return tuple(dict.fromkeys(found))


def _untrusted(change: Change) -> ConfigWarning:
    whose = change.owner and f", which belongs to {change.owner}"
    cause = f"{change.source} is not trusted to {change.what}{whose}."
    return ConfigWarning(
        WarningKind.UNTRUSTED, cause, "To allow it, run in that project: ovmem workspace trust"
    )


def _keys(inputs: Inputs) -> Iterator[ConfigWarning]:
    cli, conf = inputs.confs
    known = (*SETTING_KEYS, *CONNECTION_KEYS)
    for block in inputs.confs.plugin_blocks(inputs.host):
        # An object here is the block of one agent.
        keys = (key for key, value in layers.flatten(block).items() if not isinstance(value, dict))
        yield from _unknown(cli.path, keys, known)
    yield from _unknown(conf.path, layers.flatten(conf.block("claude_code")), known)
    for key in layers.flatten(cli.content):
        # The ov command keeps other fields in this file, so only a near miss is a mistake.
        if key in CLI_FIELDS:
            continue
        if _nearest(key, CLI_FIELDS, 0.8):
            yield from _unknown(cli.path, [key], CLI_FIELDS)
        elif key in known or key in ("claude_code", "claude-code"):
            yield ConfigWarning(
                WarningKind.UNKNOWN_KEY,
                f"{key} does nothing at the top of {cli.path}.",
                'Move it into "plugin".',
            )
    for document in inputs.four_mem:
        yield from _unknown(document.path, layers.flatten(document.content), (*FOUR_MEM_KEYS, "storagePath"))
    for document in inputs.workspace:
        yield from _workspace_keys(document)
    for variable, value in inputs.env.items():
        key = re.sub("_(.)", lambda after: after[1].upper(), variable.removeprefix("OPENVIKING_").lower())
        if variable.startswith("OPENVIKING_") and value and NO_EFFECT.fullmatch(key):
            yield ConfigWarning(WarningKind.NO_EFFECT, f"{variable} has no effect in ovmem.")


def _workspace_keys(document: Document) -> Iterator[ConfigWarning]:
    if credentials := sorted(set(_credentials(document.content))):
        cause = f"{document.path} sets {', '.join(credentials)}, which a workspace file cannot."
        yield ConfigWarning(WarningKind.STRIPPED_KEYS, cause, "Keep addresses and keys in ovcli.conf.")
    flat = layers.flatten(document.content, WORKSPACE_GROUPS)
    keys = (key for key in flat if key.rpartition(".")[2] not in credentials)
    yield from _unknown(document.path, keys, (*WORKSPACE_KEYS, "version"))


def _credentials(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for member in value:
            yield from _credentials(member)
    elif isinstance(value, dict):
        for key, member in value.items():
            if CREDENTIAL.fullmatch(key.replace("_", "").lower()):
                yield key
            elif key != "labels":
                yield from _credentials(member)


def _unknown(path: str, keys: Iterable[str], known: tuple[str, ...]) -> Iterator[ConfigWarning]:
    for key in keys:
        if key in known or key.startswith(("$", "_", "//")):  # $schema, and comments by convention.
            continue
        if NO_EFFECT.fullmatch(key):
            yield ConfigWarning(WarningKind.NO_EFFECT, f"{key} in {path} has no effect in ovmem.")
        else:
            right = _nearest(key, known, 0.7)
            fix = f"Did you mean {right}?" if right else "Remove it."
            yield ConfigWarning(WarningKind.UNKNOWN_KEY, f"{key} in {path} is not a setting.", fix)


def _nearest(key: str, known: Iterable[str], likeness: float) -> str:
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(key.lower(), by_lower_case, 1, likeness)
    return by_lower_case[close[0]] if close else ""


def _values(inputs: Inputs) -> Iterator[ConfigWarning]:
    for declared in DECLARED.values():
        yield from layers.unreadable(declared, inputs.layers)
        match list(layers.readable(declared, inputs.layers)):
            case [(top, value), (below, hidden), *_] if top.source == declared.variable and value != hidden:
                yield _overridden(declared.variable, declared.key, below.source)


def _rules(settings: Settings, sources: Mapping[str, str]) -> Iterator[ConfigWarning]:
    for name in ("recall_query_filters", "capture_filters"):
        for problem in filters.problems(getattr(settings, name)):
            cause = f"{DECLARED[name].key} in {sources[name]}: {problem}"
            yield ConfigWarning(
                WarningKind.BAD_FILTER, cause, "Write it like s/old/new/g, d/drop/ or k/keep/."
            )
    rule = settings.peer_source
    if isinstance(rule, str) and rule not in PRESETS and not VARIABLE.search(rule):
        cause = f"The peer source {rule!r} in {sources['peer_source']} is unknown, and acts as git."
        yield ConfigWarning(
            WarningKind.UNREADABLE_VALUE, cause, "Use git, cwd, none or a template such as {dir}."
        )


def _connection(offered: server.Candidates) -> Iterator[ConfigWarning]:
    addresses = []
    for address in offered.urls:
        with suppress(ConfigError):
            addresses.append(address._replace(text=server.normalise_url(address.text)))
    fields = {"url": addresses, "api_key": offered.keys, "account": offered.accounts, "user": offered.users}
    for field, values in fields.items():
        # ov.conf describes its own server; pointing elsewhere contradicts nothing in it.
        in_file = next((each for each in values if each.source == offered.cli.path), None)
        if in_file and in_file.text != values[0].text:
            yield _overridden(values[0].source, field, in_file.source)
    if offered.urls and "@" in offered.urls[0].text:
        cause = f"The user and password in the URL in {offered.urls[0].source} are not sent."
        yield ConfigWarning(
            WarningKind.STRIPPED_KEYS, cause, "Put the key in api_key, or a proxy's in extra_headers."
        )
    if offered.keys and not (offered.urls or offered.mcp_urls or offered.in_cli):
        cause = f"{offered.keys[0].source} is set, but no server is configured."
        yield ConfigWarning(WarningKind.NO_EFFECT, cause, "Set OPENVIKING_URL to use one.")
    for raw, source in offered.headers:
        with suppress(ConfigError):
            for name in server.parse_headers(raw, source):
                if name.lower() in server.RESERVED_HEADERS:
                    cause = f"The extra header {name} in {source} is not sent: ovmem sets it."
                    yield ConfigWarning(WarningKind.STRIPPED_KEYS, cause, "Remove it.")


def _overridden(variable: str, key: str, path: str) -> ConfigWarning:
    cause = f"{variable} overrides a different {key} in {path}."
    return ConfigWarning(WarningKind.OVERRIDDEN, cause, f"To use the file's value, run: unset {variable}")

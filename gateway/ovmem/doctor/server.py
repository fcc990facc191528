"""Whether the server answers, takes the key, searches, lists its tools and extracts, and what its log says.

These use the backend's API and not ``recall.remote``, which would leave its outcome for the status line.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, aclosing
from dataclasses import replace

from ovmem.config import Server, documents
from ovmem.config.server import bare_key
from ovmem.doctor.exam import Exam, Finding
from ovmem.errors import Fault, ServerError
from ovmem.openviking.mcp import McpSession
from ovmem.openviking.rest import each_at_once
from ovmem.recall import former_peers
from ovmem.system.watch import Watch
from ovmem.text.masking import mask
from ovmem.text.plural import counted

HEALTHY = ("ok", "not_configured", "not_supported")
# From this version on, a key in ov.conf that the server does not know is only a warning.
TOLERANT_SINCE = (0, 4, 22)

STARTED = re.compile(r"Uvicorn running on", re.I)
START_FAILURES = {
    "configuration file not found": (
        "it has no ov.conf",
        "Write ~/.openviking/ov.conf, or name the file in OPENVIKING_CONFIG_FILE.",
    ),
    "(?<!ignoring )unknown config field|extra inputs are not permitted": (
        "ov.conf has a key that it does not know, such as claude_code or server.url",
        "Move that key to ovcli.conf, or upgrade the server.",
    ),
    "requires server.host to be localhost": (
        "with no root key it listens only on this computer",
        'In ov.conf, set server.root_api_key, or set server.host to "127.0.0.1".',
    ),
    "empty string is not allowed": ("root_api_key is an empty string", "Set it to a key, or to null."),
    "already using the data directory": (
        "another server has the same workspace",
        "Stop that one, or change storage.workspace in ov.conf.",
    ),
    "EmbeddingRebuildRequiredError": (
        "its embedding model is not the one that built the index",
        "Go back to the old model, or set a new storage.workspace in ov.conf.",
    ),
    "address already in use": (
        "its port is taken",
        "Stop what has the port, or change server.port in ov.conf.",
    ),
    "authentication health check failed": (
        "it cannot reach its OIDC or LDAP provider",
        "Check that provider, and its address in ov.conf.",
    ),
}
RUNNING_FAILURES = {
    "dimension mismatch": (
        "The embedding size is not the index's, so new memories are lost.",
        "Go back to the old model, or set a new storage.workspace in ov.conf.",
    ),
    "backup VLM also failed": ("The extraction model fails.", "Check vlm and its key in ov.conf."),
    "circuit breaker is open": (
        "The embedding model is down.",
        "Check embedding in ov.conf; queued work is kept.",
    ),
}


async def reach(exam: Exam) -> AsyncIterator[Finding]:
    server = exam.config.server
    if not server:
        yield Finding("ok", "No server is in use: memory is local.")
        return
    backend, flaw = exam.backend, _flaw_in_key(server)
    key = f"key {_shown(server.key)} from {server.key_source}" if server.key else "no key"
    where = f"Address from {server.url_source}; {key}."
    if exam.offline:
        yield Finding("info", f"{server.url} was not asked, under --offline.", where)
    else:
        try:
            with _deadline(exam):
                exam.identity = await backend.api.identity()
        except ServerError as error:
            yield _unusable(exam, error, where, flaw)
            return
        exam.passed.add("server")
        yield Finding("ok", f"OpenViking {exam.identity.version} answers at {server.url}.", where)
    if flaw:
        yield flaw


async def search(exam: Exam) -> AsyncIterator[Finding]:
    try:
        who = await exam.backend.api.probe(exam.timeout_s, "--timeout")
    except ServerError as error:
        embedder = error.status in (500, 503) or error.fault is Fault.TIMEOUT
        detail = "It answers, but cannot search: that points to its embedding model (embedding in ov.conf)."
        yield Finding.of(error, detail if embedder else "")
        return
    exam.passed.add("search")
    yield Finding(
        "ok", f"Memories can be searched as {who.user}.", f"Mode {who.auth_mode}, role {who.role or 'none'}."
    )


def identity(exam: Exam) -> Iterator[Finding]:
    server, who = exam.backend.server, exam.identity
    if who and who.auth_mode == "api_key":
        for what, given, real in (("account", server.account, who.account), ("user", server.user, who.user)):
            if given and real and given != real:
                title = f"The {what} is set to {given}, but the key is {real}'s, and the key decides."
                yield Finding("warn", title, fix=f"Remove the {what} setting, or use a key of {given}.")


async def readiness(exam: Exam) -> AsyncIterator[Finding]:
    try:
        with _deadline(exam):
            parts = (await exam.backend.api.get_json("/ready")).get("checks") or {}
    except ServerError as error:
        if error.status == 503:  # Anything else is an older server, or a proxy that hides the route.
            yield Finding("warn", error.cause, fix="On the server's computer, run: openviking-server doctor")
        return
    for name, part in parts.items():
        if (status := part.get("status") if isinstance(part, dict) else part) not in HEALTHY:
            yield Finding(
                "warn", f"The server's {name} is not ready.", str(status), "Run: openviking-server doctor"
            )


async def old_peers(exam: Exam) -> AsyncIterator[Finding]:
    """Where the upstream plugin filed this project's memories under a path."""
    api = exam.backend.api
    try:
        with _deadline(exam):
            found = await former_peers.refresh(exam.context, exam.backend)
            who = await api.identity()
            held = await each_at_once(lambda peer: api.ls(who.memories(peer), recursive=True), found.likely)
    except ServerError as error:
        yield Finding("info", "The server does not list its peers.", error.cause)
        return
    if found.certain:
        yield Finding("ok", f"Memories filed under {', '.join(found.certain)} are recalled here too.")
    for peer, listed in zip(found.likely, held, strict=True):
        if not all(each.is_folder for each in listed):
            title = f"Memories under {peer} may be this project's, and are not recalled here."
            yield Finding("warn", title, fix=f"If they are, run: ovmem workspace merge {peer}")


async def tools(exam: Exam) -> AsyncIterator[Finding]:
    if not exam.config.settings.mcp_enabled:
        return
    try:
        async with aclosing(McpSession(exam.backend.connection)) as session:
            with _deadline(exam):
                listed = await session.list_tools()
    except ServerError as error:
        yield Finding.of(
            error, "The REST API works, so a proxy in front of the server does not forward /mcp."
        )
        return
    yield Finding("ok", f"{exam.backend.server.mcp_url} lists {len(listed)} tools.")


async def extraction(exam: Exam) -> AsyncIterator[Finding]:
    if any(part.state == "failed" for part in exam.app.outbox.queue.backlog()):
        return  # The outbox's finding says the same, and how to send those turns again.
    try:
        with _deadline(exam):
            tasks = await exam.backend.api.commit_tasks()
    except ServerError as error:
        yield Finding("info", "The server does not show its extractions.", error.cause)
        return
    ended = [task for task in tasks if task.status in ("completed", "failed")]
    if ended and ended[0].status == "failed":
        fix = "Mend the server's extraction model (vlm in ov.conf)."
        yield Finding("fail", "The server's latest extraction failed.", ended[0].error, fix)
    elif ended:
        yield Finding("ok", f"The server's latest extraction kept {counted(ended[0].memories, 'memory')}.")


def client_keys_in_ov_conf(exam: Exam) -> Iterator[Finding]:
    conf = documents.read_confs(exam.app.env, Watch()).server
    stray = {"claude_code": "claude_code" in conf.content, "server.url": "url" in conf.block("server")}
    if not (names := " and ".join(name for name, is_there in stray.items() if is_there)):
        return
    fix = 'Move it to ovcli.conf: settings go under "plugin", the address in "url".'
    release = exam.identity.release if exam.identity and exam.backend.server.loopback else ()
    if release and release < TOLERANT_SINCE:
        title = f"OpenViking {'.'.join(map(str, release))} will not start again with {names} in {conf.path}."
        yield Finding("warn", title, fix=fix)
    elif not release:
        tolerant = ".".join(map(str, TOLERANT_SINCE))
        yield Finding(
            "info", f"A server before {tolerant} does not start with {names} in {conf.path}.", fix=fix
        )


def _unusable(exam: Exam, error: ServerError, where: str, flaw: Finding | None) -> Finding:
    """One finding, with the best explanation that there is."""
    if error.fault is Fault.UNREACHABLE and exam.log_findings:
        reason = exam.log_findings.pop(0)
        return Finding("fail", error.cause, f"{reason.title}\n{reason.detail}", reason.fix)
    if error.fault is not Fault.AUTH and not exam.backend.in_use:
        source = exam.backend.server.url_source
        title = f"{source} describes a server that has never answered, so memory is local."
        return Finding("info", title, error.cause)
    if error.fault is Fault.AUTH and flaw:
        return replace(flaw, level="fail", title=error.cause, detail=flaw.title)
    return Finding.of(error, where)


def _flaw_in_key(server: Server) -> Finding | None:
    if not server.key or server.key == bare_key(server.key):
        return None
    title = f'The key in {server.key_source} has quotes, spaces or "Bearer" in it.'
    return Finding("warn", title, fix=f"Put only the key itself in {server.key_source}.")


def _shown(key: str) -> str:
    return f"{key[:4]}…{key[-4:]}" if len(key) >= 24 else "…"


def _deadline(exam: Exam) -> AbstractContextManager[None]:
    return exam.backend.connection.deadline(exam.timeout_s, "--timeout")


def read_log(exam: Exam) -> Iterator[Finding]:
    """Leaves its findings in the exam: one of them may be why the server cannot be reached."""
    if not exam.server_log:
        return
    signs = {
        sign: Finding("fail", f"The server did not start: {why}.", fix=fix)
        for sign, (why, fix) in START_FAILURES.items()
    } | {sign: Finding("warn", title, fix=fix) for sign, (title, fix) in RUNNING_FAILURES.items()}
    any_sign = re.compile("|".join(signs), re.I)
    latest: dict[str, str] = {}  # The last line with each sign, in the order of the log.
    with exam.server_log.open(encoding="utf-8", errors="replace") as log:
        for line in log:
            if STARTED.search(line):  # What came before has been mended, or will be said again.
                latest.clear()
            elif any_sign.search(line):
                sign = next(sign for sign in signs if re.search(sign, line, re.I))
                latest.pop(sign, None)
                latest[sign] = line
    secrets = exam.config.secrets if "settings" in exam.passed else ()
    found = [replace(signs[sign], detail=mask(line, secrets).strip()[:300]) for sign, line in latest.items()]
    # Only the last start counts.
    exam.log_findings = [each for each in found if each.level == "fail"][-1:] or found[::-1]
    if not found:
        yield Finding("info", f"{exam.server_log} shows no known failure.")


def rest_of_log(exam: Exam) -> Iterator[Finding]:
    yield from exam.log_findings

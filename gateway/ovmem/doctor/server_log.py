"""Explains what an OpenViking server wrote to its log."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ovmem.doctor.exam import Exam, Finding
from ovmem.text.masking import mask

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


def read(exam: Exam) -> Iterator[Finding]:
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


def unreported(exam: Exam) -> Iterator[Finding]:
    yield from exam.log_findings

"""What this computer holds, and what happened last."""

import os
import re
import shlex
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import datetime
from urllib.parse import unquote

from ovmem.doctor.exam import Exam, Finding
from ovmem.errors import ServerError
from ovmem.memories import merge_hints
from ovmem.outbox.queue import State
from ovmem.serve import link
from ovmem.system import paths, state
from ovmem.text.plural import counted
from ovmem.tools import health

RECENT_S = 86400


def store_and_outbox(exam: Exam) -> Iterator[Finding]:
    status = health.status(exam.context)
    yield Finding(
        "info",
        f"This project sees {counted(status.memories, 'local memory')}.",
        f"Search by meaning: {status.semantic}",
    )
    # The settings have their own checks. So has the server, unless we may not ask it.
    elsewhere = ("settings", "delivery") if exam.offline else ("settings", "delivery", "server")
    held_by = state.read(exam.app.env, "outbox").get("held_by") or ""
    for problem in status.problems:
        if problem.topic not in elsewhere:
            yield Finding("fail" if problem.topic == "extraction" else "warn", problem.cause, fix=problem.fix)
    mine = exam.app.outbox.logins.alike(exam.config.server) if exam.config.server else []
    backlog = exam.app.outbox.queue.backlog()
    if waiting := sum(part.count for part in backlog if part.state is State.WAITING and part.login in mine):
        # While the server fails, that is the cause, and it has its own finding.
        stuck = "search" in exam.passed or (exam.offline and held_by)
        yield Finding(
            "warn" if stuck else "info",
            f"The outbox holds {counted(waiting, 'unsent item')}.",
            held_by,
            "Run: ovmem sync",
        )


async def other_peers(exam: Exam) -> AsyncIterator[Finding]:
    """After a move, a rename or a new origin, a project's memories are still under its old id."""
    project = exam.config.project
    if hints := merge_hints.hints(exam.context):
        yield Finding("info", " ".join(hints))
    if hints or not (project.peer and project.root):
        return
    known = {unquote(file.parent.name) for file in exam.config.storage_path.glob("projects/*/MEMORY.md")}
    if "search" in exam.passed:
        with suppress(ServerError), exam.backend.connection.deadline(exam.timeout_s):
            known.update(await exam.backend.api.peers())
    ending = re.sub(r"[^a-z0-9]+", "-", f"-{os.path.basename(project.root)}".lower())
    alike = sorted(peer for peer in known if peer.lower().endswith(ending))
    if alike and not known & {project.peer, *project.previous_peers}:
        fix = f"If that is this project, run: ovmem workspace merge {alike[0]}"
        yield Finding("info", f"This peer has no memories, but {', '.join(alike)} has.", fix=fix)


def core(exam: Exam) -> Iterator[Finding]:
    if pid := link.running(exam.app.env):
        yield Finding("ok", f"The core that all sessions share answers, as process {pid}.")
    else:
        yield Finding("info", "No core is running. The next session starts one.")


def latest(exam: Exam) -> Iterator[Finding]:
    env = exam.app.env
    if recall := state.read(env, "last-recall"):
        reasons = {"bypass": "the session was bypassed", "disabled": "recall was switched off"}
        outcome = reasons.get(
            recall.get("reason", ""), f"recall gave {counted(recall.get('count') or 0, 'memory')}"
        )
        yield Finding("info", f"At the last prompt, {_when(recall)}, {outcome}.", "`ovmem why` tells more.")
    if capture := state.read(env, "last-capture"):
        yield Finding("info", f"The last capture was {_when(capture)}.")
    error = state.read(env, "last-error")
    if error and time.time() - error["ts"] / 1000 < RECENT_S:
        file = shlex.quote(os.path.join(paths.state(env), "last-error.json"))
        fix = f"Please report it with that file, then run: rm {file}"
        yield Finding("warn", f"ovmem met an unexpected error {_when(error)}.", error["cause"], fix)


def _when(record: dict[str, float]) -> str:
    return f"{datetime.fromtimestamp(record.get('ts', 0) / 1000):on %Y-%m-%d at %H:%M}"

"""Claude Code's status line, from the state that the gateway keeps.

It runs after every message, before our dependencies are on the path: it makes no request, reads no
settings, and imports next to nothing.
"""

from __future__ import annotations

import json
import os
import time

from ovmem.system import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

    Fields = dict[str, Any]
    Segment = tuple[str, str]  # The text and its colour.

GREEN, YELLOW, RED, DIM = "32", "33", "31", "2"
SEPARATOR = " │ "
MAX_CHARS = 100
ACTIVITY_S = 30 * 60
EVENT_S = 60


def main() -> None:
    with open(0, "rb", closefd=False) as stdin:
        try:
            host = {} if stdin.isatty() else {**json.loads(stdin.read())}
        except (ValueError, TypeError):
            host = {}
    if text := line(os.environ, host, time.time()):
        os.write(1, f"{text}\n".encode(errors="replace"))


def line(env: Mapping[str, str], host: Fields, now_s: float) -> str:
    """``host`` is what Claude Code passes on stdin."""
    if _is_off(env, "OPENVIKING_STATUSLINE") or _is_off(env, "OPENVIKING_MEMORY_ENABLED"):
        return ""

    session = host.get("session_id")

    def own(name: str, within_s: float = ACTIVITY_S) -> Fields:
        """This session's record, while it is fresh. With no session named, the latest of any."""
        fields = state.read(env, state.of_session(session, name) if isinstance(session, str) else name)
        mine, written_ms = session in (None, fields.get("cc_session_id")), fields.get("ts")
        return fields if mine and isinstance(written_ms, int) and now_s - written_ms / 1000 < within_s else {}

    outbox = state.read(env, "outbox")
    parts: list[Callable[[], Iterator[Segment]]] = [
        lambda: _health(own("last-recall", float("inf")), state.read(env, "server"), outbox),
        lambda: _privacy(own("off-the-record", float("inf"))),
        lambda: _model({} if _is_off(env, "OPENVIKING_STATUSLINE_CTX") else host),
        lambda: _recall(own("last-recall")),
        lambda: _outbox(outbox),
        lambda: _capture(own("last-capture")),
        lambda: _event(own("last-session-event", EVENT_S)),
        lambda: _today(state.read(env, "daily-stats"), now_s),
    ]
    segments: list[Segment] = []
    for part in parts:
        try:
            segments += part()
        except (AttributeError, KeyError, TypeError, ValueError):  # Anyone may have written those files.
            continue
    while len(SEPARATOR.join(text for text, _ in segments)) > MAX_CHARS:
        segments.pop()
    plain = env.get("NO_COLOR") or env.get("OPENVIKING_STATUSLINE_NO_COLOR") or env.get("TERM") == "dumb"
    return SEPARATOR.join(text if plain else f"\x1b[{colour}m{text}\x1b[0m" for text, colour in segments)


def _health(recall: Fields, server: Fields, outbox: Fields) -> Iterator[Segment]:
    """``recall`` is this session's, and names the server that it uses."""
    if not recall:
        yield "OV", DIM  # No prompt has run yet, so nothing is known.
    elif recall["reason"] == "bypass":
        yield "OV ⚡ bypass", YELLOW
    elif recall["reason"] == "disabled":
        yield "OV recall off", DIM
    elif recall["reason"] == "error":
        yield "OV ✗ see /ovmem:doctor", RED
    elif recall["server_url"] is None:
        yield "OV ✓ local", GREEN
    elif "fault" not in server or recall["server_url"] != server["url"]:
        yield "OV ✓", GREEN
    elif server["fault"] == "auth":
        yield "OV ✗ key refused", RED
    elif server["fault"] == "timeout":
        yield "OV ⚠ slow", YELLOW
    elif outbox.get("ts", 0) > server["ts"] and not outbox["held_by"]:
        yield "OV ✓", GREEN  # A delivery has gone through since.
    else:
        yield "OV ✗ offline", RED


def _privacy(privacy: Fields) -> Iterator[Segment]:
    if privacy.get("state"):
        yield "⊘ memory paused" if privacy["state"] == "paused" else "⊘ off the record", YELLOW


def _model(host: Fields) -> Iterator[Segment]:
    name = (host.get("model") or {}).get("display_name") or ""
    used = (host.get("context_window") or {}).get("used_percentage")
    words = [" ".join(name.split())[:30], "" if used is None else f"ctx {used:.0f}%"]
    if any(words):
        colour = DIM if used is None or used < 70 else YELLOW if used < 90 else RED
        yield " · ".join(filter(None, words)), colour


def _recall(recall: Fields) -> Iterator[Segment]:
    if recall.get("count"):
        yield f"↩ {recall['count']:d} mem · {recall['latency_ms']:.0f}ms", DIM


def _outbox(outbox: Fields) -> Iterator[Segment]:
    if waiting := outbox.get("waiting"):
        yield f"⏸ {waiting:d} queued", YELLOW
    if stuck := outbox.get("aside", 0) + outbox.get("failed", 0):
        yield f"✗ {stuck:d} stuck", RED


def _capture(capture: Fields) -> Iterator[Segment]:
    if pending := capture.get("pending_tokens"):
        archives = f" · {capture['commit_count']:d} arch" if capture.get("commit_count") else ""
        yield f"✎ {_short(pending)}/{_short(capture['commit_threshold'])}{archives}", DIM
    elif capture.get("turns_captured"):
        yield "✎ committed", DIM


def _event(event: Fields) -> Iterator[Segment]:
    if event:
        yield "🔗 resumed" if event["source"] == "resume" else "🔗 compact", DIM


def _today(stats: Fields, now_s: float) -> Iterator[Segment]:
    if stats.get("date") == time.strftime("%Y-%m-%d", time.gmtime(now_s)):
        yield f"+{stats['archives']:d} today", DIM


def _short(tokens: int) -> str:
    return f"{tokens:d}" if tokens < 1000 else f"{round(tokens / 1000, 1):g}k"


def _is_off(env: Mapping[str, str], variable: str) -> bool:
    return env.get(variable, "").strip().lower() in ("0", "false", "no", "off")
